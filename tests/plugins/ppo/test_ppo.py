import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ladle
from helpers import train
from ladle_plugins.networks.actor_critic import ActorCritic
from ladle_plugins.networks.memory import GRU, LSTM
from ladle_plugins.ppo.learner import PPO
from ladle_plugins.ppo.objectives import clipped_surrogate, gae, value_error
from toys import Aim, Recall, Steady

NUMBER = st.integers(-5, 5)


@given(st.lists(st.tuples(NUMBER, NUMBER, NUMBER, st.sampled_from("..tx")), min_size=8, max_size=8))
def test_gae_equals_the_sum_that_defines_it_with_both_endings(steps):
    reward, value, after, ending = map(np.array, zip(*steps, strict=True))
    next_value = np.where(ending == "x", 0, after)
    expected = np.zeros(8)
    for start in range(8):
        for t in range(start, 8):
            expected[start] += (0.9 * 0.8) ** (t - start) * (
                reward[t] + 0.9 * next_value[t] - value[t]
            )
            if ending[t] != ".":
                break
    np.testing.assert_allclose(
        gae(reward, value, next_value, ending != ".", 0.9, 0.8), expected, atol=1e-4
    )


def test_worked_losses():
    ratio, advantage = jnp.array([1.5, 1.5, 0.5, 0.5]), jnp.array([2.0, -2, 2, -2])
    np.testing.assert_allclose(
        clipped_surrogate(ratio, advantage, 0.2), [-2.4, 3, -1, 1.6], rtol=1e-6
    )
    value, old, target = jnp.array([1.0, 1, 0.1]), jnp.zeros(3), jnp.array([2.0, -1, 1])
    np.testing.assert_allclose(value_error(value, old, target, 0.2), [1.62, 2, 0.405], rtol=1e-6)
    np.testing.assert_allclose(value_error(value, old, target, None), [0.5, 2, 0.405], rtol=1e-6)


def decide(pipeline, state):
    return pipeline.parts.agent.policy.step(state.agent.variables, (), jnp.ones((1, 1)))[1]


@pytest.mark.parametrize(("bootstrap", "value"), [(True, 1 / (1 - 0.8)), (False, 2.048)])
def test_with_only_time_outs_the_critic_nears_the_endless_sum(bootstrap, value):
    """Taken for endings, they give the mean of 1, 1.8, 2.44 and 2.952 instead."""
    learner = PPO(
        learning_rate=0.01,
        discount=0.8,
        gae_lambda=1,
        bootstrap_timeouts=bootstrap,
        value_clip=None,
    )
    recipe = ladle.Recipe(
        env=Steady(),
        policy=ActorCritic(head_sizes=()),
        learner=learner,
        rollout=ladle.Rollout(num_steps=16),
    )
    pipeline, state, _ = train(recipe, 150)
    assert decide(pipeline, state).extras["value"][0] == pytest.approx(value, abs=0.15)


@pytest.mark.parametrize(
    ("memory", "rate"),
    [(GRU(size=8), 1), (LSTM(size=8), 1), (None, 0.5)],
    ids=["gru", "lstm", "none"],
)
def test_only_a_policy_with_memory_solves_a_memory_task(memory, rate):
    recipe = ladle.Recipe(
        env=Recall(),
        policy=ActorCritic(memory=memory, head_sizes=()),
        learner=PPO(learning_rate=0.01),
        rollout=ladle.Rollout(num_envs=64, num_steps=8),
    )
    assert train(recipe, 60)[2]["train/solve_rate"][-10:].mean() == pytest.approx(rate, abs=0.05)


def test_continuous_actions_find_the_best():
    recipe = ladle.Recipe(
        env=Aim(), learner=PPO(learning_rate=3e-3), rollout=ladle.Rollout(num_steps=8)
    )
    pipeline, state, metrics = train(recipe, 80)
    np.testing.assert_allclose(decide(pipeline, state).distribution.mode()[0], [0.5, -1], atol=0.15)
    assert metrics["learner/entropy"][-1] < metrics["learner/entropy"][0] - 1


@pytest.mark.slow
def test_the_quickstart_learns_mazes_and_a_rate_of_zero_does_not(tmp_path):
    brief = {"run.iterations": 50, "eval.suites": {"perfect": "none", "rooms": "none"}}
    trained = ladle.run("maze/quickstart", brief, out=tmp_path / "trained")
    control = ladle.run(
        "maze/quickstart", brief | {"learner.learning_rate": 0}, out=tmp_path / "control"
    )
    key = "eval/default/solve_rate"
    assert trained.final[key] > 0.8
    assert control.final[key] == pytest.approx(trained.summary["untrained"][key], abs=0.06)
    assert control.final[key] < 0.3
