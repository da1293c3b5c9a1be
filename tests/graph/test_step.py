import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ladle
from helpers import train
from ladle_plugins.curricula.plr import PLR
from ladle_plugins.curricula.scorers import MaxMC, pvl
from ladle_plugins.networks.actor_critic import ActorCritic
from ladle_plugins.networks.memory import GRU
from ladle_plugins.optimizers.schedules import Linear
from ladle_plugins.ppo.learner import PPO
from toys import Contrary, Countdown, Recall, longest


def countdown(**slots):
    rollout = ladle.Rollout(num_envs=8, num_steps=10)
    defaults = {"env": Countdown(), "policy": ActorCritic(head_sizes=()), "rollout": rollout}
    return ladle.Recipe(**defaults | slots)


def test_a_step_that_only_scores_leaves_the_agent_untouched_and_the_schedule_counts_updates():
    sampler = PLR(capacity=16, minimum_fill=1, replay_probability=1, exploratory_updates=False)
    learner = PPO(learning_rate=1.0, schedule=Linear())
    pipeline = ladle.build(countdown(sampler=sampler, learner=learner, run=ladle.Run(iterations=4)))
    first = pipeline.init(jax.random.key(0))
    filled, metrics = pipeline.train(first, 2)
    chex.assert_trees_all_equal(filled.agent, first.agent)
    assert np.isnan(metrics["learner/loss"]).all()
    assert metrics["sampler/size"].tolist() == [8, 16]

    trained, metrics = pipeline.train(filled, 2)
    assert trained.agent.updates == 2
    assert metrics["learner/learning_rate"].tolist() == [1, 0.5]


def test_logged_scorers_change_nothing_but_the_metrics():
    sampler = PLR(capacity=16)
    _, plain, _ = train(countdown(sampler=sampler), 4)
    _, state, metrics = train(countdown(sampler=sampler, logged_scorers=[pvl(), MaxMC()]), 4)
    chex.assert_trees_all_equal(state.agent, plain.agent)
    chex.assert_trees_all_equal(state.sampler.buffer.ledger, plain.sampler.buffer.ledger)
    np.testing.assert_array_equal(metrics["score/max_mc"], metrics["score/max_mc_2"])
    assert (metrics["score/pvl"] != metrics["score/max_mc"]).all()


def test_a_function_is_a_scorer_and_its_favourites_are_replayed():
    sampler = PLR(capacity=64, staleness=0, replay_probability=0.5)
    _, _, metrics = train(countdown(sampler=sampler, scorer=longest(scale=2.0)), 30)
    assert np.nanmean(metrics["train/replayed/score"]) == pytest.approx(2 * 5)
    assert np.nanmean(metrics["train/new/score"]) == pytest.approx(2 * 30 / 8, abs=0.7)


@pytest.mark.parametrize(("reward", "share"), [(None, 1), (Contrary(), 0)])
def test_the_agent_learns_the_models_reward_while_the_true_one_is_logged(reward, share):
    _, _, metrics = train(countdown(reward=reward, learner=PPO(learning_rate=0.02)), 40)
    ones = metrics["train/return"][-1] / metrics["train/length"][-1]
    assert ones == pytest.approx(share, abs=0.1)


def test_learners_never_see_the_true_reward():
    seen = []

    @ladle.component
    class Prying(PPO):
        def annotate(self, trajectory):
            seen.append((trajectory.env_reward, trajectory.info))
            return super().annotate(trajectory)

        def update(self, state, key, policy, variables, lesson):
            seen.append((lesson.trajectory.env_reward, lesson.trajectory.info))
            return super().update(state, key, policy, variables, lesson)

    ladle.build(ladle.Recipe(env=Recall(), learner=Prying()))
    assert seen == [(None, {})] * 2


COMPOSED = """
env = "countdown"
policy = { head_sizes = [4], memory = { name = "gru", size = 4 } }
learner = { num_epochs = 1, learning_rate = 0.01 }
sampler = { name = "plr", capacity = 8 }
scorer = "pvl"
rollout = { num_envs = 4, num_steps = 8 }
run = { iterations = 4, log_every = 1, seed = 1 }
eval = { episodes = 1, suites.default.count = 1 }
"""


@pytest.mark.slow
def test_objects_under_the_users_jit_and_vmap_equal_their_recipe(toy_recipe, tmp_path):
    pipeline = ladle.build(
        ladle.Recipe(
            env=Countdown(),
            policy=ActorCritic(head_sizes=(4,), memory=GRU(size=4)),
            learner=PPO(num_epochs=1, learning_rate=0.01),
            sampler=PLR(capacity=8),
            scorer=pvl(),
            rollout=ladle.Rollout(num_envs=4, num_steps=8),
            run=ladle.Run(iterations=4),
        )
    )
    seeds = jnp.stack([jax.random.PRNGKey(seed) for seed in (0, 1)])
    together = jax.jit(jax.vmap(lambda key: pipeline.train(pipeline.init(key), 4)[1]))(seeds)
    rows = ladle.run(toy_recipe(COMPOSED), out=tmp_path / "run").metrics
    for name, values in together.items():
        logged = [row.get(name, np.nan) for row in rows]
        np.testing.assert_allclose(values[1], logged, rtol=1e-3, atol=1e-5, err_msg=name)
    assert (together["learner/loss"][0] != together["learner/loss"][1]).all()


def test_the_step_is_traced_once_and_never_calls_the_host(small_maze):
    calls = []

    @ladle.scorer
    def counted(episodes):
        calls.append(1)
        return episodes.mean(episodes.reward)

    pipeline = ladle.build(ladle.replace(ladle.load_recipe(small_maze), scorer=counted()))
    state = jax.eval_shape(pipeline.init, jax.random.key(0))
    program = jax.jit(lambda p, s: p.train(s, 8)).lower(pipeline, state).as_text()
    assert "callback" not in program
    assert len(calls) == 1
