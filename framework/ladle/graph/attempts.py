"""Whole episodes on fixed levels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import attrs
import jax
import jax.numpy as jnp
import numpy as np

from ladle.core.abilities import Summarized, Transcribed, offers
from ladle.core.callbacks import failures_raised
from ladle.core.devices import Devices, briefly
from ladle.core.metrics import Tally
from ladle.core.records import Contestant, LevelSet, Trajectory
from ladle.core.trees import Tree, record, select, take, zeros
from ladle.graph.once import Draws, play_once
from ladle.graph.player import Lanes, Player, action_noise, crop
from ladle.graph.views import slim

MAX_WIDTH = 256

# `film` checks whether its episode has ended after each chunk of this many steps.
FILM_CHUNK_STEPS = 32


@record
class Attempts:
    """How episodes ended. `success` is None if the environment has no such notion.

    The last `state` and the `steps` [..., T] are kept if the environment has a use for them.
    """

    earned: Tree
    length: Tree
    timed_out: Tree
    success: Tree
    state: Tree = None
    steps: Tree = None

    @property
    def return_error(self) -> float | None:
        """The mean return's standard error, over the levels if there are several.

        It is None for a single episode, from which no error can be estimated.
        """
        returns = np.asarray(self.earned, float)
        values = returns.mean(axis=1) if len(returns) > 1 else returns[0]
        return float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else None

    def by_level(self) -> dict[str, np.ndarray]:
        """Statistics [levels] of attempts [levels, episodes]."""
        table = {"return": self.earned, "length": self.length, "timeouts": self.timed_out}
        means = {name: values.mean(axis=1, dtype=float) for name, values in table.items()}
        if self.success is None:
            return means
        rate = self.success.mean(axis=1, dtype=float)
        means["solve_rate"] = rate
        # The expectation of rate · (1 − rate) over n episodes is p(1 − p) · (n − 1) / n.
        if (episode_count := self.success.shape[1]) > 1:
            means["learnability"] = rate * (1 - rate) * episode_count / (episode_count - 1)
        return means


@attrs.frozen
class Evaluator:
    """Plays each level of a suite several times, in batches of one width.

    An episode's randomness comes from the key, the level's place in its suite and the attempt's
    number, so it does not depend on the batches or on the other suites.
    """

    episodes: int
    devices: Devices
    width: int = MAX_WIDTH
    once: bool = False

    def __call__(self, player: Player, key: jax.Array, suite: LevelSet) -> Attempts:
        """The attempts [levels, episodes]."""
        attempt_all = self.devices.jit(_attempt_once if self.once else _attempt, static_argnums=0)
        width = -(-self.width // len(self.devices)) * len(self.devices)
        total, batches = len(suite.names) * self.episodes, []
        for start in range(0, total, width):
            # The last batch is filled up with copies of the last attempt.
            lanes = np.minimum(np.arange(start, start + width), total - 1)
            level, attempt = np.divmod(lanes, self.episodes)
            inputs = (take(suite.levels, level), level, attempt)
            # Waiting for each batch bounds the memory in flight.
            with failures_raised():
                batch = attempt_all(self.devices, player, key, inputs)
                batches.append(jax.device_get(batch))

        def joined(*parts: np.ndarray) -> np.ndarray:
            return np.concatenate(parts)[:total].reshape(-1, self.episodes, *parts[0].shape[1:])

        return jax.tree.map(joined, *batches)

    def summary(self, env: object, attempts: Attempts) -> dict[str, float]:
        """The environment's own statistics, of those that anything was counted for."""
        if not offers(env, Summarized):
            return {}
        return self._means(_summarize, env, attempts.steps)

    def probe(self, player: Player) -> dict[str, float]:
        """What a `Probing` environment finds, with `cc/cooperation` as `cc_cooperation`."""
        return {name.replace("/", "_"): x for name, x in self._means(_probe, player).items()}

    def _means(self, function: Callable[..., Tally], *inputs: Tree) -> dict[str, float]:
        return jax.device_get(self.devices.jit(function, brief=True)(*inputs)).counted()


