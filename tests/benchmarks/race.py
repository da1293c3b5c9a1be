"""Follows the solve rate on the published eight mazes against the time since launch.

maze/fast runs with a cold cache, and JaxUED's PLR at its defaults with 60 walls. For each run it
prints the curve, and when the rate first reached each target.
"""

import argparse
import json
import tempfile
from pathlib import Path

from timing import time_ladle, time_peer

PEER_SECONDS, PEER_PERIOD, EPISODES, MAX_POINTS = 1200, 50, 10, 40
SOLVE_RATE = "eval/published/solve_rate"
OURS = {
    "run.eval_every": 20,
    "eval.episodes": EPISODES,
    "eval.suites.published": "published_mazes",
    **{f"eval.suites.{name}": "none" for name in ("default", "longest", "rooms")},
}


def peer_curve(python, script):
    arguments = [script.absolute(), "--n_walls", 60, "--eval_freq", PEER_PERIOD]
    arguments += ["--eval_num_attempts", EPISODES, "--checkpoint_save_interval", 0]
    run = time_peer(python, "drive_jaxued.py", arguments, {"STOP_SECONDS": str(PEER_SECONDS)})
    points = zip(run.marks, map(float, run.lines), strict=True)
    return [(seconds, rate) for seconds, rate in points if seconds <= PEER_SECONDS]


def our_curve(seed, keep):
    with tempfile.TemporaryDirectory() as cache:
        run = time_ladle("maze/fast", OURS | {"run.seed": seed}, cache, keep)
    points = zip(run.marks, map(json.loads, run.lines), strict=True)
    return [(seconds, row[SOLVE_RATE]) for seconds, row in points if SOLVE_RATE in row]


def show(name, curve, targets):
    shown = curve[::-1][:: 1 + len(curve) // MAX_POINTS][::-1]
    print(name, *(f"{seconds:.0f}s:{rate:.2f}" for seconds, rate in shown))
    print(f"  best {max(rate for _, rate in curve):.3f}, last {curve[-1][1]:.3f}")
    for target in targets:
        first = next((f"{seconds:.1f} s" for seconds, rate in curve if rate >= target), "never")
        print(f"  reaches {target:.3f}: {first}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", nargs=2, type=Path, metavar=("PYTHON", "maze_plr.py"))
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--targets", type=float, nargs="+", default=[0.1])
    parser.add_argument("--out", type=Path, help="a folder in which to keep ladle's runs")
    options = parser.parse_args()
    if options.peer:
        curve = peer_curve(*options.peer)
        show("JaxUED", curve, options.targets)
        options.targets.append(max(rate for _, rate in curve))
    for seed in options.seeds:
        curve = our_curve(seed, options.out and options.out / f"seed{seed}")
        show(f"maze/fast, seed {seed}", curve, options.targets)
