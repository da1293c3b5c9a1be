import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import episodes
from ladle_plugins.curricula.scorers import Effort, Learnability, MaxMC, Mix, l1_value_loss, pvl

WORKED = episodes(
    done=[0, 1, 0, 0, 1, 0],
    reward=[0, 1, 0, 0, 0.5, 9],
    value=[0.2, 0.4, 0.1, 0.1, 0.4, 7],
    advantage=[0.5, -0.1, -0.3, 0.3, 0.6, 5],
    success=[0, 1, 0, 0, 0, 1],
)
ALL = [
    MaxMC(),
    pvl(),
    l1_value_loss(),
    Learnability(),
    Mix(scorers=[MaxMC(), pvl()], weights=[2.0, -1.0]),
]


def score(scorer, played):
    return scorer.score(scorer.blank_memo(), played)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_worked_values(wrap):
    values = [wrap(score)(scorer, WORKED).value for scorer in ALL]
    assert values == pytest.approx([0.75, 0.275, 0.35, 0.5, 1.225])
    assert score(MaxMC(), WORKED).memo == 1


def test_max_mc_remembers_a_better_return():
    assert (MaxMC().score(2.0, WORKED).value, MaxMC().score(2.0, WORKED).memo) == pytest.approx(
        (1.75, 2)
    )


def test_the_best_return_may_be_negative():
    assert score(MaxMC(), episodes([1, 1], [-1, -0.5], value=[0, 0])).memo == -0.5
    assert score(MaxMC(), episodes([1], [-1], value=[-1])).value == 0


@pytest.mark.parametrize("scorer", ALL, ids=lambda scorer: type(scorer).__name__)
def test_no_finished_episode_is_no_evidence_and_no_nan(scorer):
    tail = [np.nan, np.inf]
    result = score(scorer, episodes([0, 0], [1, 1], value=tail, advantage=tail, success=tail))
    assert (result.valid, result.value) == (False, 0)


def test_every_episode_counts_towards_learnability():
    played = episodes([1] * 100, [0] * 100, success=[1] * 50 + [0] * 50)
    assert score(Learnability(), played).value == pytest.approx(50 * 50 / (100 * 99))


def test_one_episode_is_no_evidence_of_learnability():
    assert not score(Learnability(), episodes([1, 0], [1, 0], success=[1, 0])).valid


@pytest.mark.parametrize(("env_count", "step_count"), [(1, 6), (2, 3), (2, 4)])
def test_estimates_equal_the_true_values_in_expectation(env_count, step_count):
    """Enumerates all outcomes of a task with successes of 1 step and failures of 3."""
    probability, sequences = 0.7, list(itertools.product([0, 1], repeat=step_count))

    def play(successes):
        done = [x for success in successes for x in ([1] if success else [0, 0, 1])][:step_count]
        won = [x for success in successes for x in ([1] if success else [0, 0, 0])][:step_count]
        return episodes(done, won, success=won)

    def estimate(played):
        learnability, effort = score(Learnability(), played), Effort().score(True, played)
        return played.mean_return, learnability.value, effort.value

    indices = np.array(list(itertools.product(range(len(sequences)), repeat=env_count)))
    outcomes = jax.tree.map(
        lambda *columns: np.hstack(columns)[:, indices].swapaxes(0, 1), *map(play, sequences)
    )
    weights = np.where(sequences, probability, 1 - probability).prod(axis=1)[indices].prod(axis=1)
    expected_values = np.array(jax.jit(jax.vmap(estimate))(outcomes)) @ weights
    np.testing.assert_allclose(expected_values, [0.7, 0.21, 0.7 * 1 + 0.3 * 3], atol=1e-5)


def test_effort_is_the_mean_length_once_a_level_is_known_to_be_solvable():
    failed, solved = (
        episodes([0, 1, 0, 0, 1, 0], [0] * 6, success=[0, x, 0, 0, 0, 1]) for x in (0, 1)
    )
    first = score(Effort(), solved)
    assert (score(Effort(), failed).value, first.value) == (0, 2.5)
    assert Effort().score(first.memo, failed).value == 2.5


@given(
    st.lists(
        st.tuples(st.booleans(), st.integers(-9, 9), st.integers(-9, 9)), min_size=9, max_size=9
    )
)
def test_scores_equal_a_plain_loop_over_episodes(steps):
    finished, current = [], []
    for done, *pair in steps:
        current.append(pair)
        if done:
            finished.append(np.array(current).T)
            current = []
    done, reward, signal = zip(*steps, strict=True)
    played = episodes(done, reward, value=signal, advantage=signal)
    assert score(pvl(), played).valid == bool(finished)
    if finished:
        best = max(rewards.sum() for rewards, _ in finished)
        regret = np.mean([(best - values).mean() for _, values in finished])
        positive = np.mean([values.clip(0).mean() for _, values in finished])
        found = (score(MaxMC(), played).value, score(pvl(), played).value)
        assert found == pytest.approx((regret, positive), abs=1e-4)
