import jax
import jax.numpy as jnp
import numpy as np

import ladle
from ladle import kit


@ladle.record
class Walk:
    """A level, and also a state."""

    place: jax.Array
    goal: jax.Array


@ladle.component
class Example:
    """Walk along a line to a goal."""

    length: int = ladle.setting(default=9, doc="Of the line.", minimum=2)
    max_steps: int = ladle.setting(default=16, doc="The time limit.", minimum=1)

    @property
    def action_space(self) -> ladle.Discrete:
        return ladle.Discrete(2)

    def sample_level(self, key: jax.Array) -> Walk:
        place, goal = jax.random.choice(key, self.length, (2,), replace=False)
        return Walk(place=place, goal=goal)

    def reset(self, key: jax.Array, level: Walk) -> tuple[Walk, jax.Array]:
        return level, self._observe(level)

    def step(self, state: Walk, key: jax.Array, action: jax.Array) -> tuple[Walk, ladle.Outcome]:
        state = ladle.replace(state, place=(state.place + 2 * action - 1).clip(0, self.length - 1))
        arrived = state.place == state.goal
        return state, ladle.Outcome(
            obs=self._observe(state), reward=arrived, terminated=arrived, info={"success": arrived}
        )

    def render(self, state: Walk) -> np.ndarray:
        """Optional. It gives uint8[height, width, 3], on the host."""
        sketch = kit.Sketch(self.length, centre=((self.length - 1) / 2, 0), size=(240, 60))
        sketch.stroke((state.goal, 0), 0.9, "green")
        sketch.stroke((state.place, 0), 0.6, "red")
        return sketch.picture()

    def _observe(self, state: Walk) -> jax.Array:
        return jnp.array([state.place, state.goal]) / self.length
