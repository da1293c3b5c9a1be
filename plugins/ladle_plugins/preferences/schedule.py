"""The iterations at which training starts and rounds of queries are held."""

import bisect
from collections.abc import Sequence

import attrs
import jax
import jax.numpy as jnp
import numpy as np


@attrs.frozen
class Schedule:
    """In the sorted `round_counts`, (i, n) says that the first n rounds are due after iteration i.

    The first pair ends the random phase. The counts are totals, so a run that has already held
    those rounds asks nothing, and one that is behind catches up.
    """

    round_counts: tuple[tuple[int, int], ...]

    @property
    def random_iterations(self) -> int:
        return self.round_counts[0][0]

    @property
    def first_round_iteration(self) -> int:
        return next(iteration for iteration, count in self.round_counts if count)

    def count_due_rounds(self, iteration: jax.Array) -> jax.Array:
        """The round count for `iteration`, or 0 if `round_counts` has none for it."""
        iterations, counts = np.array(self.round_counts).T
        return jnp.where(iteration == iterations, counts.astype(np.int32), 0).max()


def fit_schedule(
    random_iterations: int,
    round_iterations: range,
    min_iteration: int,
    lengths: Sequence[tuple[int, int]],
) -> Schedule:
    """The configured schedule, scaled down while the run ends at or before its last round.

    Scaling maps the end of the last round's period to the end of the run, so that the agent trains
    on the last labels. Nothing is moved before `min_iteration`. In `lengths`, (i, n) says that up
    to iteration i the run's length is n.
    """
    round_counts: dict[int, int] = {}
    phase_start = 1
    for phase_end, length in lengths:
        events = [random_iterations, *round_iterations]
        if length <= round_iterations[-1]:
            events = [
                max(event * length // round_iterations.stop, min_iteration) for event in events
            ]
        for iteration in {max(event, phase_start) for event in events if event <= phase_end}:
            round_counts[iteration] = bisect.bisect_right(events, iteration) - 1
        phase_start = phase_end + 1
    return Schedule(tuple(sorted(round_counts.items())))
