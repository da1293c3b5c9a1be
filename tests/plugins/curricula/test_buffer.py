import collections
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ladle
from ladle import kit
from ladle_plugins.curricula.buffer import Buffer, fingerprints
from ladle_plugins.curricula.ledger import Priority
from ladle_plugins.maze.env import Maze

Device = collections.namedtuple("Device", "platform")


def priority(capacity=4, kind="rank", temperature=0.3, staleness=0.3, top_k=2):
    return Priority.of(kind, capacity, temperature, top_k, staleness)


def empty(capacity=4):
    return Buffer.empty(jnp.zeros(capacity, int), jnp.full(capacity, -jnp.inf), capacity)


def offer(buffer, levels, values, valid=True, memo=0.0, replayed=False, platform="cpu"):
    """Levels are integers here."""
    levels, values, valid, memo, replayed = np.broadcast_arrays(
        levels, values, valid, memo, replayed
    )
    score = ladle.Score(value=np.float32(values), valid=valid, memo=np.float32(memo))
    devices, rule = kit.Devices((Device(platform),)), priority(len(buffer.levels))
    return jax.jit(Buffer.offer, static_argnums=1)(
        buffer, devices, rule, levels, fingerprints(jnp.asarray(levels)), score, replayed
    )[0]


WORKED = offer(empty(), [10, 11, 12], [0.1, 0.4, 0.2]).ledger


def test_worked_weights():
    np.testing.assert_allclose(
        priority().by_score(WORKED), [0.02283, 0.88897, 0.0882, 0], atol=1e-5
    )
    np.testing.assert_allclose(
        priority(staleness=1).probabilities(WORKED), [2 / 3, 1 / 3, 0, 0], atol=1e-6
    )
    np.testing.assert_allclose(
        priority().probabilities(WORKED), [0.21598, 0.72228, 0.06174, 0], atol=1e-5
    )
    np.testing.assert_allclose(
        priority(temperature=1).by_score(WORKED), np.array([2, 6, 3, 0]) / 11, atol=1e-6
    )


def test_top_k_is_a_softmax_of_the_best():
    best = 1 / (1 + np.exp(-0.2))
    np.testing.assert_allclose(
        priority(kind="top_k").by_score(WORKED), [0, best, 1 - best, 0], atol=1e-6
    )


def test_the_best_of_4000_hold_most_of_the_weight():
    ledger = offer(empty(4000), np.arange(4000), -np.arange(4000)).ledger
    weights = priority(4000).by_score(ledger)
    assert (weights[0], weights[:3].sum()) == pytest.approx((0.87, 0.98), abs=0.005)
    assert weights[-1] / weights[0] == pytest.approx(4000 ** (-1 / 0.3), rel=1e-4)


@pytest.mark.parametrize("kind", ["rank", "top_k"])
def test_equal_scores_get_equal_weights(kind):
    np.testing.assert_allclose(
        priority(kind=kind).by_score(offer(empty(), range(4), 0).ledger), 0.25
    )


def test_a_level_twice_in_a_batch_takes_its_mean_score_and_highest_memo_in_any_order():
    held = offer(empty(), [7], 5.0)
    for entries in itertools.permutations([(1.0, True, 2.0), (3.0, True, 1.0), (9.0, False, 9.0)]):
        for buffer in (held, empty()):
            buffer = offer(buffer, 7, *zip(*entries, strict=True))
            assert (buffer.ledger.size, buffer.ledger.score[0], buffer.memo[0]) == (1, 2, 2)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-9, 9)), min_size=6, max_size=6))
def test_each_level_takes_the_mean_of_its_scores_however_often_it_is_drawn(entries):
    levels, values = np.array(entries).T
    buffer = offer(empty(), levels, values / 10)
    size = int(buffer.ledger.size)
    expected = [values[levels == level].mean() / 10 for level in buffer.levels.tolist()[:size]]
    assert size == len(set(levels))
    np.testing.assert_allclose(buffer.ledger.score[:size], expected, atol=1e-6)


