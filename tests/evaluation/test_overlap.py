import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ladle
from ladle.evaluation.examiner import Examiner
from ladle.evaluation.identity import hash_suite, match_levels
from ladle.evaluation.overlap import measure_training_overlap
from ladle.graph.building import draft
from ladle_plugins.curricula.uniform import Random
from toys import Countdown, Steady

LEVELS = np.float32([[length, 0, 0] for length in range(1, 5)])
SUITE = ladle.LevelSet(names=tuple("abcd"), levels=LEVELS)
PAIRS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=8)


@ladle.component
class EnumerableEnv(Countdown):
    def list_levels(self):
        return LEVELS[:2]


@ladle.component
class IdentifyingEnv(Countdown):
    def identify_levels(self, levels):
        return [bytes([int(level[0]) % 2]) for level in levels]


@ladle.component
class FewLevelsEnv(Countdown):
    def sample_level(self, key):
        return jax.random.choice(key, LEVELS[:3])


@ladle.component
class StockedSampler(Random):
    uses_generator: bool = True

    def stock(self, state):
        return ladle.LevelSet(names=("1",), levels=LEVELS[2:3])


@pytest.mark.parametrize(
    ("env", "sampler", "expected"),
    [
        (Countdown(), Random(), None),
        (Countdown(), StockedSampler(uses_generator=False), 0.25),
        (FewLevelsEnv(), Random(), 0.75),
        (Steady(), StockedSampler(), None),
        (Countdown(), StockedSampler(), 0.25),
        (IdentifyingEnv(), StockedSampler(uses_generator=False), 0.5),
        (EnumerableEnv(), Random(), 0.5),
        (EnumerableEnv(), StockedSampler(), 0.75),
        (EnumerableEnv(), StockedSampler(uses_generator=False), 0.25),
    ],
)
def test_overlap_is_the_share_of_known_training_levels(env, sampler, expected):
    blueprint = ladle.replace(draft(ladle.Recipe(env=env, sampler=sampler)), suites={"x": SUITE})
    overlap = measure_training_overlap(Examiner(blueprint), ())
    assert overlap == ({} if expected is None else {"eval/x/training_overlap": expected})


def stack_levels(pairs):
    levels = {"a": np.int32(pairs)[:, 0], "b": np.float32(pairs)[:, 1:].repeat(3, axis=1)}
    return ladle.LevelSet(names=("",) * len(pairs), levels=levels)


@given(PAIRS, PAIRS)
def test_levels_match_only_if_every_leaf_is_equal(queries, candidates):
    first, second = stack_levels(queries), stack_levels(candidates)
    assert match_levels(None, first, second.levels).tolist() == [x in candidates for x in queries]
    is_equal = sorted(queries) == sorted(candidates)
    assert (hash_suite(None, first) == hash_suite(None, second)) == is_equal


def test_levels_may_be_prng_keys_or_have_other_shapes():
    keys = jax.random.split(jax.random.key(0), 4)
    suite = ladle.LevelSet(names=tuple("abc"), levels=keys[:3])
    assert match_levels(None, suite, keys[2:]).tolist() == [False, False, True]
    assert not match_levels(None, SUITE, LEVELS[:, :2]).any()
