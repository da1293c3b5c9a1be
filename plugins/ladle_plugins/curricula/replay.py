"""What the samplers that replay a buffer of levels share."""

import math
from collections.abc import Iterator
from typing import Literal, Protocol

import jax
import jax.numpy as jnp

import ladle
from ladle import kit, setting
from ladle_plugins.curricula.buffer import Buffer, fingerprints
from ladle_plugins.curricula.ledger import Ledger, Priority
from ladle_plugins.curricula.stock import NUM_EXHIBITS, best_first, expect_levels, shelf

ORIGINS = ("new", "replayed", "mutated")
NEW, REPLAYED, MUTATED = range(3)

# Drawing every level of a finite set takes unboundedly long, so this fraction counts as all.
MAX_COVERAGE = 0.99


class Mutator(Protocol):
    def __call__(self, key: jax.Array, level: ladle.Tree) -> ladle.Tree:
        """A variation of one level, with the same shapes."""


@ladle.record
class Batch:
    levels: ladle.Tree
    memo: ladle.Tree
    prints: jax.Array

    def plan(self, origin: jax.Array, learn: jax.Array | bool) -> ladle.Plan:
        return ladle.Plan(
            levels=self.levels, memo=self.memo, origin=origin, learn=learn, ticket=self.prints
        )


@ladle.record
class Played:
    """The latest batch of each origin, with leaves [origins, N, ...]."""

    levels: ladle.Tree
    score: jax.Array
    valid: jax.Array


@ladle.record
class ReplayState:
    buffer: Buffer
    played: Played
    last_origin: jax.Array


