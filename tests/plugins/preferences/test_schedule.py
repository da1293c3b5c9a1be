"""The label budget is spent in a run of any length."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ladle
from helpers import train
from label_helpers import RELEASED_RUNS

TINY_PENDULUM = {
    "run.iterations": 4,
    "run.devices": 1,
    "rollout": {"num_envs": 4, "num_steps": 25},
    "learner": {"num_minibatches": 1, "num_epochs": 1},
    "reward": {"num_epochs": 1, "first_epochs": 1, "history_steps": 400, "query": "uniform"},
    "reward.network": {"sizes": [4], "num_members": 1},
}


def build_reward_model(overrides, recipe="preferences/pendulum_ppo"):
    return ladle.build(ladle.load_recipe(recipe, overrides)).parts.reward


@pytest.fixture(scope="module")
def reward_model():
    """Its rounds follow iterations 4, 12, ..., 156."""
    return build_reward_model({})


@pytest.fixture(scope="module")
def short_run_metrics():
    overrides = TINY_PENDULUM | {"reward.teacher": "skip"}
    return train(ladle.load_recipe("preferences/pendulum_ppo", overrides), 4)[2]


def test_short_run_asks_the_whole_budget_before_its_last_iteration(short_run_metrics):
    queries = short_run_metrics["reward/queries"]
    assert 0 < queries[0] < queries[1] < queries[2] == queries[3] == 200
    assert np.isfinite(short_run_metrics["learner/loss"][1:]).all()


def test_skip_teacher_skips_about_a_tenth_on_pendulum(short_run_metrics):
    assert 160 <= short_run_metrics["reward/labels"][-1] <= 190


def test_schedule_that_fits_is_unchanged_and_does_not_depend_on_the_length(reward_model):
    expected = tuple((4 + 8 * index, index + 1) for index in range(20))
    for length in (157, 10_000):
        assert reward_model.with_lengths([(2**31, length)]).schedule.round_counts == expected


def test_schedule_is_scaled_so_that_one_period_follows_the_last_round(reward_model):
    expected = tuple((2 + 4 * index, index + 1) for index in range(20))
    assert reward_model.with_lengths([(2**31, 82)]).schedule.round_counts == expected


@given(first_length=st.integers(2, 200), second_length=st.integers(3, 200), data=st.data())
def test_changed_length_keeps_past_rounds_and_completes_the_rest(
    reward_model, first_length, second_length, data
):
    resumed_at = data.draw(st.integers(1, min(first_length, second_length - 2)))
    before = reward_model.with_lengths([(2**31, first_length)]).schedule.round_counts
    lengths = [(resumed_at, first_length), (2**31, second_length)]
    after = reward_model.with_lengths(lengths).schedule.round_counts
    assert [x for x in after if x[0] <= resumed_at] == [x for x in before if x[0] <= resumed_at]
    for round_counts, length in [(before, first_length), (after, second_length)]:
        assert max(count for iteration, count in round_counts if iteration < length) == 20


def test_run_that_is_too_short_for_a_round_is_refused_with_the_minimum():
    overrides = {"run.iterations": 2, "reward.fragment_length": 150}
    with pytest.raises(ladle.InputError, match=r"run\.iterations of at least 3, got 2"):
        build_reward_model(overrides, "preferences/pendulum_human")


@pytest.mark.slow
def test_extended_short_run_keeps_its_labels_and_asks_no_more(tmp_path):
    overrides = TINY_PENDULUM | {"eval.episodes": 1, "reward.random_steps": 500}
    overrides |= {"reward.round_steps": 100, "reward.num_rounds": 4, "run.log_every": 1}
    ladle.run("preferences/pendulum_ppo", overrides, out=tmp_path)
    before = ladle.load_run(tmp_path)[1].reward.labelled
    rows = ladle.resume(tmp_path, {"run.iterations": 10}).metrics
    after = ladle.load_run(tmp_path)[1].reward.labelled
    assert [row["reward/queries"] for row in rows[3:]] == [200] * 7
    assert all("learner/loss" in row for row in rows[3:])
    np.testing.assert_array_equal(after.data.transition.obs, before.data.transition.obs)
    np.testing.assert_array_equal(after.scores, before.scores)


@pytest.mark.slow
def test_released_sac_run_resumes_with_the_same_labels(tmp_path):
    run_directory = shutil.copytree(RELEASED_RUNS / "preferences_sac", tmp_path / "run")
    expected = ladle.load_run(run_directory)[1].reward.labelled.data
    (run_directory / "checkpoints" / "0000000004.safetensors").unlink()
    assert ladle.resume(run_directory, {"run.iterations": 6}).final["reward/queries"] == 6
    actual = ladle.load_run(run_directory)[1].reward.labelled.data
    np.testing.assert_array_equal(actual.label, expected.label)
    np.testing.assert_allclose(actual.transition.obs[:6], expected.transition.obs[:6], atol=1e-4)
