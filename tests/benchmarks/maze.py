"""Times the maze recipes beside JaxUED's examples/maze_plr.py, in alternation."""

import argparse
import tempfile
from pathlib import Path

from timing import compare, time_ladle, time_peer

FLAGS = {
    "plr": ["--exploratory_grad_updates"],
    "robust_plr": [],
    "accel": ["--use_accel"],
}
PERIOD, WARM_UP = 20, 2

# Both sides start to replay after 3 iterations, not 63, so that the timed ones are typical.
MINIMUM_FILL = 0.02


def peer(options, recipe, iterations, period):
    """The peer evaluates whenever it logs, so that is cut to one episode."""
    arguments = [
        *(options.script.absolute(), *FLAGS[recipe], "--num_updates", iterations),
        *("--eval_freq", period, "--eval_num_attempts", 1, "--eval_levels", "Labyrinth"),
        *("--checkpoint_save_interval", 0, "--minimum_fill_ratio", MINIMUM_FILL),
    ]
    return time_peer(options.python, "drive_jaxued.py", arguments)


def ours(recipe, iterations, period, cache):
    """One more iteration is run and left out, as the last includes the final evaluation."""
    settings = {
        "run.iterations": iterations + 1,
        "run.log_every": period,
        "sampler.minimum_fill": MINIMUM_FILL,
    }
    timeline = time_ladle(f"maze/{recipe}", settings, cache)
    timeline.marks.pop()
    return timeline


def launch(options):
    theirs, cold, warm = [], [], []
    for _ in range(options.rounds):
        theirs.append(peer(options, "plr", 1, 1).marks[0])
        with tempfile.TemporaryDirectory() as cache:
            cold.append(ours("plr", 1, 1, cache).marks[0])
            warm.append(ours("plr", 1, 1, cache).marks[0])
    compare("seconds to the first iteration, cold", cold, theirs, higher_is_better=False)
    compare("seconds to the first iteration, warm", warm, theirs, higher_is_better=False)


def steady(options, recipe):
    iterations, mine, theirs = WARM_UP * PERIOD + options.iterations, [], []
    for _ in range(options.rounds):
        theirs.append(peer(options, recipe, iterations, PERIOD))
        with tempfile.TemporaryDirectory() as cache:
            mine.append(ours(recipe, iterations, PERIOD, cache))
    rates = ([run.rate(PERIOD, WARM_UP) for run in runs] for runs in (mine, theirs))
    compare(f"{recipe}, iterations a second", *rates, higher_is_better=True)
    peaks = ([run.peak_bytes / 1e9 for run in runs] for runs in (mine, theirs))
    compare(f"{recipe}, peak GB", *peaks, higher_is_better=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that can run the peer")
    parser.add_argument("script", type=Path, help="the peer's examples/maze_plr.py")
    parser.add_argument(
        "--cases", nargs="+", choices=["launch", *FLAGS], default=["launch", *FLAGS]
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--iterations", type=int, default=40, help="timed; a multiple of 20")
    options = parser.parse_args()
    for case in options.cases:
        launch(options) if case == "launch" else steady(options, case)
