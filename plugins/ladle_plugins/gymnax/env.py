"""The adapter. It bypasses gymnax's own resets and time limit, which the core keeps."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces

import ladle
from ladle import kit, setting
from ladle_plugins.gymnax import pictures, quirks
from ladle_plugins.gymnax.dials import Dials, within


@ladle.record
class GymnaxState:
    inner: ladle.Tree
    level: dict[str, jax.Array]


@ladle.component
class Gymnax:
    """Any gymnax environment. A level is one value for each parameter in `levels`."""

    id: str = setting(doc='Such as "CartPole-v1".')
    params: dict[str, float | bool] = setting(default={}, doc="Fixed values for its EnvParams.")
    levels: dict[str, tuple[float, float]] = setting(
        default={}, doc="Ranges of its EnvParams, from which levels are drawn uniformly."
    )
    options: dict[str, bool | int | float | str] = setting(
        default={}, doc="For its constructor.", static=True
    )
    time_limit: int | None = setting(default=None, doc="Replaces its own.", minimum=1)

    @property
    def action_space(self) -> ladle.Discrete | ladle.Box:
        space = self._raw.action_space(self._raw.default_params)
        discrete = isinstance(space, spaces.Discrete)
        return ladle.Discrete(int(space.n)) if discrete else ladle.Box(space.shape[0])

    @property
    def max_steps(self) -> int:
        length = None if self.params or self.levels else quirks.LENGTH.get(self.known_id)
        return min(length(self._raw), self._time_limit) if length else self._time_limit

    @property
    def shows_reward(self) -> bool:
        return self.known_id in quirks.SHOWS_REWARD

    @property
    def ends_early(self) -> bool:
        return self.known_id not in quirks.FIXED_LENGTH

    @property
    def finite_horizon(self) -> bool:
        return self.known_id in quirks.FINITE_HORIZON

    @property
    def idle_action(self) -> np.ndarray:
        """Absent where every action does something."""
        if self.action_space.shape or self.known_id.endswith("MinAtar"):
            return np.zeros(self.action_space.shape, self.action_space.dtype)
        if self.known_id not in quirks.IDLE:
            raise AttributeError("idle_action")
        return np.array(quirks.IDLE[self.known_id], np.int32)

    @property
    def known_id(self) -> str:
        """The id as gymnax spells it."""
        spellings = {kit.canonical(known): known for known in gymnax.registered_envs}
        return spellings.get(kit.canonical(self.id), self.id)

    @property
    def render(self) -> Callable[[GymnaxState], np.ndarray]:
        """Absent for environments that have no pictures."""
        if not (draw := pictures.artist(self.known_id, self._raw)):
            raise AttributeError("render")
        return lambda state: draw(state.inner, self._params(state.level))

    def check(self) -> Iterator[ladle.Problem]:
        if self.known_id not in gymnax.registered_envs:
            hint = kit.suggest(self.id, gymnax.registered_envs)
            yield ladle.Problem("id", f'gymnax has no "{self.id}". {hint}')
            return
        try:
            _ = self._raw
        except (TypeError, ValueError) as error:
            yield ladle.Problem("options", f"{error}. Correct or remove it.")
            return
        for table, names in (("params", self.params), ("levels", self.levels)):
            for name in names:
                if fault := self._fault(name, table):
                    yield ladle.Problem(f"{table}.{name}", fault)

    def sample_level(self, key: jax.Array) -> dict[str, jax.Array]:
        return within(self.levels, jax.random.uniform(key, (len(self.levels),)))

    def default_editor(self) -> Dials:
        return Dials()

    def reset(self, key: jax.Array, level: dict[str, jax.Array]) -> tuple[GymnaxState, jax.Array]:
        obs, inner = self._raw.reset_env(key, self._params(level))
        state = GymnaxState(inner=inner, level=level)
        # Some fields start as Python numbers, and get their dtypes only from the first step.
        action = self.action_space.uniform(jnp.zeros(self.action_space.shape))
        stepped, _ = jax.eval_shape(self.step, state, key, action)
        state = jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), state, stepped)
        return state, self._features(obs)

    def step(
        self, state: GymnaxState, key: jax.Array, action: jax.Array
    ) -> tuple[GymnaxState, ladle.Outcome]:
        params = self._params(state.level)
        if isinstance(self.action_space, ladle.Box):
            bounds = self._raw.action_space(params)
            action = bounds.low + (action.clip(-1, 1) + 1) / 2 * (bounds.high - bounds.low)
        obs, inner, reward, terminated, _ = self._raw.step_env(key, state.inner, action, params)
        if self.finite_horizon:
            terminated |= inner.time >= self.max_steps
        outcome = ladle.Outcome(obs=self._features(obs), reward=reward, terminated=terminated)
        return GymnaxState(inner=inner, level=state.level), outcome

    def measure_levels(self, levels: dict[str, jax.Array]) -> ladle.Metrics:
        return levels

    @property
    def _raw(self) -> Any:
        return _make(self.known_id, tuple(self.options.items()))

    @property
    def _time_limit(self) -> int:
        return self.time_limit or int(self._raw.default_params.max_steps_in_episode)

    def _params(self, level: dict[str, jax.Array]) -> Any:
        params = self._raw.default_params
        chosen = {
            name: jnp.round(1.0 * value).astype(int) if _is_whole(getattr(params, name)) else value
            for name, value in (self.params | level).items()
        }
        params = params.replace(max_steps_in_episode=self._time_limit, **chosen)
        derived = quirks.DERIVED.get(self.known_id, {})
        return params.replace(**{name: derive(params) for name, derive in derived.items()})

    def _features(self, obs: jax.Array) -> jax.Array:
        if jnp.ndim(obs) == 0:
            return jax.nn.one_hot(obs, self._raw.observation_space(self._raw.default_params).n)
        return obs.astype(jnp.float32)

    def _fault(self, name: str, table: str) -> str | None:
        numbers = [k for k, v in vars(self._raw.default_params).items() if np.ndim(v) == 0]
        if name == "max_steps_in_episode":
            return "is the same for every level. Set env.time_limit instead."
        if name not in numbers:
            return f"is no parameter of {self.id}. {kit.suggest(name, numbers)}"
        if name in quirks.UNUSED.get(self.known_id, ()):
            return f"changes nothing in {self.id}. Remove it."
        if name in quirks.DERIVED.get(self.known_id, ()):
            return "follows from the masses and the length. Set those instead."
        if _is_whole(getattr(self._raw.default_params, name)) and self.params.get(name, 0) % 1:
            return f"{self.params[name]} is no whole number. Round it."
        if table == "levels" and name in self.params:
            return "is also fixed in params. Keep one."
        if table == "levels" and not self.levels[name][0] < self.levels[name][1]:
            return f"{list(self.levels[name])} is no range. Write [lowest, highest]."
        return None


@functools.cache
def _make(name: str, options: tuple[tuple[str, Any], ...]) -> Any:
    # An environment may hold arrays, which must not belong to whatever is being traced.
    with jax.ensure_compile_time_eval():
        return gymnax.make(name, **dict(options))[0]


def _is_whole(default: Any) -> bool:
    return type(default) in (int, bool)
