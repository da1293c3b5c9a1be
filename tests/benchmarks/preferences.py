"""Times preference learning beside imitation's documented Pendulum example, in alternation."""

import argparse
import json
import tempfile
from pathlib import Path

from timing import compare, time_ladle, time_peer

RECIPE = Path(__file__).with_name("imitation_pendulum.toml").absolute()

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has imitation")
    parser.add_argument("script", type=Path, help="the example of its preference comparisons page")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    theirs, cold, warm = [], [], []
    for _ in range(options.rounds):
        theirs.append(time_peer(options.python, "drive_imitation.py", [options.script.absolute()]))
        with tempfile.TemporaryDirectory() as cache:
            cold.append(time_ladle(RECIPE, {}, cache))
            warm.append(time_ladle(RECIPE, {}, cache))

    peer_rates = [int(run.lines[1]) / (run.marks[1] - run.marks[0]) for run in theirs]
    rows = [list(map(json.loads, run.lines)) for run in cold]
    steps = rows[0][-1]["env_steps"]
    rates = [len(run) / sum(1 / row["steps_per_second"] for row in run) for run in rows]
    print(f"steps: ladle {steps}, peer {theirs[0].lines[1]}")
    compare("steps a second while training", rates, peer_rates, higher_is_better=True)
    for name, runs in (("cold", cold), ("warm", warm)):
        ends = ([run.marks[-1] for run in side] for side in (runs, theirs))
        compare(
            f"seconds from launch to the end of training, {name}", *ends, higher_is_better=False
        )
