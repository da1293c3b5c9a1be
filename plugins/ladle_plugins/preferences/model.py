"""The whole cycle of learning from preferences, as one `RewardModel`."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np

import ladle
from ladle import kit, setting
from ladle_plugins.preferences import bradley_terry, budget
from ladle_plugins.preferences.ensemble import Comparisons, Ensemble
from ladle_plugins.preferences.fragments import Fragments, History, Steps
from ladle_plugins.preferences.metrics import compute_correlation, compute_label_metrics
from ladle_plugins.preferences.schedule import Schedule, fit_schedule
from ladle_plugins.preferences.state import Labelled, PreferenceState
from ladle_plugins.preferences.teachers import Oracle, Teacher
from ladle_plugins.preferences.warmup import Warmup

MANY_TIES = 0.8


def leak(spec: ladle.Spec, allowed: bool) -> Iterator[ladle.Problem]:
    if getattr(spec.env, "shows_reward", False):
        message = "this environment's observations hold the true reward. Use another."
        yield ladle.Problem("", message)
    if getattr(spec.env, "ends_early", True) and not allowed:
        message = (
            "episodes here can end early, which gives the task away whatever the labels say. "
            'Wrap the environment in "fixed_horizon", or if the agent chooses when to end, as '
            "in text, set this model's allow_early_endings = true."
        )
        yield ladle.Problem("", message)


def allow_early_endings() -> bool:
    return setting(default=False, doc="Accept that the lengths of episodes leak the true reward.")


def hides_truth() -> bool:
    return setting(default=True, doc="Keep true success from the scorer that guides the sampler.")


@ladle.component
class Preference:
    """Learns the reward from a teacher's comparisons of fragments (Christiano et al., 2017).

    The agent acts at random, then optionally seeks novelty, and then the rounds begin. Each
    asks for labels and refits the networks. Counts of steps round up to whole iterations. In a run
    that would end before it trains on the last round's labels, they are scaled down to fit.
    """

    teacher: Teacher = ladle.slot("teacher", default=Oracle(), doc="Who answers.")
    network: Ensemble = ladle.slot("reward_network", default=Ensemble(), doc="What is fitted.")
    fragment_length: int = setting(default=50, doc="Steps in a fragment.", minimum=1)
    num_queries: int = setting(
        default=200, doc="The whole budget, skipped pairs included.", minimum=1, maximum=100_000
    )
    num_rounds: int = setting(default=20, doc="Rounds to spend it in.", minimum=1, maximum=1000)
    first_queries: int | None = setting(
        default=None, doc="The first round's part. By default, a tenth.", minimum=1
    )
    query_schedule: budget.Shape = setting(default="hyperbolic", doc="How later rounds shrink.")
    round_steps: int = setting(default=10_000, doc="Environment steps between rounds.", minimum=1)
    random_steps: int = setting(default=5000, doc="Steps of random play at first.", minimum=0)
    warmup_steps: int = setting(default=0, doc="Steps of seeking novelty after those.", minimum=0)
    query: Literal["uniform", "disagreement", "entropy"] = setting(
        default="disagreement", doc="How pairs are picked after the first round."
    )
    candidates: int = setting(
        default=10, doc="Pairs drawn for each one picked.", minimum=1, maximum=1000
    )
    history_steps: int = setting(
        default=100_000, doc="Steps kept to cut fragments from.", minimum=1, maximum=10**8
    )
    max_old_share: float = setting(
        default=0.5, doc="The most fragments from before the previous round.", minimum=0, maximum=1
    )
    num_epochs: int = setting(default=10, doc="Passes over all labels in a round.", minimum=1)
    first_epochs: int = setting(default=40, doc="The same for the first round.", minimum=1)
    allow_early_endings: bool = allow_early_endings()
    hides_truth: bool = hides_truth()
    spec: ladle.Spec = ladle.wired()
    fitted_schedule: Schedule | None = ladle.loaded(static=True)

    pointwise: ClassVar = True

    @property
    def sizes(self) -> list[int]:
        """The queries of each round."""
        first = self.first_queries
        return budget.round_sizes(self.num_queries, first, self.num_rounds, self.query_schedule)

    @property
    def round_iterations(self) -> range:
        """The iterations after which a round is held, if the run is long enough."""
        first = self._random_iterations + self._iterations(self.warmup_steps)
        period = self._iterations(self.round_steps)
        return range(first, first + period * self.num_rounds, period)

    @property
    def schedule(self) -> Schedule:
        return self.fitted_schedule or self._fit_schedule([(sys.maxsize, sys.maxsize)])

    @property
    def interludes(self) -> Sequence[int]:
        if not self._asks_outside:
            return ()
        # Release 0.1.0 did not scale schedules, so its runs can be waiting at `round_iterations`.
        due = [iteration for iteration, count in self.schedule.round_counts if count]
        return sorted({*due, *self.round_iterations})

    def with_lengths(self, lengths: Sequence[tuple[int, int]]) -> Self:
        return ladle.replace(self, fitted_schedule=self._fit_schedule(lengths))

    def check_length(self, iterations: int) -> Iterator[ladle.Problem]:
        # The host does not wait for a person after the last iteration.
        minimum, last_round = (
            self._fragment_iterations + self._asks_outside,
            self.round_iterations[-1],
        )
        if iterations < minimum:
            message = f"a first round needs run.iterations of at least {minimum}, got {iterations}."
            yield ladle.Problem("", f"{message} Lengthen the run, or lower fragment_length.")
        elif iterations <= last_round:
            message = (
                f"the last round would follow iteration {last_round:,} of {iterations:,}, so "
                "random_steps, warmup_steps and round_steps are scaled down to fit the run."
            )
            yield ladle.Problem("round_steps", message, warning=True)

    def check(self) -> Iterator[ladle.Problem]:
        yield from leak(self.spec, self.allow_early_endings)
        longest, rollout = self.spec.env.max_steps, self.spec.rollout
        if rollout.mode == "replay":
            longest = min(longest, rollout.steps_per_lane)
        if self.fragment_length > longest:
            message = f"{self.fragment_length} is longer than any episode. Use at most {longest}."
            yield ladle.Problem("fragment_length", message)
        if getattr(self.teacher, "shows_whole_episodes", False) and self.fragment_length < longest:
            message = f"must be {longest}, as the teacher reads whole episodes."
            yield ladle.Problem("fragment_length", message)
        if (self.first_queries or 0) > self.num_queries:
            yield ladle.Problem("first_queries", f"exceeds num_queries, {self.num_queries}.")
        elif self.num_rounds == 1 and self.first_queries not in (None, self.num_queries):
            yield ladle.Problem("first_queries", "must be all of num_queries in a single round.")
        if self.query == "disagreement" and self.network.num_members < 2:
            message = 'one network cannot disagree. Raise network.num_members, or use "uniform".'
            yield ladle.Problem("query", message)

    def review(self, row: Mapping[str, float]) -> Iterator[str]:
        if row.get("reward/ties", 0) > MANY_TIES:
            yield "most labels are ties, which teach little. Lengthen fragments or set a judge."

    def init(self, key: jax.Array) -> PreferenceState:
        rollout, room = self.spec.rollout, self.num_queries + max(self.sizes)
        pairs = self._blank_steps(room, 2, self.fragment_length)
        data = Comparisons(
            transition=pairs.transition,
            mask=pairs.done,
            label=jnp.zeros(room),
            valid=jnp.zeros(room, bool),
        )
        key, network_key = jax.random.split(key)
        fitted, optimizer = self.network.init(network_key)
        labelled = Labelled(
            data=data,
            pictures=pairs.picture,
            rounds=jnp.int32(0),
            fitted=fitted,
            optimizer=optimizer,
            scores=jnp.zeros(2),
            foreseen=jnp.zeros(2),
            key=key,
        )
        depth = max(-(-self.history_steps // rollout.num_envs), 2 * self.fragment_length)
        depth += -depth % rollout.steps_per_lane
        return PreferenceState(
            history=History.over(self._blank_steps(depth, rollout.num_envs)),
            labelled=labelled,
            novelty=Warmup.blank(self.spec) if self.warmup_steps else None,
            iterations=jnp.int32(0),
        )

    def stage(self, state: PreferenceState) -> ladle.Stage:
        rounds, warming = state.labelled.rounds, self.round_iterations[0]
        return ladle.Stage(
            ready=state.iterations >= self.schedule.random_iterations,
            version=jnp.where(rounds > 0, warming + rounds, state.iterations),
            era=((rounds > 0) & (self.warmup_steps > 0)).astype(int),
        )

    def reward(self, state: PreferenceState, steps: ladle.Transition) -> jax.Array:
        def learned() -> jax.Array:
            return self.network.reward(state.labelled.fitted, steps)

        if (novelty := state.novelty) is None:
            return learned()
        num_axes = steps.action.ndim - len(self.spec.env.action_space.shape)
        return jax.lax.cond(
            state.labelled.rounds > 0, learned, lambda: novelty.reward(steps.obs, num_axes)
        )

    def update(
        self, state: PreferenceState, key: jax.Array, steps: ladle.Trajectory, iteration: jax.Array
    ) -> tuple[PreferenceState, ladle.Metrics]:
        judged = self.teacher.judge(steps) if self.teacher.judge else steps.env_reward
        latest = Steps(
            transition=ladle.Transition(
                obs=steps.obs, action=steps.action, next_obs=steps.next_obs
            ),
            judged=judged.astype(jnp.float32),
            picture=steps.state if self._asks_outside else None,
            time=jnp.where(steps.valid, steps.time, -1),
            done=steps.done,
        )
        history, novelty, done = state.history.extended(latest), state.novelty, iteration + 1
        if novelty:
            past = ladle.replace(history.ring, entries=history.ring.entries.transition.obs)
            warming, renew = done < self.schedule.first_round_iteration, novelty.renewed
            novelty = jax.lax.cond(
                warming, lambda: renew(key, past, steps.obs), lambda: state.novelty
            )

        # The outer condition depends only on the iteration, so it stays a branch under vmap.
        due_count, before = self.schedule.count_due_rounds(done), state.labelled
        labelled = jax.lax.cond(
            due_count > 0, self._hold_rounds, lambda kept, *_: kept, before, history, key, due_count
        )
        history = ladle.replace(
            history, fresh=jnp.where(due_count > before.rounds, 0, history.fresh)
        )
        metrics = compute_label_metrics(labelled.data, labelled.scores, labelled.foreseen)
        metrics["queries"] = ladle.Last(self._asked(labelled.rounds))
        metrics["correlation"] = compute_correlation(steps, judged, before.rounds > 0)
        return PreferenceState(
            history=history, labelled=labelled, novelty=novelty, iterations=done
        ), metrics

    def attend(self, state: PreferenceState, folder: Path) -> PreferenceState:
        """Get the answers to every query so far from a teacher outside the graph, and fit."""
        labelled, data = state.labelled, state.labelled.data
        asked = slice(query_count := int(data.mask.any(axis=(1, 2)).sum()))
        # Rounds without queries leave no trace in `data`, so the schedule decides among those.
        (candidates,) = np.nonzero(np.cumsum([0, *self.sizes]) == query_count)
        due_count = dict(self.schedule.round_counts).get(int(state.iterations), 0)
        round_count = np.int32(np.clip(due_count, candidates[0], candidates[-1]))
        if round_count <= labelled.rounds:
            return state
        pictures, mask = kit.take((labelled.pictures, data.mask), asked)
        label, valid = np.array(data.label), np.array(data.valid)
        label[asked], valid[asked] = self.teacher.consult(folder, pictures, mask)  # type: ignore[attr-defined]
        answered = ladle.replace(labelled, data=ladle.replace(data, label=label, valid=valid))
        return ladle.replace(state, labelled=jax.jit(Preference._fit)(self, answered, round_count))

    def _hold_rounds(
        self, labelled: Labelled, history: History, key: jax.Array, round_count: jax.Array
    ) -> Labelled:
        """Ask the rounds up to `round_count`. With a simulated teacher, one fit follows."""

        def ask_round(index: jax.Array, held: Labelled) -> Labelled:
            is_first = index == labelled.rounds
            round_key = jax.lax.select(is_first, key, jax.random.fold_in(key, round_count + index))
            return self._ask_round(held, history, round_key, index)

        asked = jax.lax.fori_loop(labelled.rounds, round_count, ask_round, labelled)
        if self._asks_outside:
            return asked
        is_due = round_count > labelled.rounds
        return jax.lax.cond(is_due, self._fit, lambda kept, _: kept, asked, round_count)

    def _ask_round(
        self, labelled: Labelled, history: History, key: jax.Array, index: jax.Array
    ) -> Labelled:
        """Store the queries of round `index`, with a simulated teacher's answers."""
        ask_key, answer_key = jax.random.split(key)
        start, size = self._asked(index), jnp.array(self.sizes)[index]
        pairs = self._pick(labelled, history, ask_key, size)
        real = jnp.arange(max(self.sizes)) < size
        label, valid = jnp.zeros(len(real)), jnp.zeros(len(real), bool)
        if not self._asks_outside:
            typical = history.typical_reward(self.spec.env.max_steps) * self.fragment_length
            rewards = jnp.where(pairs.mask, pairs.steps.judged, 0)
            label, valid = self.teacher.answer(answer_key, rewards, typical)
        mask = pairs.mask & real[:, None, None]
        new = Comparisons(
            transition=pairs.steps.transition, mask=mask, label=label, valid=valid & real
        )
        data, pictures = jax.tree.map(
            lambda old, x: jax.lax.dynamic_update_slice_in_dim(old, x, start, 0),
            (labelled.data, labelled.pictures),
            (new, pairs.steps.picture),
        )
        return ladle.replace(labelled, data=data, pictures=pictures)

    def _pick(
        self, labelled: Labelled, history: History, key: jax.Array, size: jax.Array
    ) -> Fragments:
        """As many pairs as the largest round has, of which the first `size` will be used."""
        most, length = max(self.sizes), self.fragment_length
        factor = 1 if self.query == "uniform" else self.candidates

        def best(key: jax.Array, fresh: jax.Array) -> jax.Array:
            places = history.draw(key, length, (factor * most, 2), fresh)
            if self._compares_attempts:
                group = self.spec.rollout.lanes_per_level
                others = history.partners(jax.random.fold_in(key, 1), places[:, 0], group, length)
                places = places.at[:, 1].set(others)
            if self.query == "uniform":
                return places
            drawn = history.cut(places, length)
            margins = self.network.margins(labelled.fitted, drawn.steps.transition, drawn.mask)
            worth = getattr(bradley_terry, self.query)(margins) * (labelled.rounds > 0)
            worth = jnp.where(jnp.arange(len(worth)) < factor * size, worth, -jnp.inf)
            return places[jnp.argsort(-worth)[:most]]

        places, reserves = jax.vmap(best)(jax.random.split(key), jnp.array([False, True]))
        old = history.is_old(places).sum(axis=1)
        excess = (old > 0) & (jnp.cumsum(old) > self.max_old_share * 2 * size)
        return history.cut(kit.select(excess, reserves[jnp.cumsum(excess) - 1], places), length)

    def _fit(self, labelled: Labelled, round_count: jax.Array) -> Labelled:
        """Test the networks on the new labels, up to round `round_count`, and then train."""
        data, rounds, offsets = labelled.data, labelled.rounds, jnp.arange(max(self.sizes))

        def add_agreement(index: jax.Array, counts: jax.Array) -> jax.Array:
            new = kit.take(data, self._asked(index) + offsets)
            margin = self.network.margins(labelled.fitted, new.transition, new.mask).mean(axis=0)
            valid = new.valid & (offsets < jnp.array(self.sizes)[index]) & (rounds > 0)
            return counts + bradley_terry.agreement(margin, new.label, valid)

        foreseen = jax.lax.fori_loop(rounds, round_count, add_agreement, jnp.zeros(2))
        epochs = jnp.where(rounds == 0, self.first_epochs, self.num_epochs)
        key = jax.random.fold_in(labelled.key, rounds)
        fitted, optimizer, scores = self.network.fit(
            labelled.fitted, labelled.optimizer, key, data, epochs
        )
        changes = {"fitted": fitted, "optimizer": optimizer, "scores": scores, "foreseen": foreseen}
        return ladle.replace(labelled, rounds=round_count, **changes)

    def _fit_schedule(self, lengths: Sequence[tuple[int, int]]) -> Schedule:
        earliest = self._fragment_iterations
        return fit_schedule(self._random_iterations, self.round_iterations, earliest, lengths)

    @property
    def _asks_outside(self) -> bool:
        return hasattr(self.teacher, "consult")

    @property
    def _compares_attempts(self) -> bool:
        """Whether each fragment is one of several whole episodes on its level."""
        rollout, whole = self.spec.rollout, self.fragment_length == self.spec.env.max_steps
        return rollout.mode == "once" and rollout.lanes_per_level > 1 and whole

    @property
    def _fragment_iterations(self) -> int:
        """Long enough for every lane to hold a fragment."""
        return self._iterations(self.fragment_length * self.spec.rollout.num_envs)

    @property
    def _random_iterations(self) -> int:
        return max(self._iterations(self.random_steps), self._fragment_iterations)

    def _iterations(self, steps: int) -> int:
        return -(-steps // self.spec.rollout.steps_per_iteration)

    def _asked(self, rounds: jax.Array) -> jax.Array:
        return jnp.asarray(np.cumsum([0, *self.sizes]))[rounds]

    def _blank_steps(self, *axes: int) -> Steps:
        return Steps(
            transition=self.spec.transitions(*axes),
            judged=jnp.zeros(axes),
            picture=self.spec.picture.zeros(*axes) if self._asks_outside else None,
            time=jnp.zeros(axes, jnp.int32),
            done=jnp.zeros(axes, bool),
        )