@ladle.component
class Replay:
    capacity: int = setting(default=4000, doc="Levels kept.", minimum=1, maximum=10_000_000)
    minimum_fill: float = setting(
        default=0.5,
        doc="The share of the buffer to fill before any replay, or of the environment's distinct "
        "levels if those are fewer.",
        minimum=0,
        maximum=1,
    )
    priority: Literal["rank", "top_k"] = setting(
        default="rank", doc="Weights by a power of the rank, or by a softmax of the best scores."
    )
    temperature: float = setting(default=0.3, doc="β in rank^(−1/β).", minimum=0.01)
    top_k: int = setting(default=4, doc="How many levels top_k priority weighs.", minimum=1)
    staleness: float = setting(
        default=0.3, doc="ρ, the share of draws that go by time unplayed.", minimum=0, maximum=1
    )
    duplicate_check: bool = setting(default=True, doc="Keep each level at most once.")
    exploratory_updates: bool = setting(default=True, doc="Train on new and mutated levels too.")
    mutator: Mutator | None = ladle.slot("mutator", default=None, doc="Edits replayed levels.")
    spec: ladle.Spec = ladle.wired()

    @property
    def origins(self) -> tuple[str, ...]:
        return ORIGINS if self.mutator else ORIGINS[:MUTATED]

    @property
    def uses_scores(self) -> bool:
        return True

    @property
    def batch_size(self) -> int:
        """How many levels of one origin are played together."""
        return self.spec.num_levels

    def check(self) -> Iterator[ladle.Problem]:
        return expect_levels(self.spec)

    def check_length(self, iterations: int) -> Iterator[ladle.Problem]:
        if self.exploratory_updates:
            return
        max_size = self.capacity
        if self.duplicate_check and hasattr(self.spec.env, "list_levels"):
            max_size = min(max_size, len(jax.tree.leaves(self.spec.env.list_levels())[0]))
        level_count = max(math.ceil(max_size * self.minimum_fill), 1)
        fill_iterations = math.ceil(level_count / self.spec.num_levels)
        if iterations <= fill_iterations:
            message = (
                f"collecting {level_count:,} distinct levels takes {fill_iterations:,} iterations "
                f"without updates, so this run of {iterations:,} may never train. Lower it or "
                "capacity, or raise run.iterations."
            )
            yield ladle.Problem("minimum_fill", message, warning=True)

    def init(self, key: jax.Array) -> ReplayState:
        spec, shape = self.spec, (len(self.origins), self.batch_size)
        levels, memos = spec.level.zeros(self.capacity), spec.blank_memos(self.capacity)
        played = Played(
            levels=spec.level.zeros(*shape),
            score=jnp.zeros(shape, jnp.float32),
            valid=jnp.zeros(shape, bool),
        )
        buffer = Buffer.empty(levels, memos, self.capacity)
        return ReplayState(buffer=buffer, played=played, last_origin=jnp.int32(NEW))

    def stock(self, state: ReplayState) -> ladle.LevelSet:
        ledger = state.buffer.ledger
        return best_first(state.buffer.levels, ledger.score, ledger.filled)

    def exhibit(self, state: ReplayState) -> dict[str, ladle.LevelSet]:
        ledger = state.buffer.ledger
        top = shelf(state.buffer.levels, ledger.score, ledger.filled, 2 * NUM_EXHIBITS)
        shelves = {"Top of the buffer": top}
        for index, origin in enumerate(self.origins):
            batch = kit.take(state.played, index)
            shelves[f"Best {origin}"] = shelf(batch.levels, batch.score, batch.valid, NUM_EXHIBITS)
            shelves[f"Worst {origin}"] = shelf(
                batch.levels, batch.score, batch.valid, -NUM_EXHIBITS
            )
        return shelves

    def is_ready(self, buffer: Buffer) -> jax.Array:
        """Whether the buffer holds `minimum_fill` of its capacity, or of all distinct levels.

        Until the first replay the clock counts the offers. n uniform draws from D levels find the
        fraction f = 1 − exp(−n/D) of them, so f is reached when n / size = −ln(1 − f) / f.
        """
        size, offer_count = buffer.ledger.size, buffer.ledger.clock.astype(jnp.uint32)
        is_filled = size / self.capacity >= self.minimum_fill
        if self.duplicate_check:
            coverage = jnp.minimum(self.minimum_fill, MAX_COVERAGE)
            is_filled |= coverage * offer_count > -jnp.log1p(-coverage) * size
        return (size > 0) & is_filled

    def unplayed(self, buffer: Buffer, levels: ladle.Tree, offset: int = 0) -> Batch:
        """Levels that were not drawn from the buffer, from place `offset` of a plan on."""
        count = len(jax.tree.leaves(levels)[0])
        blank = self.spec.blank_memos(count)
        if self.duplicate_check:
            prints = fingerprints(levels)
            return Batch(levels=levels, memo=buffer.recall(prints, blank), prints=prints)
        # The clock never repeats, so as a fingerprint it sets each level apart.
        serials = (buffer.ledger.clock + offset + jnp.arange(count)).astype(jnp.uint32)
        return Batch(levels=levels, memo=blank, prints=jnp.stack([serials, serials], axis=1))

    def replayed(self, buffer: Buffer, key: jax.Array) -> tuple[Ledger, Batch]:
        ledger, slots = self._priority().draw(buffer.ledger, key, self.batch_size)
        held = Batch(levels=buffer.levels, memo=buffer.memo, prints=buffer.prints)
        return ledger, kit.take(held, slots)

    def children(self, key: jax.Array, parents: ladle.Tree) -> ladle.Tree:
        """One variation of each level of a batch, with the work shared among the devices."""

        def breed(mutator: Mutator, inputs: ladle.Tree) -> ladle.Tree:
            return kit.take(jax.vmap(mutator)(*kit.take(inputs, 0)), None)

        inputs = kit.take((jax.random.split(key, self.batch_size), parents), None)
        return kit.take(self.spec.devices.map(breed, self.mutator, inputs), 0)

    def offer(
        self, buffer: Buffer, plan: ladle.Plan, score: ladle.Score
    ) -> tuple[Buffer, ladle.Metrics]:
        priority, replayed = self._priority(), jnp.asarray(plan.origin) == REPLAYED
        # A draw has already advanced the clock, and `is_ready` would take an offer without evidence
        # for a duplicate. Without the duplicate check, every offer needs its own serial number.
        skip_clock = replayed | (~score.valid & self.duplicate_check)
        buffer, inserted = buffer.offer(
            self.spec.devices, priority, plan.levels, plan.ticket, score, skip_clock
        )
        ledger = buffer.ledger
        weights = priority.probabilities(ledger)
        return buffer, {
            "size": ladle.Last(ledger.size),
            "mean_score": ladle.Last(ledger.score, ledger.filled),
            "max_score": ladle.Last(ledger.score, ledger.filled & (ledger.above == 0)),
            "weighted_score": ladle.Last(ledger.size * weights * ledger.score, ledger.filled),
            "effective_size": ladle.Last(1 / jnp.maximum(weights @ weights, 1e-9), ledger.size > 0),
            "inserted": ladle.Mean(inserted, ~replayed),
        }

    def _priority(self) -> Priority:
        return Priority.of(
            self.priority, self.capacity, self.temperature, self.top_k, self.staleness
        )
