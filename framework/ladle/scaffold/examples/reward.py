import jax
import jax.numpy as jnp

import ladle


@ladle.component
class Example:
    """The environment's reward, less a cost for each step that fades as training goes on."""

    cost: float = ladle.setting(default=0.01, doc="At first.", minimum=0)
    decay: float = ladle.setting(default=0.99, doc="For each iteration.", minimum=0, maximum=1)

    # Only a function of obs, action and next_obs alone is pointwise, as SAC needs.
    pointwise = False

    def init(self, key: jax.Array) -> jax.Array:
        """The state is the present cost."""
        return jnp.float32(self.cost)

    def stage(self, state: jax.Array) -> ladle.Stage:
        return ladle.Stage()

    def reward(self, state: jax.Array, steps: ladle.Trajectory) -> jax.Array:
        return steps.env_reward - state

    def update(
        self, state: jax.Array, key: jax.Array, steps: ladle.Trajectory, iteration: jax.Array
    ) -> tuple[jax.Array, ladle.Metrics]:
        metrics = {"cost": ladle.Last(state), "paid": ladle.Mean(steps.reward, steps.valid)}
        return state * self.decay, metrics
