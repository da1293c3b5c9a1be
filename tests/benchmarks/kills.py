"""Kills a recipe of each family at random moments, and compares it with an unbroken run.

Every other kill waits for a checkpoint to be half written. Another run is stopped by SIGHUP, by a
closed pipe and by a failing evaluation, each of which must save every completed iteration.
"""

import argparse
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ITERATIONS = {
    "maze/quickstart": 100,
    "control/cartpole_ppo": 600,
    "preferences/pendulum_sac": 150,
    "language/toy_ppo": 200,
    "shaping/coin_loqa_fast": 300,
}


# The command line, with a progress line for every chunk and an evaluation that can be made to fail.
FAULTY_PROGRAM = """
import signal, sys
from ladle.cli.commands import main
from ladle.evaluation.examiner import Examiner
from ladle.host import progress

signal.signal(signal.SIGHUP, signal.SIG_DFL)
progress.SECONDS_BETWEEN_LINES = 0
if sys.argv.pop(1) == "evaluation":
    Examiner.results = lambda *arguments: 1 / 0
main()
"""
EXIT_STATUSES = {"SIGHUP": 128 + signal.SIGHUP, "pipe": 128 + signal.SIGPIPE, "evaluation": 1}


def launch(*words):
    command = [sys.executable, "-m", "ladle", *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def stop_run(cause, output_directory, *arguments):
    """Start a run and end it by `cause`. Returns the iterations that it completed and saved."""
    command = [sys.executable, "-c", FAULTY_PROGRAM, cause, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    while b"steps/s" not in process.stderr.readline() and process.poll() is None:
        pass
    if cause == "pipe":
        process.stderr.close()
    else:
        if cause == "SIGHUP":
            process.send_signal(signal.SIGHUP)
        process.stderr.read()
    if process.wait() != EXIT_STATUSES[cause]:
        sys.exit(f"{cause} ended {output_directory} with status {process.returncode}.")
    summary = json.loads((output_directory / "summary.json").read_text())
    saved = [int(file.stem) for file in output_directory.glob("checkpoints/[0-9]*")]
    return summary["iterations"], max(saved, default=0)


def rows(folder):
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    times = ("seconds", "per_second")
    return [{k: v for k, v in json.loads(x).items() if not k.endswith(times)} for x in lines]


def saving(folder):
    return any(folder.glob("checkpoints/.*"))


def kill(process, folder, pause, during_save):
    """Once the process has saved anew. Returns whether it left a save unfinished."""
    before = set(folder.glob("checkpoints/[0-9]*"))
    while set(folder.glob("checkpoints/[0-9]*")) <= before and process.poll() is None:
        time.sleep(0.005)
    time.sleep(pause)
    while during_save and not saving(folder) and process.poll() is None:
        pass
    process.kill()
    if process.wait() != -9:
        sys.exit(f"{folder} ended with status {process.returncode} before it was killed.")
    return saving(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=list(ITERATIONS))
    parser.add_argument("--kills", type=int, default=4, help="for each recipe")
    parser.add_argument("--seed", type=int, default=0)
    options, faults = parser.parse_args(), 0
    chance = random.Random(options.seed)

    for recipe in options.recipes:
        length = ITERATIONS.get(recipe, 100)
        periods = {"log_every": 3, "checkpoint_every": length // 20, "eval_every": length // 7}
        words = [f"--set=run.{key}={n}" for key, n in (periods | {"iterations": length}).items()]
        with tempfile.TemporaryDirectory() as scratch:
            whole, broken = Path(scratch, "whole"), Path(scratch, "broken")
            if launch("run", recipe, *words, "--out", whole).wait():
                sys.exit(f"{recipe} failed.")
            seconds = json.loads((whole / "summary.json").read_text())["train_seconds"]
            process, torn, places = launch("run", recipe, *words, "--out", broken), 0, []
            for index in range(options.kills):
                pause = chance.uniform(0, seconds / options.kills / 2)
                torn += kill(process, broken, pause, during_save=index % 2)
                places.append(int(max(broken.glob("checkpoints/[0-9]*")).stem))
                process = launch("resume", broken)
            same = process.wait() == 0 and rows(broken) == rows(whole)
            faults += not same
            print(
                f"{recipe}: {options.kills} kills, {torn} inside a save, resumed from {places}; "
                f"{len(rows(whole))} rows {'identical' if same else 'DIFFER'}",
                flush=True,
            )

            # No periodic checkpoint is due, so each save is one that the stop caused.
            stopped, counts = Path(scratch, "stopped"), {}
            arguments = ["run", recipe, *words, "--set=run.checkpoint_every=1e9", "--out", stopped]
            for cause in EXIT_STATUSES:
                counts[cause] = stop_run(cause, stopped, *arguments)
                arguments = ["resume", stopped]
            same = launch(*arguments).wait() == 0 and rows(stopped) == rows(whole)
            faults += not same or any(completed != saved for completed, saved in counts.values())
            stops = ", ".join(f"{cause} saved {n[1]} of {n[0]}" for cause, n in counts.items())
            print(f"{recipe}: {stops}; rows {'identical' if same else 'DIFFER'}", flush=True)
    sys.exit(faults)
