"""One update on a given rollout, against values computed with NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ladle
from ladle_plugins.networks.distributions import Categorical
from ladle_plugins.optimizers.rules import SGD
from ladle_plugins.optimizers.schedules import Linear
from ladle_plugins.ppo.groups import GRPO
from ladle_plugins.ppo.learner import PPO
from toys import Steady

KEY = jax.random.key(0)
VALID = np.arange(4)[:, None] < np.array([4, 1, 3, 2])
ACTION = np.tile([1, 0, 0, 1], (4, 1))
ADVANTAGE = np.tile([2.0, -1, 0.5, 1], (4, 1))
OLD_PROBABILITY = np.tile([0.5, 0.3, 0.2, 0.9], (4, 1))
PROBABILITY = np.where(ACTION == 1, 0.7, 0.3)
RATIO = PROBABILITY / OLD_PROBABILITY


class BernoulliPolicy:
    """Its parameters are the logit of action 1, and the value."""

    def unroll(self, variables, steps):
        logit, value = (jnp.full(steps.time.shape, x) for x in variables.params)
        distribution = Categorical(logits=jnp.stack([jnp.zeros_like(logit), logit], axis=-1))
        return ladle.Decision(distribution=distribution, extras={"value": value})


jax.tree_util.register_static(BernoulliPolicy)


def compute_update(learner, episode_count=4, **rollout_settings):
    """The change of the parameters, and the mean of each metric."""
    rollout = ladle.Rollout(num_envs=episode_count, mode="once", **rollout_settings)
    recipe = ladle.Recipe(env=Steady(), learner=learner, rollout=rollout)
    learner = ladle.build(recipe).parts.agent.learner
    zeros = np.zeros((4, 4))
    steps = ladle.Trajectory(
        obs=(),
        next_obs=(),
        action=ACTION,
        log_prob=np.log(OLD_PROBABILITY),
        reward=zeros,
        time=zeros,
        terminated=zeros,
        truncated=zeros,
        padding=~VALID,
        extras={"advantage": ADVANTAGE, "value": zeros + 0.4, "target": ADVANTAGE},
    )
    steps = jax.tree.map(lambda x: jnp.asarray(x[:, :episode_count]), steps)
    variables = ladle.Variables(params=jnp.array([np.log(0.7 / 0.3), 0.5]))

    @jax.jit
    def update(steps):
        lesson = ladle.Lesson(trajectory=steps, progress=jnp.float32(0.25))
        state = learner.init(KEY, variables)
        _, updated, metrics = learner.update(state, KEY, BernoulliPolicy(), variables, lesson)
        return updated.params - variables.params, jax.tree.map(jnp.mean, metrics)

    return jax.device_get(update(steps))


def compute_expected_metrics():
    advantage, ratio = ADVANTAGE[VALID], RATIO[VALID]
    advantage = (advantage - advantage.mean()) / advantage.std()
    unclipped, clipped = ratio * advantage, ratio.clip(0.8, 1.2) * advantage
    metrics = {
        "policy_loss": -np.minimum(unclipped, clipped).mean(),
        "value_loss": ((0.5 - ADVANTAGE[VALID]) ** 2).mean() / 2,
        "entropy": -0.7 * np.log(0.7) - 0.3 * np.log(0.3),
        "approx_kl": (ratio - 1 - np.log(ratio)).mean(),
        "clip_fraction": 0.9,
    }
    loss = metrics["policy_loss"] + 0.5 * metrics["value_loss"] - 0.01 * metrics["entropy"]
    surrogate_slope = np.where(unclipped <= clipped + 1e-9, unclipped * (ACTION[VALID] - 0.7), 0)
    entropy_slope = -0.7 * 0.3 * np.log(0.7 / 0.3)
    gradient = np.array(
        [-surrogate_slope.mean() - 0.01 * entropy_slope, 0.5 * (0.5 - ADVANTAGE[VALID]).mean()]
    )
    return metrics | {"loss": loss}, gradient


def test_ppo_metrics_equal_their_definitions():
    settings = {"num_epochs": 1, "num_minibatches": 1, "max_grad_norm": 0.1}
    learner = PPO(learning_rate=0.4, schedule=Linear(), optimizer=SGD(), **settings)
    change, metrics = compute_update(learner)
    expected, gradient = compute_expected_metrics()
    norm = np.linalg.norm(gradient)
    assert metrics == pytest.approx(expected | {"grad_norm": norm, "learning_rate": 0.3}, abs=1e-4)
    np.testing.assert_allclose(change, -0.3 * 0.1 * gradient / norm, atol=1e-5)


def test_one_episode_per_minibatch_gives_the_gradient_and_metrics_of_the_whole_rollout():
    settings = {"num_epochs": 1, "num_minibatches": 4, "max_grad_norm": None}
    change, metrics = compute_update(PPO(learning_rate=1e-3, optimizer=SGD(), **settings))
    expected, gradient = compute_expected_metrics()
    np.testing.assert_allclose(change, -4e-3 * gradient, rtol=0.02)
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=5e-3)


def test_a_rollout_of_one_episode_keeps_the_sign_of_its_advantage():
    learner = PPO(num_epochs=1, num_minibatches=1, clip=1.0, entropy_weight=0)
    change, metrics = compute_update(learner, episode_count=1)
    assert metrics["policy_loss"] == pytest.approx(-2 * 0.7 / 0.5)
    assert change[0] > 0


def test_clip_fraction_and_kl_are_means_over_valid_steps_with_a_constant_divisor():
    learner = GRPO(average="constant", num_minibatches=2, learning_rate=0)
    _, metrics = compute_update(learner, lanes_per_level=2)
    expected, _ = compute_expected_metrics()
    for name in ("clip_fraction", "approx_kl"):
        assert metrics[name] == pytest.approx(expected[name], abs=1e-5)
