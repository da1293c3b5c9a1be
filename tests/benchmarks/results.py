"""Runs a recipe on several seeds, and prints its final held-out results and its times."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `ladle run`.")
    parser.add_argument("recipe")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--statistics", nargs="+", default=["return", "solve_rate"])
    options, rest = parser.parse_known_args()

    table = {}
    for seed in range(options.seeds):
        with tempfile.TemporaryDirectory() as out:
            command = ["ladle", "run", options.recipe, "--set", f"run.seed={seed}", "--out", out]
            began = time.perf_counter()
            done = subprocess.run([sys.executable, "-m", *command, *rest], capture_output=True)
            table.setdefault("seconds", []).append(time.perf_counter() - began)
            if done.returncode:
                sys.exit(done.stderr.decode())
            summary = json.loads(Path(out, "summary.json").read_text())
        for agent in ("final", "untrained"):
            for name, value in summary[agent].items():
                section, _, statistic = [*name.split("/", 2), "", ""][:3]
                if section in ("eval", "policy") and statistic in options.statistics:
                    table.setdefault(f"{agent} {name}", []).append(value)
    print(options.recipe, *rest)
    for name, values in table.items():
        every = " ".join(f"{value:.4g}" for value in values)
        middle, mean = statistics.median(values), statistics.mean(values)
        print(f"  {name}: median {middle:.4g} and mean {mean:.4g} of {every}")
