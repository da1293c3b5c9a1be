"""`make test-kinetix` runs these, on the real package."""

import json

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ladle
from helpers import train
from ladle import kit
from ladle.testing import check
from ladle_plugins.kinetix.encoder import Entities
from ladle_plugins.kinetix.env import Kinetix
from ladle_plugins.kinetix.world import world
from ladle_plugins.networks.scopes import apply, initialize

KEY = jax.random.key(0)
CAR = "s/h2_one_wheel_car"
SMALL = [name for name in world("s").packaged() if name.startswith("s/")]
QUICKLY = {"xla_backend_optimization_level": 0}


@pytest.mark.parametrize("part", ["env", "hand_made", "sampled_at_size"])
def test_it_conforms(part):
    env = {"name": "kinetix", "generator": "empty", "filter_steps": 0, "max_steps": 4}
    suite = (
        {"name": "hand_made"} if part == "hand_made" else {"name": "sampled_at_size", "count": 2}
    )
    settings = {"env": env, "eval.suites.default": suite, "rollout.num_envs": 4}
    recipe = ladle.load_recipe("kinetix/dr", settings)
    check(recipe.env if part == "env" else recipe.eval.suites["default"], recipe)


def level(size, name=CAR):
    return kit.take(Kinetix(size=size).read([name]).levels, 0)


def play(step, levels, num_steps=40):
    """What `step` gives under the same random actions for every level."""
    actions = Kinetix().action_space.uniform(jax.random.uniform(KEY, (num_steps, 6)))
    episode = jax.vmap(lambda start: jax.lax.scan(step, start, actions)[1])
    return jax.jit(episode, compiler_options=QUICKLY)(levels)


def stepper(env):
    def step(state, action):
        state, outcome = env.step(state, KEY, action)
        return state, (outcome.reward, outcome.terminated, state.circle.position[:2])

    return step


def test_steps_equal_kinetixs_own_and_padding_changes_nothing():
    own, levels = world("s"), Kinetix().read(SMALL).levels
    kinds = own.api.ActionType.MULTI_DISCRETE, own.api.ObservationType.SYMBOLIC_FLAT
    params = own.api.EnvParams(dense_reward_scale=0.2)
    raw = own.api.make_kinetix_env(*kinds, None, params, own.static, auto_reset=False)

    def raw_step(state, action):
        _, state, reward, done, _ = raw.step(KEY, state, action, params)
        return state, (reward, done, state.circle.position)

    ours = play(stepper(Kinetix()), levels)
    chex.assert_trees_all_close(ours, play(raw_step, levels), atol=1e-5)
    padded = play(stepper(Kinetix(size="m")), kit.take(level("m"), None))
    chex.assert_trees_all_close(kit.take(padded, 0), kit.take(ours, SMALL.index(CAR)), atol=2e-2)


def test_every_packaged_level_is_read():
    assert len(Kinetix(size="l").read(list(world("l").packaged())).names) == 74


def test_files_are_read_as_kinetix_reads_them_and_written_so_that_both_can(write):
    from kinetix.util import load_evaluation_levels

    ours = level("m")
    path = write("\ufeff" + Kinetix(size="m").format_level(ours), "level.JSON")
    chex.assert_trees_all_equal(kit.take(kit.read_levels(Kinetix(size="m"), path).levels, 0), ours)
    written = write(Kinetix(size="m").format_level(ours), "plain.json")
    theirs, _ = load_evaluation_levels([CAR, str(written)], world("m").static)
    for index in (0, 1):
        chex.assert_trees_all_equal(kit.take(theirs, index), ours)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda d: d.pop("env_state"), "lacks 'env_state'"),
        (lambda d: d["env_state"]["polygon"].append({}), 'has 6 polygons, but size "s" holds 5'),
        (lambda d: d["env_state"]["circle"][0].update(radius="big"), "is no Kinetix level"),
        (lambda d: d["env_state"]["circle"][0].update(position=[1]), "position must be finite"),
        (lambda d: d["env_state"]["joint"][0].update(a_index=9), "a_index is no shape"),
        (lambda d: d["env_state"]["circle"][0].update(role=4), "role must be from 0 to 3"),
        (lambda d: d["env_state"]["circle"][0].update(role=1.5), "role must be finite"),
        (lambda d: d["env_params"].update(dt=0.1), "was made for dt = 0.1"),
    ],
)
def test_a_malformed_or_large_level_is_named(write, spoil, message):
    document = json.loads(world("s").packaged()[CAR].read_text())
    spoil(document)
    with pytest.raises(ladle.InputError, match=rf"bad\.json: .*{message}"):
        kit.read_levels(Kinetix(), write(json.dumps(document), "bad.json"))


