"""`Lesson.progress` runs from 0 to the end, whichever iterations learn."""

import jax.numpy as jnp
import numpy as np
import pytest

import ladle
from helpers import train
from ladle_plugins.curricula.plr import PLR
from ladle_plugins.curricula.scorers import negative_return
from ladle_plugins.curricula.sfl import SFL
from ladle_plugins.curricula.uniform import Random
from ladle_plugins.networks.actor_critic import ActorCritic
from toys import Contrary, Countdown, NoOpLearner


@ladle.component
class ShiftMutator:
    def __call__(self, key, level):
        return level.at[2].add(1)


@ladle.component
class AlternatingSampler(Random):
    """Learns in every second iteration, and does not declare that."""

    def init(self, key):
        return jnp.int32(0)

    def propose(self, state, key, progress):
        return state + 1, ladle.Plan(levels=self.spec.sample_levels(key), learn=state % 2 == 1)


@ladle.component
class FirstHalfSampler(Random):
    learning_share = 0.5

    def propose(self, state, key, progress):
        return state, ladle.Plan(levels=self.spec.sample_levels(key), learn=progress < 0.499)


@ladle.component
class DelayedReward(Contrary):
    def stage(self, state):
        return ladle.Stage(ready=state >= 6)


def get_progress(iterations, num_updates=1, **slots):
    """The progress of each iteration that learned, averaged over its updates."""
    recipe = ladle.Recipe(
        env=Countdown(max_steps=2),
        policy=ActorCritic(head_sizes=()),
        learner=NoOpLearner(),
        rollout=ladle.Rollout(num_envs=2, num_steps=2, num_updates=num_updates),
        run=ladle.Run(iterations=iterations),
        **slots,
    )
    progress = np.asarray(train(recipe, iterations)[2]["learner/progress"])
    return progress[~np.isnan(progress)]


@pytest.mark.parametrize("mutator", [None, ShiftMutator()], ids=["robust_plr", "accel"])
def test_progress_is_linear_and_reaches_the_end_without_exploratory_updates(mutator):
    sampler = PLR(capacity=200, exploratory_updates=False, mutator=mutator)
    progress = get_progress(1000, sampler=sampler, scorer=negative_return())
    np.testing.assert_allclose(progress, np.linspace(0, 1, len(progress)), atol=0.03)
    assert (np.diff(progress) > 0).all()
    assert progress[-1] > 0.99


def test_progress_is_exact_for_an_sfl_run_that_ends_in_a_survey():
    sampler = SFL(survey_levels=8, copies=1, capacity=2, train_iterations=5)
    progress = get_progress(4 + 5 + 4 + 5 + 3, sampler=sampler, scorer=negative_return())
    np.testing.assert_allclose(progress, np.arange(10) / 10, atol=1e-6)


def test_progress_is_exact_when_a_reward_model_delays_learning():
    progress = get_progress(10, num_updates=2, reward=DelayedReward())
    np.testing.assert_allclose(progress, (2 * np.arange(4) + 0.5) / 8, atol=1e-6)


def test_progress_reaches_the_end_when_a_sampler_skips_updates_undeclared():
    progress = get_progress(200, sampler=AlternatingSampler())
    assert (progress[0], progress[-1]) == pytest.approx((0, 0.99))
    assert (np.diff(progress) > 0).all()


def test_progress_follows_a_declared_learning_share():
    progress = get_progress(20, sampler=FirstHalfSampler())
    np.testing.assert_allclose(progress, np.arange(10) / 10, atol=1e-6)
