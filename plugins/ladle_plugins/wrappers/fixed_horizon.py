"""Episodes whose length says nothing about how well they went."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np

import ladle
from ladle import kit


@ladle.record
class HorizonState:
    """`last` is the latest outcome, which is `terminated` from the inner ending on.

    `time` counts the episode's steps.
    """

    inner: ladle.Tree
    last: ladle.Outcome
    time: jax.Array


@ladle.component
class FixedHorizon:
    """Runs every episode to the time limit, so that endings cannot leak the task's goal."""

    env: ladle.Env = ladle.slot("env", doc="The environment inside.")
    after_ending: Literal["freeze", "continue"] = ladle.setting(
        default="freeze",
        doc="freeze repeats the last observation for no reward. continue keeps stepping, which "
        "suits physics that go on.",
    )

    ends_early: ClassVar = False

    def __getattr__(self, name: str) -> Any:
        """The inner environment's settings and level methods are this one's too."""
        if name.startswith("_") or name in ("env", "check", "render"):
            raise AttributeError(name)
        return getattr(self.env, name)

    @property
    def unwrapped(self) -> ladle.Env:
        return getattr(self.env, "unwrapped", self.env)

    @property
    def action_space(self) -> ladle.Space:
        return self.env.action_space

    @property
    def max_steps(self) -> int:
        return self.env.max_steps

    @property
    def render(self) -> Callable[[HorizonState], Any]:
        """Absent if the inner environment has no pictures."""
        draw = getattr(self.env, "render")  # noqa: B009 (it is not part of Env)
        return lambda state: draw(state.inner)

    def crop(self, state: HorizonState) -> HorizonState:
        inner = self.env.crop(state.inner) if hasattr(self.env, "crop") else state.inner
        return ladle.replace(state, inner=inner, last=None, time=None)

    def sample_level(self, key: jax.Array) -> ladle.Tree:
        return self.env.sample_level(key)

    def reset(self, key: jax.Array, level: ladle.Tree) -> tuple[HorizonState, ladle.Tree]:
        inner, obs = self.env.reset(key, level)
        action = self.action_space.uniform(jnp.zeros(self.action_space.shape))
        _, outcome = jax.eval_shape(self.env.step, inner, key, action)
        last = jax.tree.map(jnp.zeros_like, outcome)
        return HorizonState(inner=inner, last=last, time=jnp.int32(0)), obs

    def step(
        self, state: HorizonState, key: jax.Array, action: jax.Array
    ) -> tuple[HorizonState, ladle.Outcome]:
        over = state.last.terminated
        inner, outcome = self.env.step(state.inner, key, action)
        if self.after_ending == "freeze":
            unpaid = ladle.replace(state.last, reward=jnp.zeros_like(state.last.reward))
            inner, outcome = kit.select(over, (state.inner, unpaid), (inner, outcome))
        elif "success" in outcome.info:
            success = jnp.where(over, state.last.info["success"], outcome.info["success"])
            outcome = ladle.replace(outcome, info=outcome.info | {"success": success})
        last = ladle.replace(outcome, terminated=over | outcome.terminated)
        state = HorizonState(inner=inner, last=last, time=state.time + 1)
        terminated = (state.time >= self.max_steps) & self._is_horizon_terminal(last)
        return state, ladle.replace(outcome, terminated=terminated)

    def migrate_arrays(
        self, arrays: Mapping[str, np.ndarray], format_version: int
    ) -> Mapping[str, np.ndarray]:
        """Format 1 has no `time` in the state. The core's step count has the same value."""
        return dict(arrays) | {
            name.removesuffix("time") + "state/time": array
            for name, array in arrays.items()
            if name.endswith("/lanes/time")
        }

    def _is_horizon_terminal(self, last: ladle.Outcome) -> jax.Array | bool:
        """Whether the last step terminates, which must not depend on the agent's actions."""
        if getattr(self.env, "finite_horizon", False):
            return True
        return False if getattr(self.env, "ends_early", True) else last.terminated
