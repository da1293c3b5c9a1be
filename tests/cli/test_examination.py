import json

import chex
import jax
import numpy as np
import pytest

import ladle
from ladle import kit
from ladle.core.level_files import format_levels
from ladle_plugins.gymnax.env import Gymnax
from ladle_plugins.jumanji.env import Jumanji

ODDS = """
import jax
import ladle

@ladle.component
class Odds:
    '''A level is the chance of winning. The idle action always loses.'''

    max_steps: int = 1
    action_space, idle_action = ladle.Discrete(2), 0

    def sample_level(self, key):
        return jax.random.uniform(key)

    def reset(self, key, level):
        return level, level[None]

    def step(self, state, key, action):
        won = (jax.random.uniform(key) < state) & (action == 1)
        info = {"success": won}
        return state, ladle.Outcome(obs=state[None], reward=won, terminated=True, info=info)

@ladle.hookimpl
def ladle_components():
    yield ladle.Entry("env", "odds", Odds)
"""
RECIPE = """
plugins = ["odds.py"]
env = "odds"
scorer = "learnability"
run = { iterations = 40, log_every = 20 }
rollout = { num_envs = 256, num_steps = 4 }
sampler = { name = "plr", capacity = 12, replay_probability = 0 }
policy.head_sizes = []
learner = { learning_rate = 0.1, entropy_weight = 0 }
eval.baselines = ["random", "noop"]
"""
GREEDY_RECIPE = """
plugins = ["odds.py"]
env = "odds"
run.iterations = 1
rollout = { num_envs = 4, num_steps = 1 }
policy.head_sizes = []
learner = { learning_rate = 0, num_epochs = 1, num_minibatches = 1 }
eval = { greedy = true, suites.default = { name = "sampled", count = 64 } }
"""


def test_baselines_the_worst_levels_and_an_exported_buffer(write, tmp_path, command):
    write(ODDS, "odds.py")
    result = ladle.run(write(RECIPE), out=tmp_path / "run", quiet=True)
    assert [row["train/noop/solve_rate"] for row in result.metrics] == [0, 0]
    assert result.final["train/random/return"] == pytest.approx(0.25, abs=0.08)

    def evaluate(*options):
        return json.loads(command("eval", result.folder, "--json", *options).stdout)

    # A level fails all of 4 tries with chance (1 − p)⁴, and those that do have a mean p of 1/6.
    found = evaluate("--worst", 5, "--episodes", 4)
    everything = found["suites"]["all"]
    assert (len(found["levels"]), len(everything["levels"])) == (500, 10_000)
    assert not any(everything["levels"][name]["solve_rate"] for name in found["levels"])
    assert found["solve_rate"] == pytest.approx(1 / 6, abs=0.03)
    assert everything["return_error"] == pytest.approx(np.sqrt(1 / 12 + 1 / 24) / 100, rel=0.05)
    assert evaluate("--baseline", "random", "--count", 2000)["return"] == pytest.approx(
        0.25, abs=0.02
    )

    out = tmp_path / "levels"
    assert "Wrote 12 levels" in command("export-levels", result.folder, out).stdout
    assert "is in use" in command("export-levels", result.folder, out).stderr
    pipeline, state = ladle.load_run(result.folder)
    exported = kit.read_levels(pipeline.parts.spec.env, out)
    assert sorted(exported.levels) == sorted(state.sampler.buffer.levels)
    assert list(evaluate("--levels", out)["levels"]) == [f"{n:02}" for n in range(1, 13)]
    fixed = {
        "sampler": {"name": "fixed", "levels": {"name": "files", "path": out}},
        "scorer": "none",
    }
    assert (
        len(ladle.build(ladle.load_recipe(write(RECIPE), fixed)).parts.sampler.listed.names) == 12
    )


