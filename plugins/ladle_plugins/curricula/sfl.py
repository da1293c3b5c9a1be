"""Sampling for learnability."""

from collections.abc import Iterator
from typing import ClassVar

import jax
import jax.numpy as jnp

import ladle
from ladle import kit, setting
from ladle_plugins.curricula.stock import NUM_EXHIBITS, best_first, expect_levels, shelf

NEW, KEPT, SURVEYED = range(3)


@ladle.record
class Kept:
    """The best levels of a survey, best first. Those with evidence, which are `held`, lead."""

    levels: ladle.Tree
    score: jax.Array
    held: jax.Array


@ladle.record
class SFLState:
    """`phase` counts the iterations since the survey began, and `leading` are its best so far."""

    kept: Kept
    leading: Kept
    phase: jax.Array


@ladle.component
class SFL:
    """Surveys many new levels, and then trains on the best of them (Rutherford et al., 2024).

    Surveys are iterations that do not train. Each discards the levels of the one before.
    """

    survey_levels: int = setting(
        default=1024, doc="New levels in a survey, rounded up to whole iterations.", minimum=1
    )
    copies: int = setting(default=4, doc="Lanes that play each surveyed level.", minimum=1)
    capacity: int = setting(default=64, doc="Levels kept.", minimum=1, maximum=1_000_000)
    train_iterations: int = setting(default=128, doc="Iterations between surveys.", minimum=1)
    kept_share: float = setting(
        default=0.5, doc="The share of training levels that are kept ones.", minimum=0, maximum=1
    )
    spec: ladle.Spec = ladle.wired()

    origins: ClassVar = ("new", "kept", "surveyed")
    uses_scores: ClassVar = True
    default_scorer: ClassVar = "learnability"

    @property
    def survey_iterations(self) -> int:
        return -(-self.survey_levels * self.copies // self.spec.num_levels)

    def estimate_learning_iterations(
        self, state: SFLState, iteration_count: jax.Array
    ) -> jax.Array:
        def count_learning_iterations(stop: jax.Array) -> jax.Array:
            cycles, phase = jnp.divmod(stop, self.survey_iterations + self.train_iterations)
            return cycles * self.train_iterations + jnp.maximum(phase - self.survey_iterations, 0)

        start = state.phase + 1
        return count_learning_iterations(start + iteration_count) - count_learning_iterations(start)

    def check(self) -> Iterator[ladle.Problem]:
        yield from expect_levels(self.spec)
        if (count := self.spec.num_levels) % self.copies:
            yield ladle.Problem(
                "copies", f"{self.copies} must divide an iteration's {count} levels."
            )
        if self.capacity >= self.survey_levels:
            yield ladle.Problem("capacity", "would keep every level. Raise survey_levels above it.")

    def check_length(self, iterations: int) -> Iterator[ladle.Problem]:
        if iterations <= self.survey_iterations:
            message = (
                f"a survey takes {self.survey_iterations:,} iterations, so this run never trains."
            )
            yield ladle.Problem("survey_levels", message, warning=True)

    def init(self, key: jax.Array) -> SFLState:
        score = jnp.zeros(self.capacity, jnp.float32)
        kept = Kept(levels=self.spec.level.zeros(self.capacity), score=score, held=score > 0)
        return SFLState(kept=kept, leading=kept, phase=jnp.int32(0))

    def propose(
        self, state: SFLState, key: jax.Array, progress: jax.Array
    ) -> tuple[SFLState, ladle.Plan]:
        count, surveying = self.spec.num_levels, state.phase < self.survey_iterations
        new_key, kept_key = jax.random.split(key)
        places, held = jnp.arange(count), state.kept.held.sum()
        # One draw serves both cases, as a generator may take long to compile.
        new = self.spec.sample_levels(new_key)
        new = kit.take(new, jnp.where(surveying, places // self.copies, places))
        is_kept = ~surveying & (held > 0) & ((places + 0.5) / count < self.kept_share)
        drawn = kit.take(state.kept.levels, jax.random.randint(kept_key, (count,), 0, held))
        return state, ladle.Plan(
            levels=kit.select(is_kept, drawn, new),
            origin=jnp.where(surveying, SURVEYED, jnp.where(is_kept, KEPT, NEW)),
            learn=~surveying,
            scored=surveying | (self.copies == 1),
        )

    def observe(
        self, state: SFLState, plan: ladle.Plan, score: ladle.Score
    ) -> tuple[SFLState, ladle.Metrics]:
        def merge(kept: Kept) -> Kept:
            kept = ladle.replace(kept, held=kept.held & (state.phase > 0))
            offered = Kept(levels=plan.levels, score=score.value, held=score.valid)
            offered = kit.take(offered, slice(None, None, self.copies))
            both = jax.tree.map(lambda *parts: jnp.concatenate(parts), kept, offered)
            _, best = jax.lax.top_k(jnp.where(both.held, both.score, -jnp.inf), self.capacity)
            return kit.take(both, best)

        surveying = state.phase < self.survey_iterations
        leading = jax.lax.cond(surveying, merge, lambda same: same, state.leading)
        finished = state.phase + 1 == self.survey_iterations
        kept = jax.lax.cond(finished, lambda: leading, lambda: state.kept)
        phase = (state.phase + 1) % (self.survey_iterations + self.train_iterations)
        metrics = {
            "size": ladle.Last(kept.held.sum()),
            "mean_score": ladle.Last(kept.score, kept.held),
        }
        return SFLState(kept=kept, leading=leading, phase=phase), metrics

    def stock(self, state: SFLState) -> ladle.LevelSet:
        return best_first(state.kept.levels, state.kept.score, state.kept.held)

    def exhibit(self, state: SFLState) -> dict[str, ladle.LevelSet]:
        kept = state.kept
        return {"Best kept": shelf(kept.levels, kept.score, kept.held, 2 * NUM_EXHIBITS)}