def test_a_score_without_evidence_neither_inserts_nor_overwrites():
    buffer = offer(offer(empty(), [7], 5.0, memo=2.0), [7, 8], np.nan, valid=False, memo=-np.inf)
    assert (buffer.ledger.size, buffer.ledger.score[0], buffer.memo[0]) == (1, 5, 2)


def test_a_held_level_is_met_again_with_its_memo():
    buffer = offer(empty(), [0, 7], 1.0, memo=[3.0, 2.0])
    assert buffer.recall(fingerprints(jnp.array([7, 8, 0])), jnp.full(3, -1.0)).tolist() == [
        2,
        -1,
        3,
    ]


def test_draws_follow_the_probabilities_and_each_makes_its_slot_fresh():
    keys = jax.random.split(jax.random.key(0), 20_000)
    ledgers, slots = jax.vmap(lambda key: priority().draw(WORKED, key, 2))(keys)
    first, second = np.asarray(slots).T
    np.testing.assert_allclose(np.bincount(first) / 20_000, [0.21598, 0.72228, 0.06174], atol=0.01)
    # After slot 1 is drawn, the ages are 3, 0 and 1.
    expected = 0.7 * np.array([0.02283, 0.88897, 0.0882]) + 0.3 * np.array([0.75, 0, 0.25])
    np.testing.assert_allclose(
        np.bincount(second[first == 1]) / (first == 1).sum(), expected, atol=0.01
    )
    assert (ledgers.clock == 5).all()


def test_staleness_survives_the_clock_wrapping_around():
    late = np.int32(2**31 - 2)
    wrapped = ladle.replace(WORKED, clock=WORKED.clock + late, stamp=WORKED.stamp + late)
    assert wrapped.clock < 0
    np.testing.assert_array_equal(
        priority().probabilities(wrapped), priority().probabilities(WORKED)
    )


def plain_probabilities(slots, clock):
    scores, ages = np.array([s[1] for s in slots]), np.array([clock - s[2] for s in slots])
    places, ordered = np.arange(1, len(slots) + 1) ** (-1 / 0.3), np.sort(scores)[::-1]
    by_rank = np.array([places[ordered == score].mean() for score in scores]) / places.sum()
    return 0.7 * by_rank + 0.3 * (ages / ages.sum() if ages.any() else 1 / len(slots))


BATCH = st.lists(
    st.tuples(st.integers(0, 11), st.integers(-3, 3)),
    min_size=3,
    max_size=3,
    unique_by=lambda x: x[0],
)


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@given(st.lists(BATCH, min_size=1, max_size=12))
def test_insertion_equals_a_plain_loop_that_ranks_anew_each_time(platform, batches):
    buffer, slots, clock = empty(), [], 0
    for batch in batches:
        buffer = offer(buffer, *zip(*batch, strict=True), platform=platform)
        for level, score in batch:
            held, entry = [slot[0] for slot in slots], (level, score, clock + 1)
            if level in held:
                slots[held.index(level)] = entry
            elif len(slots) < 4:
                slots.append(entry)
            elif score > slots[weakest := plain_probabilities(slots, clock).argmin()][1]:
                slots[weakest] = entry
            clock += 1
        ledger = buffer.ledger
        columns = (buffer.levels.tolist(), ledger.score.tolist(), ledger.stamp.tolist())
        assert list(zip(*columns, strict=True))[: ledger.size] == slots
        found = priority().probabilities(ledger)[: ledger.size]
        np.testing.assert_allclose(found, plain_probabilities(slots, clock), atol=1e-5)


def test_fingerprints_are_equal_just_when_levels_are():
    env = Maze(width=3, height=3, num_walls=2)
    levels = jax.vmap(env.sample_level)(jax.random.split(jax.random.key(0), 30_000))
    fields = np.hstack([np.reshape(leaf, (30_000, -1)) for leaf in jax.tree.leaves(levels)])
    prints = np.asarray(fingerprints(levels))
    counts = [
        len(np.unique(rows, axis=0)) for rows in (fields, prints, np.hstack([fields, prints]))
    ]
    assert counts[0] == counts[1] == counts[2] < 30_000