def test_the_entity_encoder_ignores_order_and_padding_and_not_the_level():
    def features(size, state):
        obs = kit.take(Kinetix(size=size, observation="entity").reset(KEY, state)[1], None)
        return apply(params, encoder, obs)[0]

    encoder, name = Entities(width=8), "m/h0_unicycle"
    obs = kit.take(
        Kinetix(size="m", observation="entity").reset(KEY, jax.device_put(level("m")))[1], None
    )
    params, features = initialize(KEY, encoder, obs), jax.jit(features, static_argnums=0)
    plain = features("m", level("m", name))
    for seed in range(3):
        permuted = world("m").permute(jax.random.key(seed), level("m", name))
        np.testing.assert_allclose(features("m", permuted), plain, atol=1e-4)
    np.testing.assert_allclose(features("l", level("l", name)), plain, atol=1e-4)
    assert np.abs(features("m", level("m")) - plain).max() > 0.01


def test_levels_that_idling_solves_are_left_out():
    @ladle.component
    class Rigged(Kinetix):
        """Every other level has its green shape on its blue one."""

        def sample_level(self, key):
            start = jax.device_put(level_of_s)
            roles = start.polygon_shape_roles.at[0].set(2)
            won = start.replace(polygon_shape_roles=roles, circle_shape_roles=jnp.ones(2, int))
            return kit.select(jax.random.uniform(key) < 0.3, won, start)

    level_of_s, devices = level("s"), kit.Devices(tuple(jax.devices()[:2]))
    draw = jax.jit(Kinetix.sample_levels, static_argnums=(2, 3), compiler_options=QUICKLY)
    floors = [
        draw(Rigged(filter_steps=n), KEY, 16, devices).polygon_shape_roles[:, 0] for n in (0, 64)
    ]
    assert [(floor == 2).any() for floor in floors] == [True, False]


def test_ppo_learns_a_hand_made_level_and_is_evaluated_at_a_larger_size(tmp_path):
    settings = {
        "run.iterations": 25,
        "env.observation": "entity",
        "policy.encoder": {"name": "entities", "width": 16, "num_layers": 1},
        "eval.episodes": 2,
        "eval.suites.larger": {"name": "hand_made", "size": "m", "permutations": 1},
    }
    result = ladle.run("kinetix/ppo", settings, out=tmp_path / "run", quiet=True)
    assert result.summary["untrained"]["eval/default/solve_rate"] < 0.5
    assert result.final["eval/default/solve_rate"] == 1
    assert 0 <= result.final["eval/larger/solve_rate"] < 1
    assert (result.final["levels/joints"], result.final["levels/thrusters"]) == (1, 0)
    assert (tmp_path / "run" / "report.html").read_text().count("image/gif") == 2


def test_accel_grows_levels_from_an_empty_start():
    settings = {
        "rollout": {"num_envs": 8, "num_steps": 4, "num_updates": 2},
        "env": {"max_steps": 8, "filter_steps": 0, "actions": "continuous"},
        "sampler": {"capacity": 8, "replay_probability": 1},
        "run.devices": 1,
    }
    metrics = train(ladle.load_recipe("kinetix/accel", settings), 3)[2]
    assert metrics["train/mutated/share"].tolist() == [0, 0, 1]
    assert metrics["levels/shapes"][0] == 2 < metrics["levels/shapes"][2]
    assert np.isfinite(metrics["learner/loss"]).all()


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("dr", {}),
        ("plr", {}),
        ("sfl", {}),
        (
            "ppo",
            {"env": {"observation": "pixels", "actions": "discrete"}, "policy.encoder": "conv"},
        ),
    ],
)
def test_the_other_recipes_build(name, overrides):
    spec = ladle.build(ladle.load_recipe(f"kinetix/{name}", overrides)).parts.spec
    assert "success" in spec.provides


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"env.levels": ["s/h2_one_weel_car"]}, f'Did you mean "{CAR}"'),
        ({"env.levels": ["m/h0_unicycle"]}, 'h0_unicycle.json: env: has 6 polygons, but size "s"'),
        ({"eval.suites.l": {"name": "hand_made", "size": "l"}}, "larger than the policy can read"),
        ({"policy.encoder": "entities"}, 'env.observation = "entity"'),
    ],
)
def test_a_bad_recipe_is_refused(overrides, message):
    with pytest.raises(ladle.InputError, match=message):
        ladle.build(ladle.load_recipe("kinetix/ppo", overrides))
