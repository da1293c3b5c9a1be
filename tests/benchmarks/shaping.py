"""Times `shaping/coin_loqa` beside the LOQA authors' code, in alternation."""

import argparse
import tempfile
from pathlib import Path

from timing import compare_runs, time_ladle, time_peer

PERIOD, ITERATIONS = 10, 40
# One iteration more than is timed, as the last row waits for an evaluation.
SHARED = {"run.iterations": ITERATIONS + 1, "run.log_every": PERIOD, "eval.episodes": 1}
CASES = {"8 opponents a batch": {}, "one for each episode": {"opponents.per_batch": 512}}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has what their code imports")
    parser.add_argument("folder", type=Path, help="their repository")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    theirs, ours = [], {case: [] for case in CASES}
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(options.rounds):
            arguments = [options.folder.absolute(), PERIOD, ITERATIONS]
            theirs.append(time_peer(options.python, "drive_loqa.py", arguments))
            for case, settings in CASES.items():
                ours[case].append(time_ladle("shaping/coin_loqa", SHARED | settings, cache))
                ours[case][-1].marks.pop()
    for case, runs in ours.items():
        compare_runs(case, runs, theirs, PERIOD, 1)
