"""Rewards of a convenient size."""

from typing import ClassVar

import jax
import jax.numpy as jnp

import ladle
from ladle import kit
from ladle_plugins.networks.moments import MAX_DEVIATIONS, Moments


@ladle.record
class NormalizedState:
    """`returns` [B] is each lane's discounted sum of the episode's rewards so far."""

    moments: Moments
    returns: jax.Array
    updates: jax.Array


@ladle.component
class Normalized:
    """The environment's reward over the running standard deviation of its discounted sum."""

    discount: float = ladle.setting(default=0.99, doc="γ of that sum.", minimum=0, maximum=1)
    spec: ladle.Spec = ladle.wired()

    pointwise: ClassVar = False

    def init(self, key: jax.Array) -> NormalizedState:
        returns = jnp.zeros(self.spec.rollout.num_envs)
        return NormalizedState(moments=Moments.blank(), returns=returns, updates=jnp.int32(0))

    def stage(self, state: NormalizedState) -> ladle.Stage:
        # The scale settles as 1/n, so it counts as changed each time that n has doubled.
        return ladle.Stage(version=32 - jax.lax.clz(state.updates))

    def reward(self, state: NormalizedState, steps: ladle.Trajectory) -> jax.Array:
        known = jax.lax.cond(state.updates > 0, lambda: state, lambda: self._seeing(state, steps))
        return (steps.env_reward / known.moments.std).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)

    def update(
        self, state: NormalizedState, key: jax.Array, steps: ladle.Trajectory, iteration: jax.Array
    ) -> tuple[NormalizedState, ladle.Metrics]:
        state = self._seeing(state, steps)
        return state, {"scale": ladle.Last(state.moments.std)}

    def _seeing(self, state: NormalizedState, steps: ladle.Trajectory) -> NormalizedState:
        sums = kit.episode_sums(steps.env_reward, steps.first, state.returns, self.discount)
        moments = state.moments.including(sums, steps.valid)
        return NormalizedState(moments=moments, returns=sums[-1], updates=state.updates + 1)
