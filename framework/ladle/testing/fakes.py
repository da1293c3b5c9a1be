"""Tiny environments to try components in."""

from typing import ClassVar

import jax
import jax.numpy as jnp

from ladle.core.records import Outcome
from ladle.core.spaces import Box, Discrete, Space
from ladle.core.trees import component


@component
class Corridor:
    """Walk to the end. A level is the distance, so episodes differ in length, and some time out."""

    continuous: bool = False
    max_steps: int = 6

    @property
    def action_space(self) -> Space:
        return Box(1) if self.continuous else Discrete(2)

    def sample_level(self, key: jax.Array) -> jax.Array:
        return jax.random.randint(key, (), 1, 33) / 8

    def reset(self, key: jax.Array, level: jax.Array) -> tuple[jax.Array, jax.Array]:
        state = jnp.stack([level, level])
        return state, state

    def step(
        self, state: jax.Array, key: jax.Array, action: jax.Array
    ) -> tuple[jax.Array, Outcome]:
        state = state.at[0].add(-1.0 * (action > 0).all())
        arrived = state[0] <= 0
        reward = arrived - 0.1 * jax.random.uniform(key)
        return state, Outcome(
            obs=state, reward=reward, terminated=arrived, info={"success": arrived}
        )


@component
class Duel:
    """A game for two that pays for matching the other's action, and ends by chance."""

    max_steps: int = 6

    num_seats: ClassVar = 2
    action_space: ClassVar = Discrete(2)

    def sample_level(self, key: jax.Array) -> tuple[()]:
        return ()

    def reset(self, key: jax.Array, level: tuple[()]) -> tuple[tuple[()], jax.Array]:
        return (), jnp.zeros((2, 2))

    def step(
        self, state: tuple[()], key: jax.Array, action: jax.Array
    ) -> tuple[tuple[()], Outcome]:
        obs, reward = (
            jnp.stack([action, action[::-1]]) - 0.5,
            (action == action[::-1]) + 0.5 * action,
        )
        return (), Outcome(obs=obs, reward=reward, terminated=jax.random.bernoulli(key, 0.2))
