import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ladle
from helpers import train
from ladle import kit
from ladle_plugins.gymnax import quirks
from ladle_plugins.gymnax.env import Gymnax
from ladle_plugins.wrappers.fixed_horizon import FixedHorizon

KEY = jax.random.key(0)
OFFLINE = [name for name in gymnax.registered_envs if not name.startswith("MNIST")]


def play(env, level, num_steps):
    def step(state, key):
        action = env.action_space.uniform(jax.random.uniform(key, env.action_space.shape))
        state, outcome = env.step(state, key, action)
        return state, (state, action, outcome)

    return jax.lax.scan(step, env.reset(KEY, level)[0], jax.random.split(KEY, num_steps))[1]


@pytest.mark.parametrize("name", OFFLINE)
def test_every_id_builds_and_steps_as_the_raw_environment_does(name):
    env, (raw, params) = Gymnax(id=name), gymnax.make(name)
    ladle.build(ladle.Recipe(env=env))
    states, actions, outcomes = play(env, {}, 30)
    if env.action_space.shape:
        actions = actions * raw.action_space(params).high

    def raw_step(state, inputs):
        _, state, reward, terminated, _ = raw.step_env(inputs[0], state, inputs[1], params)
        return state, (reward, terminated)

    inputs = (jax.random.split(KEY, 30)[1:], actions[1:])
    reward, terminated = jax.lax.scan(raw_step, kit.take(states.inner, 0), inputs)[1]
    np.testing.assert_allclose(outcomes.reward[1:], reward, atol=1e-3)
    np.testing.assert_array_equal(outcomes.terminated[1:], terminated)
    assert env.max_steps == params.max_steps_in_episode or name in quirks.LENGTH
    assert outcomes.obs.dtype == jnp.float32
    if name.endswith("MinAtar") or name[-3:-1] == "-v":
        first, last = (env.render(jax.device_get(kit.take(states, t))) for t in (0, 29))
        assert (first.dtype, first.shape[2]) == (np.uint8, 3)
        assert (first != last).any()


@pytest.mark.parametrize("name", sorted(quirks.FIXED_LENGTH & set(OFFLINE)))
def test_episodes_said_to_have_one_length_do(name):
    env = Gymnax(id=name)

    def length(key):
        def step(state, key):
            action = env.action_space.uniform(jax.random.uniform(key, env.action_space.shape))
            state, outcome = env.step(state, key, action)
            return state, outcome.terminated

        keys = jax.random.split(key, min(env.max_steps, 300))
        return jnp.append(jax.lax.scan(step, env.reset(key, {})[0], keys)[1], True).argmax()

    (last_step,) = set(jax.vmap(length)(jax.random.split(KEY, 16)).tolist())
    assert name not in quirks.LENGTH or last_step + 1 == env.max_steps


def test_time_outs_are_not_endings():
    rollout = ladle.Rollout(num_envs=4, num_steps=64)
    for name, timeouts in [("Pendulum-v1", 1), ("cartpole-V1", 0)]:
        env = Gymnax(id=name, time_limit=20 if timeouts else None)
        _, _, metrics = train(ladle.Recipe(env=env, rollout=rollout), 1)
        assert metrics["train/timeouts"] == timeouts
        assert metrics["train/length"] == (20 if timeouts else metrics["train/return"])


def test_cartpoles_levels_keep_its_physics_consistent():
    env = Gymnax(id="CartPole-v1", levels={"length": (1.0, 2.0)}, params={"masscart": 3.0})
    state, _ = env.reset(KEY, {"length": jnp.float32(2)})
    at_rest = ladle.replace(state, inner=jax.tree.map(jnp.zeros_like, state.inner))
    # From rest and upright, the pole's angular acceleration is −F / (l(4M/3 − m)).
    spin = env.step(at_rest, KEY, jnp.int32(1))[1].obs[3] / 0.02
    assert spin == pytest.approx(-10 / (2 * (4 * 3.1 / 3 - 0.1)), rel=1e-5)


