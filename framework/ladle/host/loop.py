"""The host's loop: a chunk of training for a batch of runs, and then what is due for each."""

import functools
import signal
import time
from collections.abc import Sequence

import jax

from ladle.errors import Interrupted, RunError
from ladle.host import peers
from ladle.host.engine import MAX_CHUNK, Engine
from ladle.host.progress import Progress
from ladle.host.recovery import RecoveryPoint
from ladle.host.trainer import Trainer

# Long enough to hide the cost of a call, and short enough to answer a signal promptly.
CHUNK_SECONDS = 2.0

# A chunk that is shorter than this goes on past rows of metrics, which are written after it.
ROW_DELAY_SECONDS = 0.25


def start(trainers: Sequence[Trainer]) -> Engine:
    """Compile for runs that stand at the same iteration, and give each its state."""
    began, engine = time.perf_counter(), Engine([trainer.blueprint for trainer in trainers])
    with jax.disable_jit(not engine.run.jit):
        states = engine.start([trainer.origin for trainer in trainers])
    for trainer, state in zip(trainers, states, strict=True):
        trainer.state, trainer.origin = state, None
        trainer.book.seconds["compile"] += time.perf_counter() - began
    return engine


def train(
    engine: Engine, trainers: Sequence[Trainer], signals: list[int], progress: Progress
) -> None:
    """Go on until each run has finished, or has a `fault` that says why not."""
    hosts, pace, recovery = trainers[0].blueprint.recipe.hosts, 0.0, RecoveryPoint()
    for trainer in trainers:
        trainer.sinks.signals = signals
    with jax.disable_jit(not engine.run.jit):
        while True:
            for trainer in _sound(trainers):
                with trainer.guarded():
                    trainer.write_due_row()
                    trainer.hold_interlude()
            wanted = min((_length(trainer, pace) for trainer in _sound(trainers)), default=-1)
            if progress.is_closed and not signals:
                signals.append(signal.SIGPIPE)
            counts, stops = peers.gather(hosts, wanted, max(signals, default=0))
            if (count := int(counts.min())) < 1 or stops.any():
                break
            if engine.needs_recovery_point:
                recovery.update(_sound(trainers))
            try:
                seconds = _advance(engine, trainers, count, progress)
            except RunError as error:
                recovery.save()
                raise RunError(f"{error} {trainers[0].what_is_kept}") from error.__cause__
            pace = 0.0 if engine.run.debug_nans else count / seconds

        for index, trainer in enumerate(trainers):
            if not trainer.fault:
                with trainer.guarded():
                    if count < 0:
                        raise RunError(peers.ELSEWHERE)
                    if stops.any():
                        trainer.save()
                        raise Interrupted(int(stops.max()))
                    trainer.finish(functools.partial(engine.untrained, index))


def _length(trainer: Trainer, pace: float) -> int:
    """Of the next chunk, at so many iterations a second. It is 0 once the run has ended."""
    timely = max(trainer.until_row, int(pace * ROW_DELAY_SECONDS))
    return min(trainer.room, timely, max(1, int(pace * CHUNK_SECONDS)), MAX_CHUNK)


def _advance(engine: Engine, trainers: Sequence[Trainer], count: int, progress: Progress) -> float:
    """A run that has failed is carried along, since dropping it would mean compiling again."""
    began = time.perf_counter()
    for trainer in trainers:
        trainer.is_savable = False
    states, tallies = engine.advance([trainer.state for trainer in trainers], count)
    seconds = time.perf_counter() - began
    for trainer, state, tally in zip(trainers, states, tallies, strict=True):
        before, trainer.state = trainer.state, state
        if not trainer.fault:
            book, last_iteration = trainer.book, trainer.last_iteration
            env_steps = book.env_steps
            with trainer.guarded():
                trainer.take_in(tally, seconds, before)
                extension = trainer.last_iteration - last_iteration
                progress.add(count, book.env_steps - env_steps, extension, book.final)
    return seconds


def _sound(trainers: Sequence[Trainer]) -> list[Trainer]:
    return [trainer for trainer in trainers if not trainer.fault]
