"""Examines the finished maze runs of a sweep, or single runs, and prints a table of its groups.

Each figure is the mean over seeds, with half the width of Student's 95% interval.
"""

import argparse
import contextlib
import statistics
from pathlib import Path

from scipy import stats

from ladle import machine
from ladle.cli.examination import Choices, examine
from ladle.compilation_cache import use_compilation_cache
from ladle.report.groups import grouped
from ladle.store.folder import RunFolder

UNSET = dict.fromkeys(("levels", "suite", "episodes", "count", "worst", "baseline", "video"))
EXAMS = {
    "published eight": {"suite": "published_mazes", "episodes": 100},
    "worst 1%": {"worst": 1, "suite": '{name="solvable_mazes", num_walls=60, seed=7}'},
}


def solve_rate(run, options):
    first, *_ = examine(run, Choices(**UNSET | options, greedy=False)).values()
    return first["solve_rate"]


def interval(values):
    margin = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    each = ", ".join(f"{value:.2f}" for value in values)
    return f"{statistics.mean(values):.2f} ± {margin:.2f} ({each})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    machine.claim_cores()
    stack = contextlib.ExitStack()
    stack.enter_context(use_compilation_cache())
    print("| Group |", " | ".join(EXAMS), "| trained share | minutes a run |")
    for group in grouped([RunFolder(folder) for folder in parser.parse_args().folders]):
        summaries = [group.summaries[run] for run in group.finished]
        cells = [interval([solve_rate(run, x) for run in group.finished]) for x in EXAMS.values()]
        share = statistics.mean(x["trained_steps"] / x["env_steps"] for x in summaries)
        minutes = statistics.mean(x["train_seconds"] / 60 for x in summaries)
        print(f"| {group.label} |", *(f"{x} |" for x in cells), f"{share:.2f} | {minutes:.1f} |")
