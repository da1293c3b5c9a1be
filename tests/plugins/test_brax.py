import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ladle
from ladle_plugins.brax.env import Brax


def test_a_missing_extra_gives_the_command_that_installs_it(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "pip install 'brax>=" in str(next(Brax(id="halfcheetah").check()))


@pytest.mark.slow
def test_halfcheetah_pays_speed_less_the_control_cost_and_can_be_drawn():
    env = Brax(id="halfcheetah", options={"ctrl_cost_weight": 0.25})
    key, action = jax.random.key(0), jnp.array([2.0, -1, 0.5, 0, 0, 0])
    state, obs = jax.jit(env.reset)(key, ())
    state, outcome = jax.jit(env.step)(state, key, action)
    assert (obs.shape, env.action_space) == ((17,), ladle.Box(6))
    assert outcome.reward == pytest.approx(float(outcome.info["speed"]) - 0.25 * 2.25, abs=1e-4)
    assert len(np.unique(env.render(jax.device_get(env.crop(state))))) > 3


def test_an_unknown_option_is_refused():
    (problem,) = Brax(id="halfcheetah", options={"ctrl_cost": 0.25}).check()
    assert (problem.key, "ctrl_cost" in problem.message) == ("options", True)
