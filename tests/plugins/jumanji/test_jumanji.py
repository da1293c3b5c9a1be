"""One id of each kind. `tests/benchmarks/environments.py` goes through them all."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import jumanji
import numpy as np
import pytest
from jumanji.environments.routing.sokoban.generator import ToyGenerator

import ladle
from combinations import expect_raw_episodes
from helpers import train
from ladle_plugins.jumanji.env import Jumanji
from ladle_plugins.networks.actor_critic import ActorCritic
from ladle_plugins.ppo.learner import PPO
from toys import Toy

KEY = jax.random.key(0)


@pytest.mark.parametrize("name", ["Maze-v0", "Minesweeper-v0", "Cleaner-v0", "Knapsack-v1"])
def test_episodes_are_the_raw_environments(name):
    expect_raw_episodes(Jumanji(id=name))


def test_a_time_limit_is_a_time_out_and_no_masked_action_is_taken():
    """A snake dies of an illegal move, and cannot otherwise within three steps."""
    env = Jumanji(id="snake-V1", options={"num_rows": 3, "num_cols": 3, "time_limit": 3})
    rollout = ladle.Rollout(num_envs=16, num_steps=12, epsilon=0.5)
    metrics = train(ladle.Recipe(env=env, rollout=rollout, policy=ActorCritic(head_sizes=())), 2)[2]
    assert (metrics["train/timeouts"] == 1).all()
    assert (metrics["train/length"] == 3).all()


def test_a_level_fixes_the_start_and_not_what_follows():
    env = Jumanji(id="Snake-v1")
    level = jax.jit(env.sample_level)(KEY)
    (one, obs), (other, same) = (env.reset(key, level) for key in jax.random.split(KEY))
    np.testing.assert_array_equal(obs["grid"], same["grid"])
    assert (one.key != other.key).any()


@ladle.component
class Picky(Toy):
    """Has two choices, of which the first has one legal action and the second none."""

    max_steps: int = 2
    action_space = ladle.MultiDiscrete((3, 2))

    def reset(self, key, level):
        return (), {"action_mask": jnp.array([[False, False, True], [False, False, False]])}

    def step(self, state, key, action):
        wrong = (action[0] != 2) | (action[1] > 1)
        return (), ladle.Outcome(obs=self.reset(key, ())[1], reward=wrong, terminated=False)


def test_a_mask_for_each_choice_is_obeyed_and_one_without_legal_actions_stays_finite():
    rollout, policy = (
        ladle.Rollout(num_envs=8, num_steps=8, epsilon=0.5),
        ActorCritic(head_sizes=()),
    )
    recipe = ladle.Recipe(env=Picky(), rollout=rollout, policy=policy, learner=PPO(num_epochs=1))
    metrics = train(recipe, 3)[2]
    assert not metrics["train/return"].any()
    assert np.isfinite(metrics["learner/grad_norm"]).all()
    np.testing.assert_allclose(metrics["learner/entropy"], np.log(2), atol=0.01)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"id": "Snek-v1"}, 'Did you mean "Snake-v1"'),
        ({"id": "Snake-v1", "options": {"x": 1}}, "env.options"),
    ],
)
def test_a_bad_id_or_option_is_refused(settings, message):
    with pytest.raises(ladle.InputError, match=message):
        ladle.build(ladle.Recipe(env=Jumanji(**settings)))


@pytest.mark.parametrize("name", ["PacMan-v1", "SearchAndRescue-v0"])
def test_preference_learning_is_refused_if_observations_hold_the_return(name, write):
    path = write(f"""
        reward = "preference"
        env = {{ name = "fixed_horizon", env = {{ name = "jumanji", id = "{name}" }} }}
    """)
    with pytest.raises(ladle.InputError, match="true reward"):
        ladle.build(ladle.load_recipe(path))


def test_sokoban_takes_a_scalar_action(monkeypatch):
    make = jumanji.make
    monkeypatch.setattr(jumanji, "make", lambda name: make(name, generator=ToyGenerator()))
    env = Jumanji(id="Sokoban-v0")
    assert "success" in ladle.build(ladle.Recipe(env=env)).parts.spec.provides
    assert env.action_space == ladle.Discrete(4)


JUPYTER_KERNEL_MOCK = """
import builtins, sys, types
import matplotlib

def run_line_magic(name, backend):
    raise RuntimeError(f"{backend!r} is not a recognised GUI loop or backend name")

matplotlib.use("svg")
settings = dict(matplotlib.rcParams)
shell = types.SimpleNamespace(run_line_magic=run_line_magic)
builtins.__IPYTHON__ = True
sys.modules["ipykernel"] = types.ModuleType("ipykernel")
sys.modules["IPython"] = types.SimpleNamespace(get_ipython=lambda: shell, version_info=(9, 0))

import ladle

assert ladle.load_recipe("jumanji/maze_plr").env.max_steps > 0
assert builtins.__IPYTHON__ is True
assert dict(matplotlib.rcParams) == settings
"""


def test_loading_in_jupyter_leaves_matplotlib_unchanged():
    subprocess.run([sys.executable, "-c", JUPYTER_KERNEL_MOCK], check=True)


def test_a_float_option_reaches_the_constructor(write):
    path = write("""
        [env]
        name = "jumanji"
        id = "Cleaner-v0"
        options = { penalty_per_timestep = 0.1 }
    """)
    env = ladle.load_recipe(path).env

    @jax.jit
    def compute_reward(env):
        """All agents start in the top left corner, so moving up cleans no tile."""
        state, _ = env.reset(KEY, env.sample_level(KEY))
        return env.step(state, KEY, jnp.zeros(3, int))[1].reward

    assert compute_reward(env) == pytest.approx(-0.1)


@pytest.mark.slow
def test_a_recipe_builds_in_64_bit_mode():
    command = [
        sys.executable,
        "-W",
        "error::UserWarning",
        "-m",
        "ladle",
        "check",
        "jumanji/maze_plr",
    ]
    subprocess.run(command, check=True, env=os.environ | {"JAX_ENABLE_X64": "1"})