@pytest.mark.parametrize(
    ("name", "parameter"),
    [("CartPole-v1", "length"), ("Pendulum-v1", "m"), ("Acrobot-v1", "link_mass_2")],
)
def test_curricula_and_mutation_work_on_physical_parameters(name, parameter):
    overrides = [
        ("env", "maze"),
        (
            "env",
            {"name": "gymnax", "id": name, "levels": {parameter: [0.5, 1.5]}, "time_limit": 16},
        ),
        ("rollout", {"num_envs": 8, "num_steps": 16, "num_updates": 1}),
        ("sampler", {"capacity": 16, "replay_probability": 1}),
    ]
    pipeline, state, metrics = train(ladle.load_recipe("control/cartpole_plr", overrides), 5)
    _, parents, children = state.sampler.played.levels[parameter]
    assert metrics["train/mutated/share"].tolist() == [0, 0, 1, 0, 1]
    assert ((children >= 0.5) & (children <= 1.5)).all()
    assert 0 < np.abs(children - parents).mean() < 0.2
    light, heavy = (
        play(pipeline.parts.spec.env, {parameter: jnp.float32(x)}, 5)[2] for x in (0.5, 1.5)
    )
    assert (light.obs != heavy.obs).any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"id": "CartPole"}, 'env.id: gymnax has no "CartPole". Did you mean "CartPole-v1"'),
        ({"levels": {"lenght": [1, 2]}}, 'env.levels.lenght: is no parameter.*"length"'),
        ({"levels": {"length": [2, 1]}}, "is no range"),
        ({"levels": {"length": [1, 2]}, "params": {"length": 1}}, "is also fixed"),
        ({"params": {"total_mass": 2}}, "follows from the masses"),
        ({"id": "Acrobot-v1", "levels": {"link_length_2": [1, 2]}}, "changes nothing"),
        ({"id": "Pong-misc", "params": {"paddle_y_speed": 0.4}}, "is no whole number"),
        (
            {"name": "fixed_horizon", "env": {"name": "gymnax", "id": "CartPol"}},
            "env.env.id: gymnax",
        ),
        ({"options": {"size": 3}}, "unexpected keyword argument 'size'"),
    ],
)
def test_faulty_settings_are_refused(settings, message):
    with pytest.raises(ladle.InputError, match=message):
        ladle.build(ladle.load_recipe("control/cartpole_ppo", {"env": settings}))


def test_options_reach_the_constructor():
    env = Gymnax(id="Catch-bsuite", options={"rows": 6})
    assert ladle.build(ladle.Recipe(env=env)).parts.spec.obs.tree().shape == (6, 5)


def test_meta_maze_declares_that_episodes_can_end_early():
    """Its agent can respawn on the goal, which ends the episode."""
    env = Gymnax(id="MetaMaze-misc")

    def compute_length(key):
        def step(state, key):
            state, outcome = env.step(state, key, jax.random.randint(key, (), 0, 4))
            return state, outcome.terminated

        terminated = jax.lax.scan(step, env.reset(key, {})[0], jax.random.split(key, 200))[1]
        return jnp.append(terminated, True).argmax()

    assert jax.jit(jax.vmap(compute_length))(jax.random.split(KEY, 2000)).min() < 199
    assert env.ends_early


@pytest.mark.parametrize("wrapped", [False, True], ids=["plain", "fixed_horizon"])
@pytest.mark.parametrize(
    ("name", "time_limit", "terminates"),
    [
        ("BernoulliBandit-misc", None, True),
        ("GaussianBandit-misc", 3, True),
        ("DiscountingChain-bsuite", None, True),
        ("MetaMaze-misc", 3, True),
        ("PointRobot-misc", 3, True),
        ("UmbrellaChain-bsuite", None, True),
        ("Pendulum-v1", 3, False),
    ],
)
def test_last_step_terminates_if_the_horizon_is_part_of_the_task(
    name, time_limit, terminates, wrapped
):
    env = Gymnax(id=name, time_limit=time_limit)
    env = FixedHorizon(env=env) if wrapped else env
    terminated = jax.jit(lambda: play(env, {}, env.max_steps)[2].terminated)()
    assert terminated.tolist() == [False] * (env.max_steps - 1) + [terminates]
