import csv
import json
import signal
import subprocess
import sys
import time

import pytest

import ladle
from helpers import saved_arrays, untimed
from ladle import machine
from ladle.host import engine, loop, scheduling
from ladle.store.folder import RunFolder

SPOILABLE = """
env = "countdown"
reward = { name = "spoiling", after = 1e6 }
policy.head_sizes = []
learner = { num_epochs = 1, num_minibatches = 1, learning_rate = 0.01 }
rollout = { num_envs = 4, num_steps = 8 }
run = { iterations = 6, log_every = 2, checkpoint_every = 2 }
eval = { episodes = 2, suites.default.count = 3 }

[sweep]
"run.seed" = [0, 1]
"""
RATES = {"sweep.learner.learning_rate": [0.01, 0.1]}


@pytest.fixture
def sweep(toy_recipe):
    return toy_recipe(SPOILABLE)


@pytest.fixture
def batches(monkeypatch):
    """The size of each batch that was trained."""
    sizes, start = [], loop.start
    monkeypatch.setattr(loop, "start", lambda own: sizes.append(len(own)) or start(own))
    return sizes


@pytest.mark.parametrize("width", [1, 2])
def test_a_run_in_a_sweep_matches_the_same_run_alone(sweep, tmp_path, batches, width):
    rates = {"sweep.learner.learning_rate": [0.01, 0.03, 0.1, 0.3], "sweep.run.seed": [3]}
    result = ladle.run(sweep, rates | {"run.vmap": width}, out=tmp_path / "sweep")
    assert batches == [width] * (4 // width)
    assert len({run.final["learner/parameter_norm"] for run in result.runs.values()}) == 4
    inside = list(result.runs.values())[-1]
    assert inside.settings == {"learner.learning_rate": "0.3", "run.seed": "3"}
    alone = ladle.run(sweep, {"learner.learning_rate": 0.3, "run.seed": 3}, out=tmp_path / "alone")
    for ours, theirs in zip(untimed(inside.metrics), untimed(alone.metrics), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-4 * (width - 1), abs=1e-6 * (width - 1))


def test_seeds_and_floats_share_one_compilation(sweep, tmp_path, monkeypatch):
    programs, compile = set(), engine._compile
    monkeypatch.setattr(engine, "_compile", lambda x: programs.add(x.as_text()) or compile(x))
    assert len(ladle.run(sweep, RATES, out=tmp_path / "sweep").runs) == 4
    assert len(programs) == 1


@pytest.mark.parametrize("width", [1, 2])
def test_a_diverged_run_leaves_the_others_whole(sweep, tmp_path, command, width):
    out, both = tmp_path / "sweep", "sweep.reward.after=[3, 1e6, 4, 2e6]"
    words = ["--set", both, "--set", "run.seed=0", "--set", f"run.vmap={width}"]
    result = command("run", sweep, *words, "--out", out)
    assert result.exit_code == 1
    assert "2 of 4 runs did not finish" in result.stderr
    assert "after=3: Iteration 4 gave non-finite values" in result.stderr
    spoilt, sound = (RunFolder(next(out.glob(f"{n}-*"))) for n in (0, 1))
    assert [run.read_summary()["status"] for run in (spoilt, sound)] == ["failed", "finished"]
    alone = ladle.run(sound.recipe, out=tmp_path / "alone")
    assert untimed(sound.rows())[-1] == pytest.approx(untimed(alone.metrics)[-1], 1e-4, 1e-6)
    assert "Left out of the table: 0-after=3 (failed)" in (out / "report.html").read_text()


def test_runs_that_do_not_fit_together_go_in_batches(sweep, tmp_path, batches, monkeypatch):
    monkeypatch.setattr(scheduling, "TINY_BYTES", 0)
    monkeypatch.setattr(engine.Engine, "footprint", int(0.4 * machine.memory_bytes()))
    ladle.run(sweep, RATES | {"run.vmap": 4}, out=tmp_path / "sweep")
    assert batches == [1] * 4


def test_shards_share_a_folder_and_nothing_is_run_twice(sweep, tmp_path, command):
    out = tmp_path / "sweep"
    first = ladle.run(sweep, RATES, out=out, shard="1/3")
    assert [name[0] for name in first.runs] == ["1"]
    with pytest.raises(ladle.InputError, match="has begun this shard"):
        ladle.run(sweep, RATES, out=out, shard="1/3")
    for overrides, shard in [({}, "2/3"), (RATES, None)]:
        with pytest.raises(ladle.InputError, match="already holds a run"):
            ladle.run(sweep, overrides, out=out, shard=shard)
    assert [name[0] for name in ladle.run(sweep, RATES, out=out, shard="3/3").runs] == ["0", "3"]
    assert "Training 1 of 4 runs" in command("resume", out).stderr
    assert command("report", out).exit_code == 0
    rows = csv.DictReader((out / "report.csv").read_text().splitlines())
    found = [(r["learner.learning_rate"], r["runs"]) for r in rows if r["metric"] == "train/return"]
    assert found == [("0.01", "2"), ("0.1", "2")]
    assert "holds a sweep" in command("eval", out).stderr
    assert "is no shard" in command("resume", out, "--shard", "4/3").stderr


def test_a_sweep_is_extended_whole_or_not_at_all(sweep, tmp_path, command):
    result = ladle.run(sweep, out=tmp_path / "sweep")
    with pytest.raises(ladle.InputError, match=r"learner.clip: was 0.2"):
        ladle.resume(result.folder, {"learner.clip": 0.5})
    first, second = (RunFolder(run.folder) for run in result.runs.values())
    with second.claimed(), pytest.raises(ladle.InputError, match="another process"):
        ladle.resume(result.folder, {"run.iterations": 8})
    assert ladle.load_recipe(first.recipe).run.iterations == 6
    ladle.resume(result.folder, {"run.iterations": 8}, shard="0/2")
    assert command("report", result.folder).exit_code == 0
    assert "seed=1 (ends before iteration 8)" in (result.folder / "report.html").read_text()
    longer = ladle.resume(result.folder, {"run.iterations": 9})
    assert [run.metrics[-1]["iteration"] for run in longer.runs.values()] == [9, 9]


def test_a_fault_in_any_run_is_found_before_anything_is_written(sweep, tmp_path):
    with pytest.raises(ladle.InputError, match=r"must divide.*run with learner.num_minibatches=5"):
        ladle.run(sweep, {"sweep.learner.num_minibatches": [1, 5]}, out=tmp_path / "sweep")
    with pytest.raises(ladle.InputError, match="are the same"):
        ladle.run(sweep, {"sweep.learner": ["ppo", "PPO"]}, out=tmp_path / "sweep")
    assert not (tmp_path / "sweep").exists()


def test_a_run_that_proves_too_large_on_compiling_frees_its_folder(sweep, tmp_path, monkeypatch):
    with (
        monkeypatch.context() as large,
        pytest.raises(ladle.InputError, match="an iteration takes"),
    ):
        large.setattr(engine.Engine, "footprint", 2 * machine.memory_bytes())
        ladle.run(sweep, {"sweep": "none"}, out=tmp_path / "run")
    assert ladle.run(sweep, {"sweep": "none"}, out=tmp_path / "run").summary["iterations"] == 6


def test_a_stopped_sweep_resumes_to_the_unbroken_result(sweep, tmp_path):
    out, length = (
        tmp_path / "broken",
        {"run.iterations": 1500, "run.checkpoint_every": 500, "run.vmap": 1},
    )
    unbroken = ladle.run(sweep, length | {"sweep.run.seed": [0, 1, 2]}, out=tmp_path / "unbroken")
    words = [f"--set={key}={value}" for key, value in length.items()]
    words += ["--set=sweep.run.seed=[0,1,2]", "--out", out]
    process = subprocess.Popen([sys.executable, "-m", "ladle", "run", sweep, *words])
    while not list(out.glob("*/checkpoints/*.safetensors")) and process.poll() is None:
        time.sleep(0.005)
    process.terminate()
    assert process.wait() == 128 + signal.SIGTERM
    statuses = {json.loads(file.read_text())["status"] for file in out.glob("*/summary.json")}
    assert "interrupted" in statuses
    for name, run in ladle.resume(out).runs.items():
        assert untimed(run.metrics) == untimed(unbroken.runs[name].metrics)
        assert saved_arrays(run.folder) == saved_arrays(unbroken.runs[name].folder)
