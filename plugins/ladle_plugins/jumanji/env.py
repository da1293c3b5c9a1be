"""The adapter. The core keeps the time, so that time-outs are not taken for endings."""

import functools
import math
from collections.abc import Iterator
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import matplotlib
import numpy as np

import ladle
from ladle import kit
from ladle_plugins.jumanji import quirks
from ladle_plugins.jumanji.library import jumanji
from ladle_plugins.wrappers.precision import disable_x64


@ladle.record
class Instance:
    """A level: a state that the generator made, and the observation of it."""

    state: ladle.Tree
    obs: ladle.Tree


@ladle.component
class Jumanji:
    """Any jumanji environment. Where it has several agents, one policy moves all for their sum.

    An observation is a dict of its arrays, scaled to between 0 and 1 where they have bounds.
    """

    id: str = ladle.setting(doc='Such as "Snake-v1".')
    options: dict[str, bool | int | float | str] = ladle.setting(
        default={}, doc="For its constructor.", static=True
    )

    max_frames: ClassVar = 60

    @property
    def action_space(self) -> ladle.Space:
        spec, mask = self._raw.action_spec, getattr(self._raw.observation_spec, "action_mask", None)
        if jnp.issubdtype(spec.dtype, jnp.floating):
            return ladle.Box(math.prod(spec.shape))
        if mask is None and not spec.shape:
            return ladle.Discrete(int(spec.num_values))
        if mask is None:
            return ladle.MultiDiscrete(tuple(np.ravel(spec.num_values).tolist()))
        if self._family in quirks.JOINT_MASK or not spec.shape:
            return ladle.Discrete(math.prod(mask.shape))
        return ladle.MultiDiscrete((mask.shape[1],) * mask.shape[0])

    @property
    def max_steps(self) -> int:
        return _make(self._known_id, tuple(self.options.items()))[1]

    @property
    def shows_reward(self) -> bool:
        return self._family in quirks.SHOWS_REWARD

    @property
    def finite_horizon(self) -> bool:
        return self._family in quirks.TIMED_REWARD

    @property
    def idle_action(self) -> np.ndarray:
        """Absent where every action does something."""
        if self._family not in quirks.IDLE:
            raise AttributeError("idle_action")
        return np.full(self.action_space.shape, quirks.IDLE[self._family], np.int32)

    def check(self) -> Iterator[ladle.Problem]:
        if self._known_id not in (known := sorted(jumanji.registered_environments())):
            yield ladle.Problem("id", f'jumanji has no "{self.id}". {kit.suggest(self.id, known)}')
            return
        try:
            if self.max_steps < 1:
                raise ValueError("its time limit must be at least 1")
            with disable_x64():
                jax.eval_shape(self._raw.reset, jax.ShapeDtypeStruct((2,), jnp.uint32))
        except OSError as error:
            yield ladle.Problem("id", f"could not download its levels: {error}")
        except Exception as error:
            why = str(error).partition("\n")[0].rstrip(".")
            yield ladle.Problem("options", f"{self.id} cannot be made so ({why}). Correct them.")

    @disable_x64()
    def sample_level(self, key: jax.Array) -> Instance:
        state, first = self._raw.reset(jax.random.key_data(key))
        instance = Instance(
            state=state.replace(key=jnp.zeros(2, jnp.uint32)), obs=self._features(first)
        )
        # Some fields start as Python numbers, and get their dtypes only from the first step.
        action = self.action_space.uniform(jnp.zeros(self.action_space.shape))
        stepped, outcome = jax.eval_shape(self.step, instance.state, key, action)
        usual = Instance(state=stepped, obs=outcome.obs)
        return jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), instance, usual)

    def reset(self, key: jax.Array, level: Instance) -> tuple[ladle.Tree, ladle.Tree]:
        """What is random after the start differs between episodes on one level."""
        return level.state.replace(key=jax.random.key_data(key)), level.obs

    @disable_x64()
    def step(
        self, state: ladle.Tree, key: jax.Array, action: jax.Array
    ) -> tuple[ladle.Tree, ladle.Outcome]:
        # Some environments assign to the fields of the state that they are given.
        state, step = self._raw.step(jax.tree.map(jnp.asarray, state), self.raw_action(action))
        solved = quirks.SOLVED.get(self._family)
        return state, ladle.Outcome(
            obs=self._features(step),
            reward=jnp.sum(step.reward),
            terminated=step.last(),
            info={"success": solved(step)} if solved else {},
        )

    def raw_action(self, action: jax.Array) -> jax.Array:
        spec = self._raw.action_spec
        if isinstance(self.action_space, ladle.Box):
            shares = (action.clip(-1, 1).reshape(spec.shape) + 1) / 2
            return spec.minimum + shares * (spec.maximum - spec.minimum)
        if self._family in quirks.JOINT_MASK:
            action = jnp.stack(
                jnp.unravel_index(action, self._raw.observation_spec.action_mask.shape)
            )
        return action.astype(spec.dtype)

    @disable_x64()
    def render(self, state: ladle.Tree) -> np.ndarray:
        from ladle_plugins.jumanji import pictures

        return pictures.draw(self._raw, state)

    @property
    def _known_id(self) -> str:
        spellings = {kit.canonical(known): known for known in jumanji.registered_environments()}
        return spellings.get(kit.canonical(self.id), self.id)

    @property
    def _family(self) -> str:
        return self._known_id.partition("-")[0]

    @property
    def _raw(self) -> Any:
        return _make(self._known_id, tuple(self.options.items()))[0]

    def _features(self, step: Any) -> dict[str, jax.Array]:
        features = {}
        for path, leaf in jax.tree.leaves_with_path(step.observation):
            names = jax.tree_util.keystr(path, simple=True, separator=".")
            spec = functools.reduce(getattr, names.split("."), self._raw.observation_spec)
            features[names] = _scaled(jnp.asarray(leaf), spec)
        if self._family in quirks.JOINT_MASK:
            features["action_mask"] = features["action_mask"].ravel()
        return features


def _scaled(values: jax.Array, spec: Any) -> jax.Array:
    if values.dtype == bool:
        return values
    low, high = (
        np.asarray(getattr(spec, bound, np.nan), float) for bound in ("minimum", "maximum")
    )
    bounded = np.isfinite(high - low).all() and (low < high).all()
    return ((values - low) / (high - low) if bounded else values).astype(jnp.float32)


@functools.cache
@disable_x64()
def _make(name: str, options: tuple[tuple[str, Any], ...]) -> tuple[Any, int]:
    """The environment with its own time limit put out of reach, and that limit."""
    # An environment holds arrays, which must not belong to whatever is being traced.
    # Its viewer's constructor changes Matplotlib's settings.
    with jax.ensure_compile_time_eval(), matplotlib.rc_context():
        env: Any = jumanji.make(name, **dict(options))
        _ = env.observation_spec, env.action_spec
    if (family := name.partition("-")[0]) in quirks.LONGEST:
        return env, int(quirks.LONGEST[family](env))
    limit = int(env.time_limit)
    env.time_limit += family not in quirks.TIMED_REWARD
    return env, limit
