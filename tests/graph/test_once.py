import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ladle
from helpers import train
from ladle.graph.once import Draws, play_once
from ladle_plugins.networks.actor_critic import ActorCritic
from ladle_plugins.networks.memory import GRU
from ladle_plugins.ppo.learner import PPO
from toys import Countdown, Steady


@ladle.component
class Decaying(Countdown):
    """Gives NaN for everything once an episode is over."""

    def step(self, state, key, action):
        rot = jnp.where(state[1] >= state[0], jnp.nan, 0)
        state, outcome = super().step(state, key, action)
        return state + rot, ladle.replace(outcome, obs=state + rot, reward=outcome.reward + rot)


def recipe(env, **rollout):
    return ladle.Recipe(
        env=env,
        policy=ActorCritic(head_sizes=(), memory=GRU(size=4), normalize=True),
        learner=PPO(num_epochs=1, num_minibatches=1),
        rollout=ladle.Rollout(num_envs=8, mode="once", **rollout),
    )


def test_each_lane_plays_one_episode_and_a_time_out_is_valued():
    agent = ladle.build(recipe(Countdown())).parts.agent
    variables = jax.jit(agent.policy.init)(jax.random.key(0))
    player, levels = agent.player(variables), np.float32([[2, 0, 0], [5, 0, 0], [7, 0, 0]])
    play = jax.jit(lambda p, k: play_once(agent.spec.devices, p, levels, Draws.of(p, k, 3)))
    segment, ends = play(player, jax.random.key(1))
    steps = segment.trajectory
    assert steps.valid.sum(axis=0).tolist() == ends[:, 1].tolist() == [2, 5, 5]
    assert np.argwhere(steps.terminated).tolist() == [[1, 0], [4, 1]]
    assert np.argwhere(steps.truncated).tolist() == [[4, 2]]
    np.testing.assert_array_equal(segment.earned[-1], (steps.action * steps.valid).sum(axis=0))

    step, memory, values = jax.jit(agent.policy.step), agent.policy.begin(variables, levels), []
    for obs in [*steps.obs, steps.next_obs[-1]]:
        memory, decision = step(variables, memory, obs)
        values.append(decision.extras["value"])
    expected = np.array(values[1:]) * (steps.valid & ~steps.terminated)
    np.testing.assert_allclose(steps.extras["next_value"], expected, atol=1e-6)


def test_nan_after_the_end_changes_no_loss_gradient_or_metric():
    clean, spoilt = (train(recipe(env), 2)[2] for env in (Countdown(), Decaying()))
    for name, values in clean.items():
        np.testing.assert_allclose(spoilt[name], values, rtol=1e-5, atol=1e-7, equal_nan=False)


@pytest.mark.parametrize("epsilon", [0.0, 0.3, 1.0])
def test_exploration_replaces_that_share_of_actions_and_keeps_the_plain_log_probability(epsilon):
    agent = ladle.build(ladle.Recipe(env=Steady(), policy=ActorCritic(head_sizes=()))).parts.agent
    params = jax.tree.map(jnp.zeros_like, jax.eval_shape(agent.policy.init, jax.random.key(0)))
    params.params["actor"]["Dense_0"]["bias"] = jnp.log(jnp.array([0.9, 0.1]))
    player = agent.player(params, epsilon=jnp.float32(epsilon))
    keys, noise = jax.random.split(jax.random.key(0), 2000), jnp.linspace(2**-24, 1 - 2**-24, 2000)
    _, steps = jax.jit(lambda p: p.move(p.start(keys, ()), keys, noise))(player)
    assert float(steps.action.mean()) == pytest.approx(0.1 * (1 - epsilon) + epsilon / 2, abs=2e-3)
    np.testing.assert_allclose(np.exp(steps.log_prob), np.where(steps.action, 0.1, 0.9), rtol=1e-5)
