import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ladle
from helpers import train
from ladle import kit
from ladle_plugins.curricula.scorers import pvl
from ladle_plugins.networks.actor_critic import ActorCritic
from ladle_plugins.networks.memory import GRU, LSTM
from ladle_plugins.ppo.learner import PPO
from toys import Contrary, Countdown


@ladle.component
class Recorder(Contrary):
    """A reward model whose state is the last iteration's steps."""

    spec: ladle.Spec = ladle.wired()

    def init(self, key):
        sizes = self.spec.rollout
        return jnp.zeros((sizes.steps_per_lane, sizes.num_envs, 10))

    def reward(self, state, trajectory):
        return trajectory.env_reward

    def update(self, state, key, steps, iteration):
        flags = [steps.time, steps.terminated, steps.truncated, steps.extras["next_value"]]
        return jnp.concatenate([steps.obs, steps.next_obs, jnp.stack(flags, -1)], -1), {}


def record(iterations=1, memory=None, rollout=(), **slots):
    recipe = ladle.Recipe(
        env=Countdown(),
        policy=ActorCritic(head_sizes=(4,), memory=memory),
        learner=PPO(learning_rate=0.0, num_epochs=1, num_minibatches=2),
        reward=Recorder(),
        rollout=ladle.Rollout(
            **{"num_envs": 16, "num_steps": 7, "num_updates": 2, **dict(rollout)}
        ),
        **slots,
    )
    pipeline, state, metrics = train(recipe, iterations)
    obs, next_obs, flags = np.split(np.asarray(state.reward), [3, 6], axis=-1)
    return pipeline, state, metrics, obs, next_obs, *np.moveaxis(flags, -1, 0)


def test_replay_repeats_each_level_from_a_reset_and_tells_the_two_endings_apart():
    _, _, _, obs, next_obs, time, terminated, truncated, _ = record(
        2, scorer=pvl(), rollout={"lanes_per_level": 2}
    )
    length, tag = obs[0, :, 0], obs[0, :, 2]
    assert (obs[..., 2] == tag).all()
    assert (tag[::2] == tag[1::2]).all()
    assert len(set(tag)) == 8
    expected = np.arange(14)[:, None] % np.minimum(length, 5)
    np.testing.assert_array_equal(time, expected)
    np.testing.assert_array_equal(next_obs[..., 1], expected + 1)
    np.testing.assert_array_equal(terminated, expected + 1 == length)
    np.testing.assert_array_equal(truncated, (expected == 4) & (length > 5))


def test_stream_takes_a_new_level_for_each_episode_and_runs_on_across_iterations():
    _, _, _, obs, _, time, *_ = record(2)
    opening_tags = obs[..., 2][time == 0]
    assert len(set(opening_tags)) == len(opening_tags) > 30
    assert (time[0] > 0).any()
    np.testing.assert_array_equal(obs[..., 1], time)


@pytest.mark.parametrize("memory", [None, GRU(size=4), LSTM(size=4)], ids=["none", "gru", "lstm"])
def test_values_and_ratios_match_a_replay_of_each_lane_from_its_start(memory):
    """Episodes end inside rollouts, on their last step and across them."""
    pipeline, state, metrics, obs, next_obs, time, terminated, truncated, next_value = record(
        memory=memory, rollout={"num_steps": 6}
    )
    policy, variables = pipeline.parts.agent.policy, state.agent.variables
    step = jax.jit(policy.step)
    blank = remembered = policy.begin(variables, obs[0])
    for t in range(12):
        remembered, _ = step(variables, kit.select(time[t] == 0, blank, remembered), obs[t])
        value = step(variables, remembered, next_obs[t])[1].extras["value"]
        np.testing.assert_allclose(next_value[t], value * (1 - terminated[t]), atol=1e-5)
    assert truncated.any()
    assert terminated[5].any()
    assert metrics["learner/approx_kl"] < 1e-7
