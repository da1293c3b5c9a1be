"""A store of scored levels."""

import jax
import jax.numpy as jnp

import ladle
from ladle import kit
from ladle_plugins.curricula.ledger import Ledger, Priority


@ladle.record
class Buffer:
    """Levels with their scorers' memos and their fingerprints, all [capacity, ...]."""

    ledger: Ledger
    levels: ladle.Tree
    memo: ladle.Tree
    prints: jax.Array

    @classmethod
    def empty(cls, levels: ladle.Tree, memo: ladle.Tree, capacity: int) -> "Buffer":
        prints = jnp.zeros((capacity, 2), jnp.uint32)
        return cls(ledger=Ledger.empty(capacity), levels=levels, memo=memo, prints=prints)

    def recall(self, prints: jax.Array, blank: ladle.Tree) -> ladle.Tree:
        """The memos of the levels with these fingerprints, or `blank` for those not held."""
        slots = jax.vmap(_find, (None, None, 0))(self.ledger, self.prints, prints)
        return kit.select(slots < len(self.prints), kit.take(self.memo, slots), blank)

    def offer(
        self,
        devices: kit.Devices,
        priority: Priority,
        levels: ladle.Tree,
        prints: jax.Array,
        score: ladle.Score,
        skip_clock: jax.Array,
    ) -> tuple["Buffer", jax.Array]:
        """Rescore the levels that are held, and insert the others in turn where they earn a place.

        Entries with one fingerprint are one level. It takes the mean of their scores and the
        highest of their memos. A score without evidence changes nothing. Offering a level advances
        the clock unless `skip_clock` holds for it. Also returns which levels were inserted.
        """
        capacity = len(self.prints)
        score = _merge(score, prints)

        def one(carry: ladle.Tree, entry: ladle.Tree) -> tuple[ladle.Tree, ladle.Tree]:
            (ledger, held), (mark, value, valid, skip_clock) = carry, entry
            known = _find(ledger, held, mark)
            slot = devices.cond(
                valid & (known == capacity),
                lambda: priority.vacancy(devices, ledger, value),
                lambda: jnp.where(valid, known, capacity),
            )
            ledger = devices.cond(slot < capacity, ledger.write, lambda *_: ledger, slot, value)
            ledger = ledger.touch(slot, ~skip_clock)
            inserted = (slot < capacity) & (known == capacity)
            return (ledger, held.at[slot].set(mark, mode="drop")), (slot, inserted)

        entries = (prints, score.value, score.valid, skip_clock)
        (ledger, held), (slots, inserted) = jax.lax.scan(one, (self.ledger, self.prints), entries)
        turns = jnp.arange(len(slots))
        last_turn = jnp.zeros(capacity + 1, int).at[slots].max(turns)
        slots = jnp.where(last_turn[slots] == turns, slots, capacity)
        stored, memo = jax.tree.map(
            lambda old, new: old.at[slots].set(new, mode="drop"),
            (self.levels, self.memo),
            (levels, score.memo),
        )
        return ladle.replace(self, ledger=ledger, levels=stored, memo=memo, prints=held), inserted


def fingerprints(levels: ladle.Tree) -> jax.Array:
    """A 64-bit hash [N, 2] of each level's every field."""

    def words(leaf: jax.Array) -> jax.Array:
        if leaf.dtype.itemsize == 8:
            leaf = jax.lax.bitcast_convert_type(leaf, jnp.uint32)
        elif jnp.issubdtype(leaf.dtype, jnp.floating):
            leaf = jax.lax.bitcast_convert_type(leaf.astype(jnp.float32), jnp.uint32)
        return leaf.reshape(len(leaf), 1, -1).astype(jnp.uint32)

    def scramble(x: jax.Array) -> jax.Array:
        # The finaliser of MurmurHash3, a bijection in which every bit reaches every other.
        x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
        x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
        return x ^ (x >> 16)

    leaves = jax.tree.leaves(kit.unwrap_keys(levels))
    fields = jnp.concatenate([words(leaf) for leaf in leaves], axis=-1)
    salt = scramble(jnp.arange(1, 2 * fields.shape[-1] + 1, dtype=jnp.uint32)).reshape(2, -1)
    return scramble(scramble(fields) + salt).sum(axis=-1, dtype=jnp.uint32)


def _find(ledger: Ledger, held: jax.Array, mark: jax.Array) -> jax.Array:
    """The slot with this fingerprint, or the capacity if there is none."""
    same = ledger.filled & (held[:, 0] == mark[0]) & (held[:, 1] == mark[1])
    return jnp.where(same, jnp.arange(len(held), dtype=jnp.int32), len(held)).min()


def _merge(score: ladle.Score, prints: jax.Array) -> ladle.Score:
    """Give each entry the mean value and the highest memo among the valid entries for its level."""
    count = len(prints)
    high, low, order = jax.lax.sort((*prints.T, jnp.arange(count)), num_keys=2)
    differs = (high != jnp.roll(high, 1)) | (low != jnp.roll(low, 1))
    level = jnp.zeros(count, int).at[order].set(differs.cumsum() - differs[0])
    witness = jnp.where(score.valid, level, count)

    def highest(x: jax.Array) -> jax.Array:
        return jax.ops.segment_max(x, witness, count)[level]

    merged = jax.tree.map(highest, score)
    # Averaging the offsets from the maximum keeps equal scores exactly equal, as ties require.
    terms = (score.value - merged.value, jnp.ones_like(score.value))
    offset, entry_count = (jax.ops.segment_sum(x, witness, count)[level] for x in terms)
    merged = ladle.replace(merged, value=merged.value + offset / jnp.maximum(entry_count, 1))
    return kit.select(merged.valid, merged, score)
