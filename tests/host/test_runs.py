import json
import resource
import shutil
import signal
import subprocess
import sys
import time
from unittest import mock

import jax
import numpy as np
import pytest

import ladle
from helpers import saved_arrays, untimed
from ladle.store import checkpoints
from ladle.store.folder import RunFolder


@pytest.fixture
def copied(finished_run, tmp_path):
    return shutil.copytree(finished_run.folder, tmp_path / "copy")


def test_the_folder_holds_what_users_rely_on(finished_run):
    rows, summary = (
        finished_run.metrics,
        json.loads((finished_run.folder / "summary.json").read_text()),
    )
    assert [row["iteration"] for row in rows] == [2, 3, 4, 6]
    assert ["eval/default/solve_rate" in row for row in rows] == [False, True, False, True]
    assert (summary["status"], summary["iterations"], summary["env_steps"]) == ("finished", 6, 1152)
    assert {"compile_seconds", "eval_seconds", "train_seconds", "versions"} <= set(summary)
    assert rows[-1].items() <= summary["final"].items()
    assert {
        *("trained_steps", "updates", "seconds", "train/return", "learner/grad_norm"),
        *("train/new/return", "train/replayed/score", "train/mutated/score", "sampler/size"),
        *("levels/shortest_path", "eval/perfect/levels/1/return", "eval/default/learnability"),
    } <= set(summary["final"])


def test_the_saved_recipe_repeats_the_run(finished_run, tmp_path):
    again = ladle.run(finished_run.folder / "recipe.toml", out=tmp_path / "again")
    assert untimed(again.metrics) == untimed(finished_run.metrics)


def test_another_seed_gives_another_run(small_maze, finished_run, tmp_path):
    other = ladle.run(small_maze, {"run.seed": 2**32 - 1}, out=tmp_path / "other")
    assert other.final["learner/loss"] != finished_run.final["learner/loss"]


def test_other_periods_leave_the_state_identical(small_maze, finished_run, tmp_path):
    periods = {"run.log_every": 5, "run.eval_every": 4, "run.checkpoint_every": 1}
    other = ladle.run(small_maze, periods, out=tmp_path / "other")
    assert [row["iteration"] for row in other.metrics] == [4, 5, 6]
    assert saved_arrays(other.folder) == saved_arrays(finished_run.folder)
    assert len(list((other.folder / "checkpoints").iterdir())) == 3


def test_the_pure_pipeline_trains_the_same_agent(small_maze, finished_run):
    pipeline = ladle.build(ladle.load_recipe(small_maze))
    state, _ = pipeline.train(pipeline.init(jax.random.key(0)), 6)
    saved = ladle.load_agent(finished_run.folder).variables
    for ours, theirs in zip(*map(jax.tree.leaves, (state.agent.variables, saved)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_run_that_is_stopped_and_resumed_equals_an_unbroken_one(small_maze, tmp_path, number):
    settings = {
        "run.iterations": 300,
        "run.log_every": 7,
        "run.checkpoint_every": 10,
        "run.eval_every": 50,
    }
    unbroken = ladle.run(small_maze, settings, out=tmp_path / "unbroken")
    out = RunFolder(tmp_path / "broken")
    words = [word for pair in settings.items() for word in ("--set", "{}={}".format(*pair))]
    process = subprocess.Popen(
        [sys.executable, "-m", "ladle", "run", small_maze, "--out", out.path, *words]
    )
    while len(list(out.rows())) < 3 and process.poll() is None:
        time.sleep(0.005)
    process.send_signal(number)
    assert process.wait() == (-number if number == signal.SIGKILL else 128 + number)
    summary = json.loads(out.summary.read_text())
    assert (summary["status"], summary["iterations"] < 300) == ("interrupted", True)

    resumed = ladle.resume(out.path)
    assert untimed(resumed.metrics) == untimed(unbroken.metrics)
    assert saved_arrays(out.path) == saved_arrays(unbroken.folder)


@pytest.mark.parametrize("damage", ["cut", "flip", "gone"])
def test_resuming_passes_over_a_damaged_checkpoint_and_a_torn_row(
    finished_run, copied, command, damage
):
    newest = max((copied / "checkpoints").iterdir())
    data = newest.read_bytes()
    newest.write_bytes(data[:-9] if damage == "cut" else data[:-1] + bytes([data[-1] ^ 1]))
    if damage == "gone":
        shutil.rmtree(newest.parent)
        assert "has lost its checkpoints" in command("resume", copied).stderr
        (copied / "summary.json").unlink()
    with (copied / "metrics.jsonl").open("a") as file:
        file.write('{"iteration": 8, "tra')
    result = command("resume", copied)
    assert ("is damaged" in result.stderr) == (damage != "gone")
    assert untimed(RunFolder(copied).rows()) == untimed(finished_run.metrics)


def test_an_extended_run_stretches_its_schedule_and_its_recipe_still_repeats_it(copied, tmp_path):
    extended = ladle.resume(copied, {"run.iterations": 7})
    assert extended.final["learner/learning_rate"] == pytest.approx(1e-2 * (1 - 6 / 7), rel=1e-5)
    extended = ladle.resume(copied, {"run.iterations": 11})
    again = ladle.run(copied / "recipe.toml", out=tmp_path / "again")
    assert untimed(again.metrics) == untimed(extended.metrics)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"learner.clip": 0.1}, "learner.clip: was 0.2, and cannot change"),
        ({"run.seed": 1}, "run.seed: was 0"),
        ({"run.iterations": 5}, "5 is not beyond iteration 6"),
    ],
)
def test_resuming_refuses_a_changed_recipe_and_touches_nothing(copied, overrides, message):
    before = {path: path.read_bytes() for path in copied.glob("*.*") if path.name != ".lock"}
    with pytest.raises(ladle.InputError, match=message):
        ladle.resume(copied, overrides)
    assert all(path.read_bytes() == data for path, data in before.items())


