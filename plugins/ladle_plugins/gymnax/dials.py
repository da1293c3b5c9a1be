"""A teacher's way to choose an environment's parameters."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp

import ladle


@ladle.component
class Dials:
    """One continuous action sets each parameter in `env.levels` within its range. It sees noise."""

    noise_size: int = ladle.setting(default=16, doc="Random numbers to see.", minimum=1)
    ranges: ladle.Tree = ladle.loaded(pinned=False)

    max_steps: ClassVar = 1

    @property
    def action_space(self) -> ladle.Box:
        return ladle.Box(len(self.ranges))

    def for_task(self, env: Any) -> "Dials":
        if not isinstance(ranges := getattr(env, "levels", None), dict) or not ranges:
            raise ladle.InputError(ladle.Problem("editor", "needs ranges in env.levels. Set some."))
        return ladle.replace(self, ranges=dict(ranges))

    def sample_level(self, key: jax.Array) -> tuple[()]:
        return ()

    def reset(self, key: jax.Array, level: tuple[()]) -> tuple[jax.Array, jax.Array]:
        return jnp.zeros(len(self.ranges)), jax.random.uniform(key, (self.noise_size,))

    def step(
        self, state: jax.Array, key: jax.Array, action: jax.Array
    ) -> tuple[jax.Array, ladle.Outcome]:
        obs, reward = jnp.zeros(self.noise_size), jnp.zeros(())
        outcome = ladle.Outcome(obs=obs, reward=reward, terminated=jnp.array(True))
        return (action.clip(-1, 1) + 1) / 2, outcome

    def level(self, state: jax.Array) -> dict[str, jax.Array]:
        return within(self.ranges, state)


def within(ranges: dict[str, tuple[float, float]], shares: jax.Array) -> dict[str, jax.Array]:
    pairs = zip(sorted(ranges.items()), shares, strict=True)
    return {name: low + share * (high - low) for (name, (low, high)), share in pairs}
