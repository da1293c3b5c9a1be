"""A copy of the runs' states, to save if a callback to the host fails in a later chunk.

A chunk consumes the state that it is given, and a failed callback spoils the one that it returns.
"""

import copy
import time
from collections.abc import Sequence

import attrs
import jax

from ladle.graph.state import State
from ladle.host.trainer import Trainer
from ladle.store.logbook import Logbook

# The share of the training time that copying may take. A small state is copied for every chunk.
MAX_TIME_SHARE = 0.02


@attrs.define
class RecoveryPoint:
    copies: list[tuple[Trainer, State, Logbook]] = attrs.Factory(list)
    next_time: float = 0.0

    def update(self, trainers: Sequence[Trainer]) -> None:
        if (start_time := time.perf_counter()) < self.next_time:
            return
        self.copies.clear()
        for trainer in trainers:
            state = jax.block_until_ready(trainer.blueprint.devices.send(trainer.state))
            self.copies.append((trainer, state, copy.deepcopy(trainer.book)))
        self.next_time = start_time + (time.perf_counter() - start_time) / MAX_TIME_SHARE

    def save(self) -> None:
        """Return each run to its copy and checkpoint that, unless it has a newer checkpoint."""
        for trainer, state, book in self.copies:
            if not trainer.fault and book.iteration > trainer.saved_at:
                trainer.state, trainer.book = state, book
                with trainer.guarded():
                    trainer.save()
