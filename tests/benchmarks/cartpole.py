"""Times PPO on CartPole beside rejax, for one seed and for eight, in alternation.

ladle's time is that of `ladle run`, from the first row of any run to the last row of all. It so
includes logs and checkpoints, and the evaluations, reports and starts of runs in between.
"""

import argparse
import tempfile
from pathlib import Path

from timing import compare, time_ladle, time_peer

RECIPE = Path(__file__).with_name("rejax_cartpole.toml")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that can import rejax")
    parser.add_argument("--lanes", type=int, nargs="+", default=[4, 64])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--steps", type=int, default=2**20, help="of each seed")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    for lanes in options.lanes:
        for seeds in options.seeds:
            settings = {"rollout.num_envs": lanes, "run.steps": options.steps}
            settings |= {"run.eval_every": 2**30}
            settings |= {"sweep.run.seed": list(range(seeds))} if seeds > 1 else {}
            ours, theirs = [], []
            for _ in range(options.rounds):
                arguments = [lanes, options.steps, seeds]
                theirs.append(time_peer(options.python, "drive_rejax.py", arguments))
                with tempfile.TemporaryDirectory() as cache:
                    ours.append(time_ladle(RECIPE, settings, cache))
            total, case = seeds * options.steps, f"{lanes} lanes, {seeds} seeds"
            per_row = total / len(ours[0].marks)
            compare(
                f"{case}, steps a second",
                [run.rate(per_row, skip=1) for run in ours],
                [total / (run.marks[-1] - run.marks[0]) for run in theirs],
                higher_is_better=True,
            )
            seconds = ([run.seconds for run in side] for side in (ours, theirs))
            compare(f"{case}, seconds from launch to exit", *seconds, higher_is_better=False)
