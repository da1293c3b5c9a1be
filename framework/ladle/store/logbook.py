"""The host's side of a run's state: counts, times and metrics that await their row."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import attrs
import numpy as np

from ladle.core.metrics import PADDING_PLAYED, PADDING_TRAINED, UPDATES, Tally
from ladle.store.folder import Row


def first_fault(tallies: Tally) -> tuple[int, list[str]] | None:
    """The first of some iterations with metrics that are not finite, and their names."""
    finite = np.isfinite(np.asarray(tallies.sums)[:, 0])
    for index in np.flatnonzero(~finite.all(axis=1)).tolist():
        return index, [n for n, ok in zip(tallies.names, finite[index], strict=True) if not ok]
    return None


@attrs.define
class Logbook:
    """Checkpoints hold this, so that a resumed run logs what an unbroken one would.

    `pending` has a total and a count for each metric since the last row. `last_row` is that
    row's steps and training time. A checkpoint precedes its iteration's evaluation and row, which
    `is_evaluation_due` and `is_row_due` then mark. `code_history` has the result of
    `identify_code` from each iteration at which it changed.
    """

    iteration: int = 0
    updates: int = 0
    env_steps: int = 0
    trained_steps: int = 0
    seconds: dict[str, float] = attrs.Factory(
        lambda: dict.fromkeys(("compile", "eval", "train"), 0)
    )
    pending: dict[str, tuple[float, float]] = attrs.Factory(dict)
    last_row: tuple[int, float] = (0, 0.0)
    final: Row = attrs.Factory(dict)
    is_evaluation_due: bool = False
    is_row_due: bool = False
    code_history: list[tuple[int, dict[str, str]]] = attrs.Factory(list)
    start_checksum: str = ""

    @property
    def latest_code(self) -> dict[str, str]:
        return self.code_history[-1][1] if self.code_history else {}

    def record_code(self, code: dict[str, str]) -> None:
        if set(code.values()) != set(self.latest_code.values()):
            self.code_history.append((self.iteration, code))

    def describe_code(self) -> dict[str, str]:
        """What runs must share to be seeds of one experiment, apart from their settings."""
        digests = {"start": self.start_checksum[:16]} if self.start_checksum else {}
        for iteration, code in self.code_history:
            if iteration < self.iteration or iteration == self.code_history[0][0]:
                suffix = f" from iteration {iteration}" if iteration else ""
                digests |= {name + suffix: digest + suffix for name, digest in code.items()}
        return digests

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[activity] += time.perf_counter() - start

    def add(self, tallies: Tally, per_iteration: int, per_update: int) -> None:
        """Take in some iterations, given the steps with padding of each and of an update.

        Sums go iteration by iteration, so that the result does not depend on the chunks.
        """
        is_last = np.array(tallies.is_last)
        sums = np.array([self.pending.get(name, (0, 0)) for name in tallies.names], float).T
        for tally in tallies.sums:
            sums = np.where(is_last & (tally[1] > 0), tally, sums + tally)
        self.pending = dict(zip(tallies.names, map(tuple, sums.T.tolist()), strict=True))
        self.iteration += len(tallies.sums)
        self.env_steps += len(tallies.sums) * per_iteration - self._withdraw(PADDING_PLAYED)
        self.updates += round(self.pending[UPDATES][0])
        self.trained_steps += self._withdraw(UPDATES) * per_update - self._withdraw(PADDING_TRAINED)

    def _withdraw(self, metric: str) -> int:
        """Remove a metric from the pending ones, and give its total over all agents."""
        section, _, ending = metric.partition("/")
        names = [
            n for n in self.pending if n.startswith(f"{section}/") and n.endswith(f"/{ending}")
        ]
        return round(sum(self.pending.pop(name)[0] for name in names))

    def close_row(self, extra: Row) -> Row:
        """The row for now. A metric that nothing was counted for is left out."""
        steps, seconds = self.last_row
        rate = (self.env_steps - steps) / (self.seconds["train"] - seconds)
        means = {name: total / count for name, (total, count) in self.pending.items() if count}
        row = {
            "iteration": self.iteration,
            "env_steps": self.env_steps,
            "trained_steps": self.trained_steps,
            "updates": self.updates,
            "seconds": round(sum(self.seconds.values()), 3),
            "steps_per_second": round(rate, 1),
            **rounded(means | extra),
        }
        self.accept_row(row)
        return row

    def accept_row(self, row: Row) -> None:
        """Count `row` as logged. An evaluation in it replaces the whole of the previous one."""
        self.pending, self.last_row = {}, (self.env_steps, self.seconds["train"])
        is_evaluated = drop_evaluation(row) != row
        self.final = (drop_evaluation(self.final) if is_evaluated else self.final) | row
        self.is_evaluation_due = self.is_row_due = False


def drop_evaluation(row: Row) -> Row:
    return {name: value for name, value in row.items() if not name.startswith("eval/")}


def rounded(metrics: Mapping[str, float]) -> Row:
    """The finite values, to the digits that single precision holds."""
    return {name: float(f"{x:.8g}") for name, x in metrics.items() if math.isfinite(x)}
