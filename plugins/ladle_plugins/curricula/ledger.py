"""The level buffer's bookkeeping: scores, staleness and replay probabilities.

It follows Jiang et al. (2021), draw by draw and insertion by insertion. Each slot's rank is kept
up to date as scores are written, so nothing is ever sorted.
"""

import math
from typing import Literal

import jax
import jax.numpy as jnp

import ladle
from ladle import kit


@ladle.record
class Ledger:
    """Arrays [capacity], of which the first `size` entries are filled.

    `above` counts the filled slots with a higher score, and `tied` those with the same, the slot
    itself included. `stamp` is the `clock` when the slot was last drawn or written.
    """

    score: jax.Array
    above: jax.Array
    tied: jax.Array
    stamp: jax.Array
    size: jax.Array
    clock: jax.Array

    @classmethod
    def empty(cls, capacity: int) -> "Ledger":
        counts, zero = jnp.zeros(capacity, jnp.int32), jnp.int32(0)
        return cls(
            score=jnp.zeros(capacity, jnp.float32),
            above=counts,
            tied=counts,
            stamp=counts,
            size=zero,
            clock=zero,
        )

    @property
    def filled(self) -> jax.Array:
        return jnp.arange(len(self.score)) < self.size

    @property
    def age(self) -> jax.Array:
        """The difference of two int32 counts stays right when they wrap around."""
        return jnp.where(self.filled, self.clock - self.stamp, 0).astype(float)

    def touch(self, slot: jax.Array, when: jax.Array | bool = True) -> "Ledger":
        """Advance the clock and stamp a slot. A slot out of range is ignored."""
        slot, clock = jnp.where(when, slot, len(self.stamp)), self.clock + when
        return ladle.replace(self, stamp=self.stamp.at[slot].set(clock, mode="drop"), clock=clock)

    def write(self, slot: jax.Array, score: jax.Array) -> "Ledger":
        """Give a score to a filled slot or to the first empty one."""
        here = jnp.arange(len(self.score)) == slot
        others, occupied, old = self.filled & ~here, slot < self.size, self.score[slot]
        above = self.above + (score > self.score) - (occupied & (old > self.score))
        tied = self.tied + (score == self.score) - (occupied & (old == self.score))
        higher_count = (others & (self.score > score)).sum(dtype=jnp.int32)
        equal_count = (others & (self.score == score)).sum(dtype=jnp.int32)
        return ladle.replace(
            self,
            score=jnp.where(here, score, self.score),
            above=jnp.where(here, higher_count, above * others),
            tied=jnp.where(here, equal_count + 1, tied * others),
            size=jnp.maximum(self.size, slot + 1),
        )


@ladle.record
class Priority:
    """Turns a ledger into probabilities. Tied slots share the weight of the places they fill.

    `by_place` is rank^(−1/β) for each place, and `from_place` its sum from each place on.
    """

    kind: Literal["rank", "top_k"]
    top_k: int
    staleness: float
    by_place: jax.Array
    from_place: jax.Array

    @classmethod
    def of(
        cls,
        kind: Literal["rank", "top_k"],
        capacity: int,
        temperature: float,
        top_k: int,
        staleness: float,
    ) -> "Priority":
        by_place = jnp.arange(1.0, capacity + 2) ** (-1 / temperature)
        # Summing from the far end keeps the small weights from being rounded away.
        from_place = jax.lax.cumsum(by_place, reverse=True)
        return cls(
            kind=kind, top_k=top_k, staleness=staleness, by_place=by_place, from_place=from_place
        )

    def by_score(self, ledger: Ledger) -> jax.Array:
        """h ∝ rank^(−1/β), or the softmax of the best k scores."""
        above, tied = ledger.above, jnp.maximum(ledger.tied, 1)
        if self.kind == "rank":
            shared = (self.from_place[above] - self.from_place[above + tied]) / tied
            return _normalize(jnp.where(tied == 1, self.by_place[above], shared), ledger)
        best = ledger.score.max(where=ledger.filled, initial=jnp.finfo(ledger.score.dtype).min)
        share = jnp.clip((self.top_k - above) / tied, 0, 1)
        return _normalize(share * jnp.exp(jnp.where(ledger.filled, ledger.score - best, 0)), ledger)

    def probabilities(self, ledger: Ledger, by_score: jax.Array | None = None) -> jax.Array:
        """P = (1 − ρ)h + ρu, where u ∝ age, or is uniform if every age is 0."""
        age = ledger.age
        by_age = _normalize(jnp.where(age.any(), age, 1), ledger)
        by_score = self.by_score(ledger) if by_score is None else by_score
        return (1 - self.staleness) * by_score + self.staleness * by_age

    def draw(self, ledger: Ledger, key: jax.Array, count: int) -> tuple[Ledger, jax.Array]:
        """Draw slots one at a time, with replacement. Each draw makes its slot fresh."""
        by_score = self.by_score(ledger)

        def one(ledger: Ledger, noise: jax.Array) -> tuple[Ledger, jax.Array]:
            slot = _invert(self.probabilities(ledger, by_score), noise)
            return ledger.touch(slot), slot

        return jax.lax.scan(one, ledger, jax.random.uniform(key, (count, 2)))

    def vacancy(self, devices: kit.Devices, ledger: Ledger, score: jax.Array) -> jax.Array:
        """Where a new level goes, or the capacity if it is refused.

        That is the next empty slot, or else the least likely one if the level scores higher.
        """
        capacity = len(ledger.score)

        def evict() -> jax.Array:
            # Two plain reductions are vectorised, and `argmin` is not.
            chances, indices = self.probabilities(ledger), jnp.arange(capacity, dtype=jnp.int32)
            slot = jnp.where(chances == chances.min(), indices, capacity).min()
            return jnp.where(score > ledger.score[slot], slot, capacity)

        return devices.cond(ledger.size < capacity, lambda: ledger.size, evict)


def _normalize(weights: jax.Array, ledger: Ledger) -> jax.Array:
    weights = jnp.where(ledger.filled, weights, 0)
    return weights / jnp.maximum(weights.sum(), 1e-30)


def _invert(weights: jax.Array, noise: jax.Array) -> jax.Array:
    """An index in proportion to `weights`: a row and then a column, to keep running sums short."""
    width = math.isqrt(len(weights))
    grid = jnp.pad(weights, (0, -len(weights) % width)).reshape(-1, width)
    row, _ = kit.invert(grid.sum(axis=1), noise[0])
    return row * width + kit.invert(grid[row], noise[1])[0]