def film(player: Player, key: jax.Array, suite: LevelSet, index: int) -> list[Tree]:
    """The states of the first attempt at one level of a suite."""
    indices, record_chunk = np.array([index]), briefly(_record_chunk)
    lanes, keys = briefly(_start_film)(player, key, take(suite.levels, indices), indices)
    states: list[Tree] = []
    dones: list[bool] = []
    # The final state is the one that follows the first `done`.
    while not any(dones[-FILM_CHUNK_STEPS - 1 : -1]):
        lanes, chunk = record_chunk(player, lanes, keys)
        chunk_states, chunk_dones = jax.device_get(chunk)
        states += [take(chunk_states, time) for time in range(FILM_CHUNK_STEPS)]
        dones += chunk_dones.tolist()
    return states[: dones.index(True) + 2]


def _episode_keys(key: jax.Array, level: jax.Array, attempt: jax.Array) -> jax.Array:
    """Keys [2, B]: for the reset, and for the steps."""

    def keys(level: jax.Array, attempt: jax.Array) -> jax.Array:
        return jax.random.split(jax.random.fold_in(jax.random.fold_in(key, level), attempt))

    return jax.vmap(keys, out_axes=1)(level, attempt)


def _draw(player: Player, keys: jax.Array, time: jax.Array) -> Tree:
    def draw(key: jax.Array) -> Tree:
        noise = action_noise(player.env, jax.random.fold_in(key, 2 * time))
        return jax.random.fold_in(key, 2 * time + 1), noise

    return jax.vmap(draw)(keys)


def _advance(player: Player, lanes: Lanes, keys: jax.Array) -> tuple[Lanes, Trajectory]:
    return player.move(lanes, *_draw(player, keys, lanes.time[0]))


def _attempt(devices: Devices, player: Player, key: jax.Array, inputs: Tree) -> Tree:
    def play(shared: tuple[Player, jax.Array], inputs: Tree) -> Attempts:
        (player, key), (levels, *place) = shared, take(inputs, 0)
        start_keys, keys = _episode_keys(key, *place)

        def step(carry: Tree) -> Tree:
            lanes, over, result = carry
            lanes, move = _advance(player, lanes, keys)
            latest = Attempts(
                earned=lanes.earned,
                length=lanes.time,
                timed_out=move.truncated,
                success=move.info.get("success"),
            )
            result = latest if result is None else select(over, result, latest)
            return lanes, over | move.done, result

        lanes, over = player.start(start_keys, levels), jnp.zeros(len(keys), bool)
        blank = zeros(jax.eval_shape(step, (lanes, over, None))[2])
        _, _, result = jax.lax.while_loop(lambda c: ~c[1].all(), step, (lanes, over, blank))
        return take(result, None)

    return take(devices.map(play, (player, key), take(inputs, None)), 0)


def _attempt_once(devices: Devices, player: Player, key: jax.Array, inputs: Tree) -> Attempts:
    (levels, *place), env = inputs, player.env
    start_keys, lane_keys = _episode_keys(key, *place)
    keys, noise = jax.vmap(partial(_draw, player, lane_keys))(jnp.arange(env.max_steps))
    draws = Draws(start=start_keys[None], keys=keys, noise=noise)
    segment, states = play_once(devices, player, levels, draws)
    steps = segment.trajectory
    success = steps.info.get("success")
    return Attempts(
        earned=segment.earned[-1],
        length=steps.valid.sum(axis=0),
        timed_out=steps.truncated.any(axis=0),
        success=None if success is None else (steps.done & success.astype(bool)).any(axis=0),
        state=states if offers(env, Transcribed) else None,
        steps=_transposed(slim(steps)) if offers(env, Summarized) else None,
    )


def _summarize(env: Summarized, steps: Trajectory) -> Tally:
    by_lane = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), steps)
    return Tally.of(env.summarize(_transposed(by_lane)))


def _probe(player: Any) -> Tally:
    return Tally.of(player.env.probe(Contestant(policy=player.policy, variables=player.variables)))


def _transposed(steps: Trajectory) -> Trajectory:
    return jax.tree.map(lambda x: x.swapaxes(0, 1), steps)


def _start_film(player: Player, key: jax.Array, levels: Tree, level: jax.Array) -> Tree:
    start_keys, keys = _episode_keys(key, level, jnp.zeros_like(level))
    return player.start(start_keys, levels), keys


def _record_chunk(player: Player, lanes: Lanes, keys: jax.Array) -> tuple[Lanes, Tree]:
    def step(lanes: Lanes, _: None) -> tuple[Lanes, Tree]:
        after, move = _advance(player, lanes, keys)
        return after, (crop(player.env, take(lanes.state, 0)), move.done[0])

    return jax.lax.scan(step, lanes, length=FILM_CHUNK_STEPS)
