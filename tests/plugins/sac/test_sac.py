import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import ladle
from helpers import train
from ladle_plugins.networks.actor import Actor
from ladle_plugins.networks.distributions import Gaussian, SquashedGaussian
from ladle_plugins.networks.encoders import MLP
from ladle_plugins.sac import replay
from ladle_plugins.sac.learner import SAC, soft_target
from toys import Aim, Contrary, Steady


@ladle.component
class SteadyBox(Steady):
    action_space = ladle.Box(1)


@ladle.component
class Counting(Contrary):
    """Pays the number of iterations so far, and begins a new era after the third."""

    pointwise = True

    def stage(self, state):
        return ladle.Stage(era=(state >= 3).astype(int))

    def reward(self, state, steps):
        return jnp.full(steps.action.shape[:-1], state, float)


def recipe(env, reward=None, **settings):
    small = {"critic_sizes": (32, 32), "batch_size": 64, "capacity": 500, "start_steps": 0}
    learner = SAC(**small | {"learning_rate": 3e-3} | settings)
    rollout, policy = ladle.Rollout(num_envs=4, num_steps=8), Actor(encoder=MLP(sizes=(16,)))
    return ladle.Recipe(env=env, policy=policy, learner=learner, reward=reward, rollout=rollout)


def test_the_worked_target():
    next_q, final = jnp.array([[2.0, 5], [3, 4]]), jnp.array([False, True])
    np.testing.assert_allclose(
        soft_target(jnp.ones(2), final, next_q, jnp.full(2, -2.0), 0.5, 0.9), [3.7, 1]
    )


def test_the_squashed_gaussian_is_a_density_with_that_entropy():
    distribution = SquashedGaussian(base=Gaussian(mean=jnp.array([0.4]), log_std=jnp.array([-0.5])))
    grid = np.linspace(-0.9999, 0.9999, 4001)
    log_density = np.asarray(distribution.log_prob(jnp.asarray(grid)[:, None]))
    assert integrate.trapezoid(np.exp(log_density), grid) == pytest.approx(1, abs=1e-3)
    entropy = -integrate.trapezoid(np.exp(log_density) * log_density, grid)
    assert float(distribution.entropy()) == pytest.approx(entropy, abs=1e-3)
    action, log_prob = distribution.sample_with_log_prob(jnp.array([0.8]))
    assert float(log_prob) == pytest.approx(float(distribution.log_prob(action)), abs=1e-4)


def test_it_finds_the_best_action_and_tunes_the_temperature_to_the_entropy():
    pipeline, state, metrics = train(recipe(Aim()), 100)
    _, decision = pipeline.parts.agent.policy.step(state.agent.variables, (), jnp.ones((1, 1)))
    np.testing.assert_allclose(decision.distribution.mode()[0], [0.5, -0.9], atol=0.12)
    assert metrics["learner/entropy"][-10:].mean() == pytest.approx(-2, abs=0.4)
    assert train(recipe(Aim(), learning_rate=0), 100)[2]["train/return"][-10:].mean() < -1


@pytest.mark.parametrize(
    ("bootstrap", "value"), [(True, 1 / (1 - 0.8)), (False, 1 / (1 - 0.8 * 0.75))]
)
def test_the_critics_bootstrap_through_time_outs(bootstrap, value):
    settings = {
        "discount": 0.8,
        "temperature": 1e-6,
        "target_rate": 0.05,
        "bootstrap_timeouts": bootstrap,
    }
    metrics = train(recipe(SteadyBox(), **settings), 40)[2]
    assert metrics["learner/q"][-5:].mean() == pytest.approx(value, abs=0.25)


def test_replayed_rewards_are_the_present_models_also_after_the_ring_wraps():
    _, state, metrics = train(recipe(SteadyBox(), Counting(), discount=0, capacity=96), 8)
    assert metrics["learner/q"].tolist() == list(range(8))
    assert set(state.agent.learner.replay.entries.reward.tolist()) == {5, 6, 7}


def test_a_new_era_gives_fresh_critics_and_extra_steps():
    pipeline = ladle.build(recipe(SteadyBox(), Counting(), restart_steps=7))
    state, counts = pipeline.init(jax.random.key(0)), []
    for _ in range(5):
        state, _ = pipeline.train(state, 1)
        counts.append(int(state.agent.learner.soft.critics.optimizer[0].count))
    assert counts == [32, 64, 96, 39, 71]


