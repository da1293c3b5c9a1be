"""Logged episode statistics on a task whose true values are known."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ladle
from helpers import train
from ladle_plugins.curricula import scorers
from ladle_plugins.curricula.plr import PLR
from ladle_plugins.curricula.sfl import SFL
from ladle_plugins.networks.actor_critic import ActorCritic
from ladle_plugins.ppo.learner import PPO
from toys import NoOpLearner, Toy

SUCCESS_STEP = 10


@ladle.component
class BernoulliTask(Toy):
    """A level is the probability of success on step 10. Other episodes are truncated."""

    low: float = 0.7
    high: float = 0.7
    max_steps: int = 120

    def sample_level(self, key):
        return {"probability": jax.random.uniform(key, minval=self.low, maxval=self.high)}

    def reset(self, key, level):
        return (jax.random.bernoulli(key, level["probability"]), jnp.int32(0)), jnp.ones(1)

    def step(self, state, key, action):
        will_succeed, time = state[0], state[1] + 1
        success = will_succeed & (time == SUCCESS_STEP)
        outcome = ladle.Outcome(
            obs=jnp.ones(1), reward=2.0 * success, terminated=success, info={"success": success}
        )
        return (will_succeed, time), outcome


@ladle.scorer
def final_success(episodes):
    return episodes.mean_at_end(episodes["success"])


@ladle.scorer
def mean_reward(episodes):
    return episodes.mean(episodes.reward)


def build_recipe(env, rollout, **slots):
    defaults = {"policy": ActorCritic(head_sizes=()), "learner": NoOpLearner()}
    return ladle.Recipe(env=env, rollout=ladle.Rollout(**rollout), **defaults | slots)


def assert_train_metrics(metrics, probability, failure_length):
    """Each iteration's values, not only their mean, must be close to the true ones."""
    length = probability * SUCCESS_STEP + (1 - probability) * failure_length
    np.testing.assert_allclose(metrics["train/solve_rate"], probability, atol=0.02)
    np.testing.assert_allclose(metrics["train/timeouts"], 1 - probability, atol=0.02)
    np.testing.assert_allclose(metrics["train/return"], 2 * probability, atol=0.04)
    np.testing.assert_allclose(metrics["train/length"], length, atol=0.02 * failure_length)


@pytest.mark.parametrize(
    ("probability", "max_steps", "rollout"),
    [
        (0.7, 120, {"num_steps": 128}),
        (0.7, 120, {"num_steps": 32, "num_updates": 4, "lanes_per_level": 2}),
        (0.726, 250, {"num_steps": 256, "lanes_per_level": 8}),
        (0.7, 120, {"mode": "once", "lanes_per_level": 2}),
    ],
    ids=["one_env_per_level", "two_envs_per_level", "maze_sizes", "once"],
)
def test_metrics_and_scores_are_unbiased_when_failures_are_long(probability, max_steps, rollout):
    recipe = build_recipe(
        BernoulliTask(low=probability, high=probability, max_steps=max_steps),
        {"num_envs": 8192, **rollout},
        scorer=scorers.Learnability(),
        logged_scorers=(
            scorers.ContinuousLearnability(),
            scorers.negative_return(),
            final_success(),
            mean_reward(),
        ),
    )
    metrics = train(recipe, 1)[2]
    assert_train_metrics(metrics, probability, max_steps)
    variance = probability * (1 - probability)
    np.testing.assert_allclose(metrics["score/learnability"], variance, atol=0.01)
    np.testing.assert_allclose(metrics["score/continuous_learnability"], 4 * variance, atol=0.04)
    np.testing.assert_allclose(metrics["score/negative_return"], -2 * probability, atol=0.04)
    np.testing.assert_allclose(metrics["score/final_success"], probability, atol=0.02)
    np.testing.assert_allclose(metrics["score/mean_reward"], probability / 5, atol=0.004)


def test_stream_mode_is_unbiased_from_its_first_iteration():
    metrics = train(build_recipe(BernoulliTask(), {"num_envs": 8192, "mode": "stream"}), 4)[2]
    assert float(metrics["train/solve_rate"][0]) == pytest.approx(0.7, abs=0.02)
    assert_train_metrics({name: x.mean() for name, x in metrics.items()}, 0.7, 120)


def test_replay_rollout_shorter_than_an_episode_counts_it_as_truncated():
    rollout = {"num_envs": 8192, "num_steps": 32, "mode": "replay"}
    assert_train_metrics(train(build_recipe(BernoulliTask(), rollout), 2)[2], 0.7, 32)


def test_sfl_keeps_levels_near_one_half_and_logs_each_origin_correctly():
    sampler = SFL(survey_levels=8192, copies=8, capacity=328, kept_share=0.25)
    env, rollout = BernoulliTask(low=0, high=1, max_steps=50), {"num_envs": 8192, "num_steps": 56}
    _, state, metrics = train(build_recipe(env, rollout, sampler=sampler), 10)
    means = {name: jnp.nanmean(values).item() for name, values in metrics.items()}
    kept = state.sampler.kept
    assert float(kept.levels["probability"].mean()) == pytest.approx(0.5, abs=0.025)
    # For uniform p, the mean of p is 1/2 and that of p(1 − p) is 1/6.
    for origin in ("surveyed", "new", "kept"):
        assert means[f"train/{origin}/solve_rate"] == pytest.approx(0.5, abs=0.03)
        assert means[f"train/{origin}/return"] == pytest.approx(1, abs=0.06)
    assert means["train/surveyed/score"] == pytest.approx(1 / 6, abs=0.005)
    assert metrics["train/kept/share"][-1] == 0.25
    assert metrics["train/new/share"][-1] == 0.75
    assert metrics["sampler/size"][-1] == 328
    # The highest estimate from 8 episodes is that of 4 successes: 4 · 4 / (8 · 7).
    assert float(metrics["sampler/mean_score"][-1]) == pytest.approx(2 / 7)


@pytest.mark.slow
def test_rollouts_played_only_for_a_logged_scorer_change_no_other_result():
    recipe = build_recipe(
        BernoulliTask(low=0, high=1, max_steps=12),
        {"num_envs": 8, "num_steps": 8, "num_updates": 2},
        learner=PPO(num_epochs=1, num_minibatches=1),
        sampler=PLR(capacity=16),
    )
    _, expected_state, expected_metrics = train(recipe, 3)
    _, state, metrics = train(ladle.replace(recipe, logged_scorers=(scorers.Learnability(),)), 3)
    assert not np.isnan(metrics.pop("score/learnability")).any()
    chex.assert_trees_all_close(state.agent, expected_state.agent, atol=1e-6)
    chex.assert_trees_all_close(metrics, expected_metrics, atol=1e-5)
