"""JaxUED's environments, unchanged."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import ladle


def underspecified(
    env: Any,
    sample_level: Callable[[jax.Array], ladle.Tree],
    *,
    params: Any = None,
    max_steps: int | None = None,
    finite_horizon: bool = False,
    success: Callable[[jax.Array, dict[str, Any]], jax.Array] | None = None,
    render: Callable[[ladle.Tree], Any] | None = None,
) -> type:
    """Make an `Env` of an `UnderspecifiedEnv` and a function from a key to a level.

    `max_steps` is at most the `max_steps_in_episode` of the parameters. `success` reads a step's
    reward and info. Such environments have one flag for endings and time-outs, so an episode that
    is over at their own time limit counts as timed out unless it succeeded. With `finite_horizon`,
    the limit is part of the task, and the last step is a termination.
    """
    draw: Any = render
    params = env.default_params if params is None else params
    inner_limit = getattr(params, "max_steps_in_episode", None) or max_steps
    limit = min(filter(None, [max_steps, inner_limit]))
    space = env.action_space(params)
    discrete = hasattr(space, "n")

    @ladle.component
    class Underspecified:
        __doc__ = type(env).__doc__

        @property
        def action_space(self) -> ladle.Space:
            return ladle.Discrete(int(space.n)) if discrete else ladle.Box(math.prod(space.shape))

        @property
        def max_steps(self) -> int:
            return int(limit)

        @property
        def finite_horizon(self) -> bool:
            return finite_horizon

        def sample_level(self, key: jax.Array) -> ladle.Tree:
            return sample_level(key)

        def reset(self, key: jax.Array, level: ladle.Tree) -> tuple[ladle.Tree, ladle.Tree]:
            obs, inner = env.reset_to_level(key, level, params)
            return (inner, jnp.int32(0)), obs

        def step(
            self, state: ladle.Tree, key: jax.Array, action: jax.Array
        ) -> tuple[ladle.Tree, ladle.Outcome]:
            action = action if discrete else _within(space, action.reshape(space.shape))
            obs, inner, reward, done, info = env.step(key, state[0], action, params)
            time, won = state[1] + 1, {"success": success(reward, info)} if success else {}
            terminated = done & ((time < inner_limit) | won.get("success", False))
            terminated |= finite_horizon & (time >= limit)
            return (inner, time), ladle.Outcome(
                obs=obs, reward=reward, terminated=terminated, info=won
            )

        if draw:

            def render(self, state: ladle.Tree) -> np.ndarray:
                return np.asarray(draw(state[0]), np.uint8)

    return Underspecified


def _within(space: Any, action: jax.Array) -> jax.Array:
    """An action from −1 to 1 in the space's bounds, or as it is where there are none."""
    scaled = space.low + (action.clip(-1, 1) + 1) / 2 * (space.high - space.low)
    return jnp.where(jnp.isfinite(scaled), scaled, action.clip(space.low, space.high))