def test_steps_are_stored_while_the_reward_is_not_ready():
    @ladle.component
    class Unready(Counting):
        def stage(self, state):
            return ladle.Stage(ready=state > 9)

    _, state, _ = train(recipe(SteadyBox(), Unready()), 2)
    assert (state.agent.updates, state.agent.learner.replay.size) == (0, 64)


def test_nothing_is_learned_before_the_start_and_only_stored_steps_are_drawn():
    pipeline, state, _ = train(recipe(SteadyBox(), start_steps=100), 3)
    chex.assert_trees_all_equal(
        state.agent.variables, pipeline.init(jax.random.key(0)).agent.variables
    )
    bits, lesson = (
        jax.random.bits(jax.random.key(0), (999,)),
        ladle.Lesson(trajectory=None, progress=0),
    )
    drawn = replay.recall(state.agent.learner.replay, bits, lesson)
    assert (drawn.reward == 1).all()
    assert len(set(drawn.transition.action.ravel().tolist())) == 96


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"policy": "actor_critic"}, 'learner: needs differentiable continuous actions.*"actor"'),
        ({"env.id": "CartPole-v1"}, "policy: needs continuous actions"),
        ({"reward": "normalized"}, "learner: replays single steps"),
        ({"learner": "ppo"}, 'learner: needs "value"'),
        ({"scorer": "max_mc"}, 'scorer: needs "value"'),
    ],
)
def test_impossible_pairings_are_refused(overrides, message):
    with pytest.raises(ladle.InputError, match=message):
        ladle.build(ladle.load_recipe("control/pendulum_sac", overrides))


def test_metrics_equal_their_definitions_for_constant_networks():
    """The critics output 1 and 3, the policy is tanh(N(0, 1)), and every reward is 1."""
    settings = {"learning_rate": 0, "gradient_steps": 1, "batch_size": 8192, "critic_sizes": ()}
    pipeline = ladle.build(recipe(SteadyBox(), discount=0.5, temperature=0.2, **settings))
    agent = pipeline.parts.agent
    learner, policy = agent.learner, agent.policy

    @jax.jit
    def compute_metrics(key):
        variables = jax.tree.map(jnp.zeros_like, policy.init(key))
        # log_std = −5 + 7σ(x + 0.9) is 0 at this bias.
        variables.params["Dense_1"]["bias"] = jnp.array([0, np.log(5 / 2) - 0.9])
        state = learner.init(key, variables)
        twins = [
            {"Dense_0": {"kernel": jnp.zeros((2, 1)), "bias": jnp.array([value])}}
            for value in (1.0, 3.0)
        ]
        critics = ladle.replace(state.soft.critics, params=twins, target=twins)
        state = ladle.replace(state, soft=ladle.replace(state.soft, critics=critics))
        zeros = jnp.zeros((8, 4))
        steps = ladle.Trajectory(
            obs=zeros[..., None],
            next_obs=zeros[..., None],
            action=zeros[..., None],
            log_prob=zeros,
            reward=zeros + 1,
            time=zeros,
            terminated=zeros > 0,
            truncated=zeros > 0,
            extras={},
        )
        lesson = ladle.Lesson(trajectory=steps, progress=0.0)
        metrics = learner.update(learner.remember(state, steps), key, policy, variables, lesson)[2]
        return {name: getattr(metric, "values", metric) for name, metric in metrics.items()}

    raw = np.random.default_rng(0).normal(size=200_000)
    log_prob = stats.norm.logpdf(raw) - np.log1p(-(np.tanh(raw) ** 2))
    target = 1 + 0.5 * (1 - 0.2 * log_prob)
    errors = np.array([[1], [3]]) - target
    expected = {
        "entropy": -log_prob.mean(),
        "temperature": 0.2,
        "q": target.mean(),
        "actor_loss": 0.2 * log_prob.mean() - 1,
        "critic_loss": (errors**2).mean(),
        "critic_grad_norm": np.linalg.norm(errors.mean(axis=1)),
        "learning_rate": 0,
    }
    assert jax.device_get(compute_metrics(jax.random.key(0))) == pytest.approx(expected, abs=0.01)
