"""Trains SFL on the quickstart's mazes, and plays its kept levels and fresh ones anew."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

SAMPLER = '{ name = "sfl", survey_levels = 512, copies = 8, capacity = 64, train_iterations = 60 }'


def ladle(*words):
    command = [sys.executable, "-m", "ladle", *map(str, words)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run, kept = Path(scratch, "run"), Path(scratch, "kept")
        # The run ends with its second survey, so the agent is the one that was surveyed.
        settings = {
            "sampler": SAMPLER,
            "scorer": "learnability",
            "rollout.num_envs": 64,
            "run.iterations": 64 + 60 + 64,
        }
        ladle(
            "run", "maze/quickstart", "--out", run, *(f"--set={k}={v}" for k, v in settings.items())
        )
        ladle("export-levels", run, kept)
        for name, options in {
            "kept": ["--levels", kept],
            "fresh": ["--suite", "sampled", "--count", 512],
        }.items():
            levels = json.loads(ladle("eval", run, "--json", "--episodes", 64, *options))["levels"]
            distance = np.abs([level["solve_rate"] - 0.5 for level in levels.values()])
            error = distance.std(ddof=1) / np.sqrt(len(distance))
            print(
                f"{name}: {len(distance)} levels, |p − 0.5| = {distance.mean():.3f} ± {error:.3f}"
            )
