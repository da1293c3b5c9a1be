"""The adapter, on Brax's MJX backend, which has Gym's dynamics.

Brax's `spring` backend fails with mujoco 4.1 and later.
"""

import contextlib
import functools
import io
import logging
import warnings
from collections.abc import Iterator
from typing import Any, ClassVar, Literal

import jax
import numpy as np

import ladle
from ladle import kit
from ladle_plugins.wrappers.precision import disable_x64

CAPSULE = 3


@ladle.record
class BraxState:
    """`centres` and `axes` [geoms, 3] place the shapes for pictures."""

    inner: ladle.Tree
    centres: jax.Array
    axes: jax.Array


@ladle.component
class Brax:
    """A planar running task from Brax. It needs the `brax` extra."""

    id: Literal["halfcheetah", "hopper", "walker2d"] = ladle.setting(doc="The task.")
    max_steps: int = ladle.setting(default=1000, doc="The time limit.", minimum=1)
    options: dict[str, bool | int | float] = ladle.setting(
        default={}, doc="For its constructor, such as ctrl_cost_weight.", static=True
    )

    @property
    def action_space(self) -> ladle.Box:
        return ladle.Box(self._raw.action_size)

    @property
    def ends_early(self) -> bool:
        return self.id != "halfcheetah" and bool(self.options.get("terminate_when_unhealthy", True))

    def check(self) -> Iterator[ladle.Problem]:
        if problems := kit.missing_extra("brax", "brax"):
            yield from problems
            return
        try:
            _ = self._raw
        except TypeError as error:
            yield ladle.Problem("options", f"{error}. Correct or remove it.")

    def sample_level(self, key: jax.Array) -> tuple[()]:
        return ()

    @disable_x64()
    def reset(self, key: jax.Array, level: tuple[()]) -> tuple[BraxState, jax.Array]:
        inner = self._raw.reset(key)
        return _placed(inner), inner.obs

    @disable_x64()
    def step(
        self, state: BraxState, key: jax.Array, action: jax.Array
    ) -> tuple[BraxState, ladle.Outcome]:
        env, before = self._raw, state.inner
        # Brax updates the metrics of the state that it is given in place.
        inner = env.step(before.replace(metrics=dict(before.metrics)), action.clip(-1, 1))
        speed = inner.metrics["x_velocity"]
        outcome = ladle.Outcome(
            obs=inner.obs, reward=inner.reward, terminated=inner.done > 0, info={"speed": speed}
        )
        return _placed(inner), outcome

    def crop(self, state: BraxState) -> BraxState:
        return ladle.replace(state, inner=None)

    def render(self, state: BraxState) -> np.ndarray:
        """A side view that follows the body, over a mark at every metre."""
        model = self._raw.sys.mj_model
        limbs = np.flatnonzero(model.geom_type == CAPSULE)
        middle = float(np.nan_to_num(state.centres[limbs[0], 0]))
        sketch = kit.Sketch(4, (middle, 0.8), (360, 200))
        sketch.stroke([(middle - 2, 0), (middle + 2, 0)], 0.02, "faint")
        for metre in np.round(middle) + np.arange(-2, 3):
            sketch.stroke([(metre, 0), (metre, -0.15)], 0.03)
        for limb in limbs:
            radius, half = model.geom_size[limb, :2]
            ends = state.centres[limb] + np.outer([-half, half], state.axes[limb])
            sketch.stroke(ends[:, ::2], 2 * radius, "red")
        return sketch.picture()

    @property
    def _raw(self) -> Any:
        return _make(self.id, tuple(self.options.items()))


@ladle.component
class RunningSpeed:
    """Judges by forward speed, less a cost on the squares of the actions."""

    control_cost: float = ladle.setting(default=0.1, doc="The weight of that cost.", minimum=0)

    needs: ClassVar = ("speed",)

    def __call__(self, steps: ladle.Trajectory) -> jax.Array:
        return steps.info["speed"] - self.control_cost * (steps.action.clip(-1, 1) ** 2).sum(-1)


@functools.cache
@disable_x64()
def _make(name: str, options: tuple[tuple[str, Any], ...]) -> Any:
    # Loading prints notices for Brax's maintainers, and would leave a log in the working folder.
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        import mujoco
        from brax import envs

        handler = mujoco.get_mju_user_warning()
        mujoco.set_mju_user_warning(logging.getLogger("ladle").debug)
        try:
            with jax.ensure_compile_time_eval():
                return envs.get_environment(name, backend="mjx", **dict(options))
        finally:
            mujoco.set_mju_user_warning(handler)


def _placed(inner: Any) -> BraxState:
    physics = inner.pipeline_state
    return BraxState(inner=inner, centres=physics.geom_xpos, axes=physics.geom_xmat[..., 2])
