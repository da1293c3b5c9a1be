import json
import signal
import socket
import subprocess
import sys
import time

import pytest

import ladle
from helpers import untimed
from ladle.store.folder import RunFolder

RECIPE = """
env = "countdown"
sampler = { name = "plr", capacity = 16 }
policy.head_sizes = [4]
learner = { num_epochs = 1, num_minibatches = 2, optimizer = "sgd", learning_rate = 0.01 }
rollout = { num_envs = 8, num_steps = 8 }
run = { iterations = 1e6, log_every = 1, eval_every = 2, checkpoint_every = 1000, devices = 1 }
eval = { episodes = 2, suites.default.count = 3 }
"""

SLOW_PLUGIN = """
import time

import jax
import ladle


@ladle.component
class SlowSink:
    def check(self):
        time.sleep(35 if jax.process_index() == 0 else 0)
        return ()

    def open(self, folder, recipe, group):
        return self

    def log(self, row):
        pass

    def close(self, summary):
        time.sleep(8)


@ladle.hookimpl
def ladle_components():
    yield ladle.Entry("sink", "slow", SlowSink)
"""

SHORT_SHUTDOWN = """
import functools

import jax
from ladle.cli.commands import main

initialize = functools.partial(jax.distributed.initialize, shutdown_timeout_seconds=3)
jax.distributed.initialize = initialize
main()
"""


@pytest.fixture
def launch():
    """Start two processes that meet at a free port on loopback."""
    processes = []

    def launch(*words, program=("-m", "ladle")):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        for index in range(2):
            hosts = f'--set=hosts={{count=2, index={index}, coordinator="{address}", patience=120}}'
            command = [sys.executable, *program, *words, hosts]
            processes.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        return processes[-2:]

    yield launch
    for process in processes:
        process.kill()


@pytest.mark.slow
def test_two_processes_train_one_run_which_resumes_on_one_device(toy_recipe, tmp_path, launch):
    recipe, out = toy_recipe(RECIPE), RunFolder(tmp_path / "shared")
    first, second = launch("run", recipe, "--out", out.path)
    while len(list(out.rows())) < 6 and first.poll() is None:
        time.sleep(0.01)
    second.terminate()
    assert [first.wait(60), second.wait(60)] == [128 + signal.SIGTERM] * 2, first.stderr.read()
    stopped = json.loads(out.summary.read_text())
    assert (stopped["saved_at"], len(stopped["devices"])) == (stopped["iterations"], 2)

    length = stopped["iterations"] + 2
    both = launch("resume", out.path, f"--set=run.iterations={length}")
    assert [process.wait(120) for process in both] == [0, 0], both[0].stderr.read()
    assert out.report.exists()
    resumed = ladle.resume(out.path, {"run.iterations": length + 2})
    assert len(resumed.summary["devices"]) == 1

    alone = ladle.run(out.recipe, out=tmp_path / "alone")
    for ours, theirs in zip(untimed(resumed.metrics), untimed(alone.metrics), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-5)


@pytest.mark.slow
def test_hosts_wait_for_a_slow_start_and_a_slow_report(toy_recipe, write, tmp_path, launch):
    """Each delay exceeds one of JAX's timeouts: 30 s for Gloo, and here 3 s for the shutdown."""
    recipe, slow_plugin = toy_recipe(RECIPE), write(SLOW_PLUGIN, "slow.py")
    plugins = json.dumps([*map(str, ladle.load_recipe(recipe).plugins), str(slow_plugin)])
    settings = [f"--set=plugins={plugins}", "--set=run.iterations=2", "--set=sinks.slow={}"]
    script = write(SHORT_SHUTDOWN, "main.py")
    both = launch("run", recipe, "--out", tmp_path / "run", *settings, program=[script])
    assert [process.wait(240) for process in both] == [0, 0], both[1].stderr.read()


def test_a_refusal_on_the_first_host_ends_the_second(toy_recipe, finished_run, launch):
    first, second = launch("run", toy_recipe(RECIPE), "--out", finished_run.folder)
    assert [first.wait(60), second.wait(60)] == [2, 1]
    assert "Another host has failed" in second.stderr.read()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"hosts.count": 2}, "hosts.coordinator: must be the first host's address"),
        ({"hosts.index": 1}, "hosts.index: 1 must be below hosts.count"),
        ({"hosts": {"count": 2, "coordinator": "a:1"}, "sweep.run.seed": [0]}, "with --shard"),
    ],
)
def test_bad_hosts_are_refused(overrides, message):
    with pytest.raises(ladle.InputError, match=message):
        ladle.load_recipe("maze/plr", overrides)
