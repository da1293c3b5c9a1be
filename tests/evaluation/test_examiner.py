"""Evaluation of policies whose results are known, without training them."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ladle
from ladle.evaluation import gallery
from ladle.evaluation.baselines import training_baselines
from ladle.evaluation.examiner import Examiner, as_metrics
from ladle.graph.building import draft
from toys import Countdown, Steady

ASYMMETRIC_GAME = """
import jax.numpy as jnp
import ladle

@ladle.component
class Mismatch:
    '''Pays 11 if the two actions differ, and otherwise 1.'''

    num_seats, max_steps, action_space = 2, 1, ladle.Discrete(2)

    def sample_level(self, key):
        return ()

    def reset(self, key, level):
        return (), jnp.ones((2, 1))

    def step(self, state, key, action):
        reward = jnp.full(2, jnp.where(action[0] == action[1], 1.0, 11.0))
        return (), ladle.Outcome(obs=jnp.ones((2, 1)), reward=reward, terminated=True)

@ladle.hookimpl
def ladle_components():
    yield ladle.Entry("env", "mismatch", Mismatch)
"""
GAME_RECIPE = """
plugins = ["game.py"]
env = "mismatch"
run.iterations = 20
rollout.num_envs = 64
policy.head_sizes = []
learner = { learning_rate = 0.3, entropy_weight = 0, num_epochs = 1, num_minibatches = 1 }
agents = { a = {}, b = {} }
"""


def initialize_run(recipe):
    blueprint = draft(recipe)
    return Examiner(blueprint), jax.jit(blueprint.pipeline.init)(jax.random.key(0))


@pytest.mark.slow
def test_a_users_game_is_evaluated_against_its_second_agent(write, tmp_path, command):
    write(ASYMMETRIC_GAME, "game.py")
    recipe = write(f"{GAME_RECIPE}sweep.run.seed = [0, 1]")
    sweep = ladle.run(recipe, out=tmp_path / "sweep", quiet=True)
    first, second = sweep.runs.values()
    assert first.final["eval/default/return"] == first.final["eval/b/return"] == 11

    def evaluate(*options):
        return json.loads(command("eval", first.folder, "--json", *options).stdout)["return"]

    assert evaluate("--suite", "b") == evaluate("--suite", "sampled") == 11
    league = json.loads(command("league", first.folder, second.folder, "--json").stdout)
    assert [row[name]["return"] for name, row in league.items()] == [11, 11]

    # The league needs the plugin file, so this one is the copy that the sweep stored.
    assert command("report", sweep.folder, "--out", tmp_path / "again.html").exit_code == 0
    assert "11.000" in (tmp_path / "again.html").read_text().partition("League")[2]


def test_a_users_game_has_a_suite_for_each_further_agent(write):
    write(ASYMMETRIC_GAME, "game.py")
    blueprint = draft(ladle.load_recipe(write(GAME_RECIPE)))
    assert list(blueprint.suites) == ["default", "b"]


@pytest.mark.parametrize(
    ("recipe", "name", "overrides"),
    [
        ("shaping/ipd_loqa", "defect", {}),
        ("shaping/ipd_loqa", "self", {}),
        ("shaping/ipd_loqa", "random", {"eval.baselines": ["random"]}),
        ("maze/quickstart", "new", {}),
    ],
)
def test_an_agent_name_that_collides_with_a_metric_key_is_refused(recipe, name, overrides):
    agents = {"agents.first": {}, f"agents.{name}": {}}
    with pytest.raises(ladle.InputError, match=f"agents.{name}: .* Rename the agent"):
        ladle.build(ladle.load_recipe(recipe, agents | overrides))


@pytest.mark.slow
def test_matrix_game_metrics_of_a_uniform_policy():
    """With payoffs [[-1, -3], [0, -2]], a uniform player earns -0.5, -2.5 and -1.5 a step."""
    overrides = {
        "env.max_steps": 10,
        "opponents": "always_defect",
        "learner.shaper": "none",
        "rollout.num_envs": 256,
        "eval": {"episodes": 256, "baselines": ["random"]},
    }
    examiner, state = initialize_run(ladle.load_recipe("shaping/ipd_loqa", overrides))
    uniform = jax.tree.map(jnp.zeros_like, state.variables)
    metrics = as_metrics({"defect": examiner.result(uniform, 0, "defect")})
    expected = {"reward_per_step": -2.5, "opponent_reward_per_step": -1, "cooperation": 0.5}
    expected |= {"action_entropy": np.log(2), "length": 10}
    assert {x: metrics[f"eval/defect/{x}"] for x in expected} == pytest.approx(expected, abs=0.05)
    # A step's reward has variance 1/4.
    assert metrics["eval/defect/return_error"] == pytest.approx(np.sqrt(2.5 / 256), rel=0.15)
    # The baseline meets the training opponent, as `train/return` does.
    baselines = training_baselines(examiner.blueprint, state)
    assert baselines["train/random/return"] == pytest.approx(-25, abs=0.5)


def test_levels_with_equal_names_keep_separate_results():
    blueprint = draft(ladle.Recipe(env=Countdown()))
    suite = ladle.LevelSet(names=("a", "a"), levels=np.float32([[1, 0, 0], [3, 0, 0]]))
    examiner = Examiner(ladle.replace(blueprint, suites={"default": suite}), baseline="random")
    levels = examiner.result([ladle.Variables(params=())], 0, "default")["levels"]
    assert {name: row["length"] for name, row in levels.items()} == {"a": 1, "a (2)": 3}


RENDER_ERRORS = []


@ladle.component
class FailingRenderEnv(Steady):
    def render(self, state):
        raise RENDER_ERRORS.pop()


def test_any_error_in_render_costs_only_the_pictures():
    examiner, state = initialize_run(ladle.Recipe(env=FailingRenderEnv()))
    RENDER_ERRORS[:] = [SystemExit(1), FloatingPointError(), ladle.RunError("no"), MemoryError()]
    assert [gallery.media(examiner, state, {}).films for _ in range(4)] == [{}] * 4
    RENDER_ERRORS[:] = [KeyboardInterrupt()]
    with pytest.raises(KeyboardInterrupt):
        gallery.media(examiner, state, {})