@pytest.fixture(scope="module")
def greedy_runs(tmp_path_factory):
    """Two untrained runs with `eval.greedy`, whose suites have different seeds."""
    directory = tmp_path_factory.mktemp("greedy")
    (directory / "odds.py").write_text(ODDS)
    (directory / "recipe.toml").write_text(GREEDY_RECIPE)
    return [
        ladle.run(
            directory / "recipe.toml",
            {"eval.suites.default.seed": seed},
            out=directory / f"run{seed}",
            quiet=True,
        )
        for seed in (0, 7)
    ]


def test_eval_follows_the_recipes_greedy_setting(greedy_runs, command):
    def evaluate(*options):
        return json.loads(command("eval", greedy_runs[0].folder, "--json", *options).stdout)

    logged = greedy_runs[0].final["eval/default/return"]
    assert evaluate()["return"] == evaluate("--greedy")["return"] == pytest.approx(logged)
    # Sampling takes the winning action half of the time, and the mean level is 0.5.
    assert evaluate("--sample")["return"] == pytest.approx(0.25, abs=0.08)
    assert evaluate("--sample")["return"] != pytest.approx(logged, abs=0.1)


def test_worst_uses_the_same_levels_for_every_recipe_and_names_them(greedy_runs, command):
    options = ("--worst", 10, "--count", 64, "--baseline", "random")
    first, second = (command("eval", run.folder, *options).stdout for run in greedy_runs)
    assert first == second
    assert "name=sampled, count=64, seed=0" in first


def test_path_options_expand_the_home_directory(finished_run, tmp_path, command, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert command("report", finished_run.folder, "--out=~/page.html").exit_code == 0
    assert command("export-levels", finished_run.folder, "~/levels").exit_code == 0
    options = ("--levels=~/levels", "--video=~/film.gif")
    assert command("eval", finished_run.folder, *options).exit_code == 0
    assert {path.name for path in tmp_path.iterdir()} == {"page.html", "levels", "film.gif"}


def test_a_failed_video_does_not_cost_the_results(finished_run, tmp_path, command, monkeypatch):
    monkeypatch.setattr("ladle_plugins.maze.env.Maze.render", lambda self, state: 1 / 0)
    result = command("eval", finished_run.folder, "--json", "--video", tmp_path / "film.gif")
    assert (result.exit_code, "ZeroDivisionError" in result.stderr) == (2, True)
    logged = finished_run.final["eval/default/length"]
    assert json.loads(result.stdout)["length"] == pytest.approx(logged)


def test_exported_mazes_are_the_buffers(finished_run, tmp_path, command):
    assert command("export-levels", finished_run.folder, tmp_path / "out").exit_code == 0
    pipeline, state = ladle.load_run(finished_run.folder)
    stock = pipeline.parts.sampler.stock(state.sampler)
    chex.assert_trees_all_equal(kit.read_levels(pipeline.parts.spec.env, tmp_path / "out"), stock)


def test_a_nested_level_survives_its_json(write):
    env = Jumanji(id="Knapsack-v1")
    levels = jax.device_get(kit.take(jax.jit(env.sample_level)(jax.random.key(0)), None))
    ((name, text),) = format_levels(env, ladle.LevelSet(names=("a",), levels=levels)).items()
    chex.assert_trees_all_equal(
        kit.read_levels(env, write(f"\ufeff\r\n{text}", name)).levels, levels
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"length": }', "a.json, line 2: is not a JSON object"),
        ("[1]", "is not a JSON object"),
        ("{}", r"length: must be float32 numbers of shape \[\]"),
        ('{"length": [1]}', "length: must be"),
        ('{"length": 1e99}', "length: must be"),
        ('{"length": 1, "mass": 1}', "mass: is not among the fields: length"),
    ],
)
def test_a_malformed_level_is_named(write, text, message):
    with pytest.raises(ladle.InputError, match=message):
        kit.read_levels(Gymnax(id="CartPole-v1", levels={"length": (0, 1)}), write(text, "a.json"))


def test_a_missing_extra_gives_the_command_that_installs_it(command, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    result = command("check", "kinetix/plr")
    assert result.exit_code == 2
    assert "Run: pip install " in result.stderr
    assert "kinetix-env==3.0.2" in result.stderr
