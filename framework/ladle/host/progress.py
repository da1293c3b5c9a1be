"""Progress on standard error: a bar on a terminal, plain lines elsewhere."""

import datetime
import sys
import threading
import time
from contextlib import suppress
from types import TracebackType

from rich import progress
from rich.console import Console
from rich.table import Column

from ladle.store.folder import Row

SECONDS_BETWEEN_LINES, SECONDS_BETWEEN_FRAMES = 5, 0.2


def headline(metrics: Row) -> str:
    """The training return, and each suite's solve rate or else its return."""
    parts = [f"return {metrics['train/return']:.3g}"] if "train/return" in metrics else []
    for name, value in metrics.items():
        match name.split("/"):
            case ["eval", suite, "solve_rate"]:
                parts.append(f"{suite} {value:.0%}")
            case ["eval", suite, "return"] if f"eval/{suite}/solve_rate" not in metrics:
                parts.append(f"{suite} {value:.4g}")
    return ", ".join(parts)


class Progress:
    """Of so many iterations in all. With `num_runs`, it counts a sweep's runs for its headline."""

    def __init__(self, total: int, start: int, quiet: bool, num_runs: int = 0) -> None:
        self.total, self.start, self.done, self.steps = total, start, start, 0
        self.num_runs, self.retired, self.lock = num_runs, 0, threading.Lock()
        self.began, self.shown = time.monotonic(), -float("inf")
        self.plain = not quiet and not sys.stderr.isatty()
        self.bar = progress.Progress(
            progress.BarColumn(bar_width=14),
            progress.TextColumn("{task.description}", markup=False, table_column=Column()),
            console=Console(stderr=True),
            auto_refresh=False,
            redirect_stdout=False,
            disable=quiet or self.plain,
        )
        self.is_closed = False
        self.task = self.bar.add_task("", total=total, completed=start)

    def __enter__(self) -> "Progress":
        if not self.bar.disable:
            self.bar.start()
        return self

    def __exit__(self, *_: type | BaseException | TracebackType | None) -> None:
        if not self.bar.disable:
            with suppress(OSError):
                self.bar.stop()

    def retire(self, count: int) -> None:
        with self.lock:
            self.retired += count
            if self.retired == self.num_runs and self.done > self.start:
                self._show(f"{self.retired}/{self.num_runs} runs")

    def add(self, iterations: int, steps: int, extension: int, latest: Row) -> None:
        """Count a chunk, after which the total is `extension` iterations more than it was."""
        with self.lock:
            self.done += iterations
            self.steps += steps
            self.total += extension
            pause = SECONDS_BETWEEN_LINES if self.plain else SECONDS_BETWEEN_FRAMES
            if self.num_runs and self.steps == steps:
                # A sweep compiles within this bar, which must not count against its rate.
                self.began = self.shown = time.monotonic() - 1e-3
            ended = self.done == self.total and not self.num_runs
            if time.monotonic() - self.shown >= pause or ended:
                runs = f"{self.retired}/{self.num_runs} runs"
                self._show(runs if self.num_runs else headline(latest))

    def _show(self, note: str) -> None:
        self.shown = time.monotonic()
        seconds = self.shown - self.began
        left = round(seconds * (self.total - self.done) / (self.done - self.start))
        speed, time_left = f"{self.steps / seconds:,.0f} steps/s", datetime.timedelta(seconds=left)
        text = "  ".join([f"{self.done}/{self.total}", speed, f"{time_left} left", note])
        try:
            if self.plain:
                print(text.rstrip(), file=sys.stderr, flush=True)
            else:
                self.bar.update(
                    self.task, total=self.total, completed=self.done, description=text, refresh=True
                )
        except OSError as error:
            # A closed pipe stops the run, as it stops any command. Other errors cost only the line.
            self.is_closed = isinstance(error, BrokenPipeError)
