"""The run's totals and baselines are what their names say."""

import numpy as np
import pytest

import ladle
from helpers import untimed

ONCE = {"rollout.mode": "once", "rollout.num_steps": 4, "learner.schedule": "linear"}


@pytest.mark.slow
def test_run_steps_excludes_padding_and_schedules_end_with_it(project):
    """Each iteration has 4 episodes of 1 step, padded to 4 steps."""
    result = ladle.run("tiny.toml", ONCE | {"run.steps": 38}, out="a")
    assert (result.summary["iterations"], result.summary["env_steps"]) == (10, 40)
    rates = [row["learner/learning_rate"] for row in result.metrics]
    assert rates == pytest.approx(0.3 * (1 - 4 * np.arange(10) / 38), rel=1e-4)

    extended = ladle.resume("a", {"run.steps": 52})
    assert extended.summary["env_steps"] == 52
    assert untimed(ladle.run("a/recipe.toml", out="again").metrics) == untimed(extended.metrics)
    with pytest.raises(ladle.InputError, match="50 is not beyond step 52"):
        ladle.resume("a", {"run.steps": 50})


def test_fine_tuned_run_has_its_starting_policy_as_baseline(project):
    parent = ladle.run("tiny.toml", {"run.iterations": 20, "eval.greedy": True}, out="parent")
    overrides = {"start.path": "parent", "learner.learning_rate": 0, "eval.episodes": 200}
    child = ladle.run("tiny.toml", overrides, out="child")
    ladle.resume("parent", {"run.iterations": 21})
    # The parent's training levels are unknown to the child, which must not call a suite held-out.
    suite = {"eval.suites.default": {"name": "files", "path": "long_levels"}}
    assert ladle.resume("parent", suite).final["eval/default/training_overlap"] == 0
    assert "eval/default/training_overlap" not in ladle.run("tiny.toml", overrides | suite).final
    for result in (child, ladle.resume("child", {"run.iterations": 5})):
        baseline = result.summary["untrained"]["eval/default/return"]
        assert baseline == pytest.approx(parent.final["eval/default/return"], rel=0.05)


@pytest.mark.parametrize("sweep", [{}, {"sweep.run.seed": [0]}], ids=["run", "sweep"])
def test_trained_and_untrained_results_use_the_new_suites(project, sweep):
    ladle.run("tiny.toml", sweep | {"eval.suites.old.count": 2}, out="a")
    suites = {"default": {"name": "files", "path": "long_levels"}, "old": "none"}
    result = ladle.resume("a", {"eval.suites": suites})
    result = next(iter(result.runs.values()), result)
    for metrics in (result.final, result.metrics[-1], result.summary["untrained"]):
        assert metrics["eval/default/length"] == 3
        assert "eval/old/return" not in metrics


def test_start_from_a_state_uses_new_levels_and_new_initial_values(project):
    ladle.run("tiny.toml", out="parent")
    overrides = {
        "start": {"path": "parent", "take": "state"},
        "run.iterations": 5,
        "sampler.levels.path": "long_levels",
        "reward.scale": 2.5,
    }
    final = ladle.run("tiny.toml", overrides, out="child").final
    assert (final["updates"], final["train/length"], final["reward/scale"]) == (5, 3, 2.5)


def test_replaced_setting_applies_to_every_run_of_a_sweep(project):
    recipe = ladle.load_recipe("tiny.toml", {"sweep.run.seed": np.arange(2)})
    result = ladle.run(ladle.replace(recipe, run=ladle.replace(recipe.run, iterations=2)), out="a")
    assert [run.summary["iterations"] for run in result.runs.values()] == [2, 2]
    with pytest.raises(ladle.InputError, match=r"run.seed: was replaced, but the sweep varies it"):
        ladle.run(ladle.replace(recipe, run=ladle.replace(recipe.run, seed=7)), out="b")


def test_replaced_settings_are_checked_as_those_of_a_file(project):
    recipe = ladle.load_recipe("tiny.toml")

    def run_with(**changes):
        return ladle.run(ladle.replace(recipe, run=ladle.replace(recipe.run, **changes)), out="a")

    for changes, message in [
        ({"seed": 1.5}, "run.seed: found 1.5, but expected a whole number"),
        ({"iterations": np.int64(-5)}, "-5 is out of range"),
        ({"jit": "no"}, "expected true or false"),
        ({"steps": 10**6}, "sets both iterations and steps"),
    ]:
        with pytest.raises(ladle.InputError, match=message):
            run_with(**changes)
    run_with(seed=np.int64(1), iterations=3.0)
    assert ladle.resume("a").summary["iterations"] == 3