@pytest.mark.slow
def test_debugging_a_resumed_run_leaves_its_recipe_alone(copied):
    before = (copied / "recipe.toml").read_text()
    ladle.resume(copied, {"run.debug_nans": True})
    assert (copied / "recipe.toml").read_text() == before


@pytest.mark.slow
def test_level_files_are_read_anew_for_each_run_and_the_agent_outlives_them(
    small_maze, write, tmp_path, command
):
    listed = {"name": "files", "path": tmp_path / "level.txt"}
    settings = {"sampler": {"name": "fixed", "levels": listed}, "eval.suites.default": listed}
    for walls, text in enumerate([">.G", ">#G"]):
        write(text, "level.txt")
        result = ladle.run(small_maze, settings, out=tmp_path / str(walls))
        assert result.final["levels/walls"] == walls
    listed["path"].unlink()
    assert ladle.load_agent(result.folder).env.width == 5
    assert (
        command("eval", result.folder, "--suite", "Perfect")
        .stdout.splitlines()[1]
        .startswith("perfect")
    )


def test_a_folder_that_holds_a_run_or_is_in_use_is_refused(small_maze, copied):
    with pytest.raises(ladle.InputError, match="already holds a run"):
        ladle.run(small_maze, out=copied)
    with RunFolder(copied).claimed(), pytest.raises(ladle.InputError, match="another process"):
        ladle.resume(copied)


SPOILT = """
env = "steady"
reward = { name = "spoiling", after = 5 }
rollout = { num_envs = 2, num_steps = 4 }
run = { iterations = 9, checkpoint_every = 2, log_every = 4 }
"""


@pytest.mark.parametrize("debug", [False, True])
def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(
    toy_recipe, command, tmp_path, debug
):
    out, flag = tmp_path / "run", f"run.debug_nans={json.dumps(debug)}"
    result = command("run", toy_recipe(SPOILT), "--out", out, "--set", flag)
    assert result.exit_code == 1
    assert "Iteration 6 gave non-finite values" in result.stderr
    assert "learner/value_loss" in result.stderr
    assert ("arose in reward" in result.stderr and "toys.py" in result.stderr) == debug
    assert json.loads((out / "summary.json").read_text())["status"] == "failed"
    assert max((out / "checkpoints").iterdir()).name == "0000000004.safetensors"
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(ladle.load_agent(out).variables))


@pytest.mark.slow
def test_without_jit_a_run_gives_the_same_numbers(toy_recipe, tmp_path):
    recipe = toy_recipe(
        'env = "countdown"\nrollout = { num_envs = 2, num_steps = 4 }\nrun.iterations = 2\n'
        "learner.num_epochs = 1\neval = { episodes = 1, suites.default.count = 2 }"
    )
    eager = ladle.run(recipe, {"run.jit": False}, out=tmp_path / "eager")
    compiled = ladle.run(recipe, out=tmp_path / "compiled")
    assert untimed(eager.metrics)[0] == pytest.approx(untimed(compiled.metrics)[0], abs=1e-4)


def test_counts_stay_right_past_two_to_the_31_steps(copied):
    last = checkpoints.newest(copied / "checkpoints")
    iteration = 2**31 // 192
    arrays = {**last.arrays, "iteration": np.int32(iteration)}
    counts = {"iteration": iteration, "env_steps": 192 * iteration, "trained_steps": 2**31 - 1}
    notes = last.notes | {"logbook": last.notes["logbook"] | counts}
    checkpoints.save(copied / "checkpoints", iteration, arrays, notes, keep=1)
    final = ladle.resume(copied, {"run.iterations": iteration + 2}).final
    assert final["env_steps"] == 192 * (iteration + 2) > 2**31
    assert final["trained_steps"] == 2**31 - 1 + 2 * 192


def test_a_full_disk_is_explained_and_costs_no_checkpoint(copied, command):
    """A limit on the size of files fails the write of the next checkpoint part way."""
    before, limits = saved_arrays(copied), resource.getrlimit(resource.RLIMIT_FSIZE)
    size = max((copied / "checkpoints").iterdir()).stat().st_size
    save = checkpoints.save

    def cramped(*arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size // 2, limits[1]))
        try:
            return save(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with mock.patch.object(checkpoints, "save", cramped):
        result = command("resume", copied, "--set", "run.iterations=9")
    assert result.exit_code == 1
    assert "could not be written" in result.stderr
    assert "The checkpoint of iteration 6 is kept. Make room" in result.stderr
    assert (saved_arrays(copied), len(list((copied / "checkpoints").iterdir()))) == (before, 2)
    assert [row["iteration"] for row in ladle.resume(copied).metrics] == [2, 3, 4, 6, 8, 9]
