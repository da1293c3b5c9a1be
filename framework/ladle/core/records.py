"""The data that passes between components. Axes: T time, B lanes, N levels."""

from collections.abc import Callable
from typing import Any

import attrs
import jax
import jax.numpy as jnp

from ladle.core.trees import Tree, record


@record
class Outcome:
    """What one step of an environment gives. Time-outs are the core's business.

    `info` holds further arrays. A boolean `success`, read on an episode's last step, gives
    solve rates and learnability. In a game, all but `terminated` have a leading axis of seats.
    """

    obs: Tree
    reward: jax.Array
    terminated: jax.Array
    info: dict[str, jax.Array] = attrs.field(factory=dict)


@record
class Variables:
    """A policy's state. Only `params` receive gradients."""

    params: Tree
    aux: Tree = ()


@record
class Contestant:
    """A policy with its variables. If `stacked`, these are M sets, each for 1/M of the lanes."""

    policy: Any
    variables: Variables
    stacked: bool = False


@record
class Decision:
    """A policy's `Distribution` over actions, and its other outputs, such as `value`."""

    distribution: Any
    extras: dict[str, jax.Array] = attrs.field(factory=dict)


@record
class Trajectory:
    """Consecutive steps of every lane, with leaves [T, B, ...].

    `next_obs` is from before any reset, and `time` counts an episode's steps from 0. At most one
    of `terminated` and `truncated` holds. `extras` has the policy's outputs and the learner's
    annotations; with a `value` comes `next_value`, the value of `next_obs`. `memory` [B, ...] is
    the policy's before the first step.

    `reward` is what the agent trains on. `env_reward`, `info` and the environment's `state`
    are ground truth, and are withheld from learners. That state is the one before each step, or
    where episodes are shown as text, the episode's last.

    In `once` mode, `padding` marks the steps after an episode's end, where rewards, flags and
    extras are zero. In a game, `opponent` has the same steps from the other seat.
    """

    obs: Tree
    next_obs: Tree
    action: jax.Array
    log_prob: jax.Array
    reward: jax.Array
    time: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    extras: dict[str, jax.Array]
    memory: Tree = ()
    env_reward: Tree = None
    state: Tree = None
    info: dict[str, jax.Array] = attrs.field(factory=dict)
    padding: jax.Array | None = None
    opponent: Any = None

    @property
    def valid(self) -> jax.Array:
        return jnp.ones(self.time.shape, bool) if self.padding is None else ~self.padding

    @property
    def first(self) -> jax.Array:
        return self.time == 0

    @property
    def done(self) -> jax.Array:
        return self.terminated | self.truncated


@record
class Grade:
    """Rewards [T, B] for finished episodes, and additions [B] to the `info` of their steps."""

    reward: jax.Array
    info: dict[str, jax.Array] = attrs.field(factory=dict)


@record
class Transition:
    """All that a pointwise reward model reads. A `Trajectory` has the same three fields."""

    obs: Tree
    action: jax.Array
    next_obs: Tree


@record
class Stage:
    """Where a reward model stands.

    Until it is `ready` the agent is not updated, and with `random_play` acts at random. `version`
    rises whenever the reward function changes, which voids the scorers' memos. `era` rises when
    it gives way to an unrelated one, so that what critics have learned is void too.
    """

    ready: jax.Array | bool = True
    random_play: bool = True
    version: jax.Array | int = 0
    era: jax.Array | int = 0


@record
class Lesson:
    """What a learner gets for one update.

    `progress` is the fraction of the run's updates that have been made, from 0 at the first to
    nearly 1 at the last. `relabel` gives the present rewards of stored transitions, and is None
    unless a pointwise model pays them.
    """

    trajectory: Trajectory
    progress: jax.Array
    iteration: jax.Array | int = 0
    era: jax.Array | int = 0
    relabel: Callable[[Transition], jax.Array] | None = None


@record
class Plan:
    """A sampler's choice for one iteration, with leaves [N, ...].

    `memo` is what the scorers noted about each level before, or None for nothing. `origin`
    indexes the sampler's `origins`. With `learn` false the levels are played and scored but the
    agent is left alone. With `scored` false no score counts. `ticket` comes back to the sampler
    unread.
    """

    levels: Tree
    memo: Tree = None
    origin: jax.Array | None = None
    learn: jax.Array | bool = True
    scored: jax.Array | bool = True
    ticket: Tree = None


@record
class Score:
    """A level's priority. `valid` is false when there is no evidence, and `value` then is void.

    `memo` is kept with the level. Memos of one level are merged by their maximum.
    """

    value: jax.Array
    valid: jax.Array
    memo: Tree = ()


@record
class LevelSet:
    """Named levels, stacked along the leading axis.

    In a game, no `opponents` means self-play. `env` replaces the run's for these levels.
    """

    names: tuple[str, ...]
    levels: Tree
    opponents: Any = None
    env: Any = None


@attrs.frozen(kw_only=True)
class Media:
    """What a run has to show at one evaluation, on the host.

    `shelves` has captioned PNGs of levels by title, and `films` a GIF of an episode by suite.
    `samples` has texts and their returns by suite, each a row by heading.
    """

    shelves: dict[str, list[tuple[str, bytes]]]
    films: dict[str, bytes]
    samples: dict[str, list[dict[str, Any]]]
