from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ladle
from helpers import train
from ladle_plugins.curricula.plr import PLR
from ladle_plugins.networks.actor_critic import ActorCritic
from ladle_plugins.networks.moments import Moments
from ladle_plugins.ppo.learner import PPO
from ladle_plugins.wrappers.fixed_horizon import FixedHorizon
from ladle_plugins.wrappers.normalized import Normalized
from ladle_plugins.wrappers.underspecified import underspecified
from toys import Countdown, Recall, Steady

KEY = jax.random.key(0)


def play(env, level):
    def step(state, _):
        return env.step(state, KEY, jnp.int32(1))

    return jax.lax.scan(step, env.reset(KEY, level)[0], length=5)[1]


@pytest.mark.parametrize(
    ("mode", "rewards", "times"),
    [("freeze", [1, 1, 0, 0, 0], [1, 2, 2, 2, 2]), ("continue", [1] * 5, [1, 2, 3, 4, 5])],
)
def test_a_fixed_horizon_hides_the_ending(mode, rewards, times):
    outcome = play(FixedHorizon(env=Countdown(), after_ending=mode), jnp.array([2.0, 0, 0]))
    assert (outcome.reward.tolist(), outcome.obs[:, 1].tolist()) == (rewards, times)
    assert not outcome.terminated.any()


@pytest.mark.parametrize("mode", ["freeze", "continue"])
def test_success_lasts_to_the_horizon(mode):
    env = FixedHorizon(env=Recall(max_steps=6), after_ending=mode)
    _, _, metrics = train(ladle.Recipe(env=env), 1)
    assert metrics["train/length"] == 6
    assert metrics["train/solve_rate"] == metrics["train/return"] > 0.4


def test_a_wrapped_maze_keeps_its_levels_and_pictures(small_maze):
    recipe = ladle.load_recipe(small_maze)
    env = ladle.build(ladle.replace(recipe, env=FixedHorizon(env=recipe.env))).parts.spec.env
    state, _ = env.reset(KEY, env.parse_level(">.G"))
    np.testing.assert_array_equal(env.render(env.crop(state)), recipe.env.render(state.inner))
    assert not hasattr(FixedHorizon(env=Steady()), "render")


@given(st.lists(st.tuples(st.integers(-99, 99), st.booleans()), min_size=12, max_size=12))
def test_running_moments_equal_those_of_everything_seen(pairs):
    values, mask = map(np.array, zip(*pairs, strict=True))
    moments = Moments.blank()
    for part in np.split(np.arange(12), 3):
        moments = moments.including(np.where(mask, values, np.nan)[part], mask[part])
    expected = (values[mask].mean(), values[mask].var()) if mask.any() else (0, 1)
    assert (moments.mean, moments.variance) == pytest.approx(expected, rel=1e-4, abs=1e-4)


def test_normalised_rewards_do_not_depend_on_their_unit():
    runs = [
        train(ladle.Recipe(env=Steady(pay=pay), reward=Normalized(discount=0.5)), 2)[2]
        for pay in (1, 1000)
    ]
    assert runs[1]["reward/scale"][-1] == pytest.approx(
        1000 * np.std([1, 1.5, 1.75, 1.875]), rel=1e-4
    )
    np.testing.assert_allclose(*(run["learner/value_loss"] for run in runs), rtol=1e-3)


def test_observation_statistics_move_between_updates_and_never_within_one():
    recipe = ladle.Recipe(
        env=Countdown(), policy=ActorCritic(normalize=True), learner=PPO(learning_rate=0)
    )
    _, state, metrics = train(recipe, 3)
    (moments,) = state.agent.variables.aux
    assert moments.count == 3 * 32 * 128
    assert moments.mean[0] == pytest.approx(160 / 30, abs=0.2)
    assert metrics["learner/approx_kl"].max() < 1e-7


def test_a_jaxued_environment_comes_over_with_its_time_outs_told_apart(monkeypatch):
    monkeypatch.setattr(jax, "tree_map", jax.tree.map, raising=False)
    from jaxued.environments.maze import Maze, make_level_generator

    raw = Maze(max_height=3, max_width=3, agent_view_size=3, normalize_obs=True)
    params = raw.default_params.replace(max_steps_in_episode=6)
    env = underspecified(
        raw, make_level_generator(3, 3, 0), params=params, success=lambda reward, _: reward > 0
    )()
    policy, rollout = ActorCritic(head_sizes=()), ladle.Rollout(num_envs=64, num_steps=24)
    recipe = ladle.Recipe(env=env, policy=policy, rollout=rollout, sampler=PLR(capacity=64))
    metrics = train(recipe, 2)[2]
    assert (metrics["train/solve_rate"] > 0).all()
    np.testing.assert_allclose(
        metrics["train/timeouts"], 1 - metrics["train/solve_rate"], atol=1e-6
    )
    assert (metrics["train/return"] < metrics["train/solve_rate"]).all()


class FallingEnv:
    """A JaxUED environment that terminates on step 2, and whose own time limit is 10."""

    default_params = SimpleNamespace(max_steps_in_episode=10)

    def action_space(self, params):
        return SimpleNamespace(n=2)

    def reset_to_level(self, key, level, params):
        return jnp.zeros(1), jnp.int32(0)

    def step(self, key, state, action, params):
        return jnp.zeros(1), state + 1, jnp.zeros(()), state + 1 == 2, {}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"max_steps": 2}, [False, True]),
        ({"max_steps": 1}, [False]),
        ({"max_steps": 1, "finite_horizon": True}, [True]),
    ],
)
def test_underspecified_distinguishes_termination_on_the_last_step(options, expected):
    env = underspecified(FallingEnv(), lambda key: (), **options)()
    assert play(env, ()).terminated[: env.max_steps].tolist() == expected
