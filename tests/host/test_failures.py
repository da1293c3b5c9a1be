"""Whatever ends a run, its completed iterations are checkpointed."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import ladle
from helpers import untimed
from ladle.evaluation.examiner import Examiner
from ladle.host.signals import held_signals
from ladle.store.folder import RunFolder

NAN_SUITE = {"eval.suites.nan": {"name": "files", "path": "nan_levels"}}


def read_summary(directory):
    return json.loads(Path(directory, "summary.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGPIPE], ids=lambda number: number.name)
def test_hangup_and_closed_pipe_save_the_run(project, number):
    periods = [f"--set=run.{name}=1e9" for name in ("iterations", "checkpoint_every", "eval_every")]
    arguments = ["run", "tiny.toml", "--out=a", "--set=run.log_every=100", *periods]
    with subprocess.Popen(
        [sys.executable, "-m", "ladle", *arguments],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        try:
            while b"steps/s" not in process.stderr.readline():
                assert process.poll() is None
            if number == signal.SIGPIPE:
                process.stderr.close()
            else:
                # A shell forwards the terminal's hangup, so it arrives twice.
                process.send_signal(number)
                time.sleep(0.001)
                process.send_signal(number)
            assert process.wait(60) == 128 + number
        finally:
            process.kill()
    summary = read_summary("a")
    assert summary["status"] == "interrupted"
    assert summary["saved_at"] == summary["iterations"] > 0


def test_ignored_hangup_stays_ignored():
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with held_signals() as signals:
            os.kill(os.getpid(), signal.SIGHUP)
    finally:
        signal.signal(signal.SIGHUP, previous)
    assert signals == []


def test_failing_evaluation_saves_the_run_and_is_repeated_on_resume(project):
    overrides = {"run.eval_every": 3, "run.checkpoint_every": 100}
    expected = ladle.run("tiny.toml", overrides, out="unbroken")
    with pytest.raises(ladle.RunError, match="non-finite"):
        ladle.run("tiny.toml", overrides | NAN_SUITE, out="a")
    summary = read_summary("a")
    assert (summary["status"], summary["iterations"], summary["saved_at"]) == ("failed", 3, 3)
    resumed = ladle.resume("a", {"eval.suites.nan": "none"})
    assert untimed(resumed.metrics) == untimed(expected.metrics)


def test_due_checkpoint_precedes_the_evaluation(project, monkeypatch):
    checkpoint_names, evaluate = {}, Examiner.results

    def record_checkpoints(self, variables, iteration):
        checkpoint_names[iteration] = [path.stem for path in Path("a").glob("checkpoints/*")]
        return evaluate(self, variables, iteration)

    monkeypatch.setattr(Examiner, "results", record_checkpoints)
    ladle.run("tiny.toml", out="a")
    assert checkpoint_names[2] == ["0000000002"]


@pytest.mark.parametrize(
    ("reward", "error"),
    [("scaled", ValueError), ("remote", ladle.RunError)],
    ids=["review", "callback"],
)
def test_exception_in_user_code_saves_the_run(project, monkeypatch, reward, error):
    monkeypatch.setattr("ladle.host.loop.MAX_CHUNK", 1)
    monkeypatch.setattr("ladle.host.recovery.MAX_TIME_SHARE", float("inf"))
    overrides = {"reward": reward, "run.checkpoint_every": 100}
    expected = ladle.run("tiny.toml", overrides, out="unbroken")
    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setenv("FAILING_ITERATION", "3")
        ladle.run("tiny.toml", overrides, out="a")
    assert read_summary("a")["saved_at"] == 3
    assert untimed(ladle.resume("a").metrics) == untimed(expected.metrics)


def test_sweep_resumes_without_a_deleted_run(project, command):
    result = ladle.run("tiny.toml", {"sweep.run.seed": [0, 1]}, out="sweep")
    first, second = result.runs
    shutil.rmtree(f"sweep/{second}")
    outcome = command("resume", "sweep", "--set", "run.iterations=5")
    assert outcome.exit_code == 0
    assert f"{second} has been deleted" in outcome.stderr
    assert "eval/default/return" in outcome.stdout
    assert list(RunFolder(f"sweep/{first}").rows())[-1]["iteration"] == 5
