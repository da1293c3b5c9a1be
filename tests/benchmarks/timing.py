"""What the benchmarks share: timing a process from outside, and comparing two."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

BURST_SECONDS = 0.025


@dataclass
class Timeline:
    """The seconds from launch at which each line of a process's log appeared."""

    marks: list[float] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    peak_bytes: int = 0
    seconds: float = 0

    def rate(self, per_mark, skip):
        """Work per second after the first `skip` marks, which hold compilation.

        Quick rows are written in bursts, so the rest of that one is skipped too.
        """
        skip = sum(mark <= self.marks[skip - 1] + BURST_SECONDS for mark in self.marks)
        return (len(self.marks) - skip) * per_mark / (self.marks[-1] - self.marks[skip - 1])


def watch(command, folder, log, environment):
    """Run a command in `folder`, and note when each line is added to the files matching `log`."""
    timeline, done, files = Timeline(), threading.Event(), {}

    def poll():
        while True:
            last = done.wait(0.02)
            for path in Path(folder).glob(log):
                # A run may replace its log while it is still empty.
                if path not in files and path.stat().st_size:
                    files[path] = path.open("rb")
            count = len(timeline.marks) + sum(file.read().count(b"\n") for file in files.values())
            timeline.marks += [time.perf_counter() - began] * (count - len(timeline.marks))
            if last:
                return

    with tempfile.TemporaryFile() as output:
        began = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | environment, stdout=output, stderr=output
        )
        watcher = threading.Thread(target=poll)
        watcher.start()
        _, status, usage = os.wait4(process.pid, 0)
        timeline.seconds = time.perf_counter() - began
        done.set()
        watcher.join()
        if status:
            output.seek(0)
            sys.exit(output.read().decode())
    timeline.lines = [line for path in files for line in path.read_text().splitlines()]
    timeline.peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return timeline


def time_ladle(recipe, settings, cache, keep=None):
    """Time `ladle run`, with its compilation cache under the folder `cache`.

    The run's folder is moved to `keep`, if that is given.
    """
    overrides = [part for pair in settings.items() for part in ("--set", "{}={}".format(*pair))]
    command = [sys.executable, "-m", "ladle", "run", str(recipe), "--out", "run", *overrides]
    with tempfile.TemporaryDirectory() as folder:
        runs = "run/*" if any(key.startswith("sweep.") for key in settings) else "run"
        timeline = watch(command, folder, f"{runs}/metrics.jsonl", {"XDG_CACHE_HOME": str(cache)})
        if keep:
            shutil.move(Path(folder, "run"), keep)
    return timeline


def time_peer(python, driver, arguments, environment=None):
    """Time a driver script, which adds a line to `marks` in its folder as it goes."""
    command = [Path(python).absolute(), Path(__file__).with_name(driver), *map(str, arguments)]
    with tempfile.TemporaryDirectory() as folder:
        return watch(command, folder, "marks", {"WANDB_MODE": "disabled"} | (environment or {}))


def compare_runs(case, ours, theirs, per_mark, skip):
    """Print the steady time for one unit of work, the time to the first mark, and the memory."""
    for what, figure in {
        "seconds each": lambda run: 1 / run.rate(per_mark, skip),
        "seconds to the first mark": lambda run: run.marks[0],
        "peak GB": lambda run: run.peak_bytes / 1e9,
    }.items():
        figures = ([figure(run) for run in side] for side in (ours, theirs))
        compare(f"{case}, {what}", *figures, higher_is_better=False)


def compare(what, ours, theirs, higher_is_better):
    """Print the medians, the ranges, and how many times better ladle is."""

    def spread(values):
        return f"{statistics.median(values):.4g} ({min(values):.4g} to {max(values):.4g})"

    ratio = statistics.median(ours) / statistics.median(theirs)
    ratio = ratio if higher_is_better else 1 / ratio
    print(f"{what}: ladle {spread(ours)}, peer {spread(theirs)}, {ratio:.2f}×", flush=True)
