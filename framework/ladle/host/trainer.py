"""One run's duties between chunks of training: logging, evaluating and saving."""

import functools
import importlib.metadata
import itertools
import logging
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import attrs
import jax

from ladle.core.abilities import Attended, offers
from ladle.core.metrics import Tally
from ladle.core.records import Variables
from ladle.core.trees import replace
from ladle.errors import InputError, RunError, Waiting
from ladle.evaluation import gallery
from ladle.evaluation.baselines import training_baselines
from ladle.evaluation.examiner import Examiner, Results, as_metrics, samples
from ladle.evaluation.overlap import measure_training_overlap
from ladle.graph.building import Blueprint
from ladle.graph.state import State
from ladle.graph.step import step
from ladle.host.engine import Origin
from ladle.host.sinks import Sinks
from ladle.host.starting import count_remaining_iterations
from ladle.report.single import write_report
from ladle.store import checkpoints
from ladle.store.folder import Row, RunFolder, write_atomically
from ladle.store.logbook import Logbook, drop_evaluation, first_fault, rounded

PACKAGES = ("ladle", "jax", "jaxlib", "flax", "optax", "numpy")

log = logging.getLogger("ladle")


@attrs.define
class Trainer:
    """A context manager. However it is left, the summary says how far the run got.

    `saved_at` is the iteration of the folder's newest checkpoint. `group` names the runs of a
    sweep that differ from this one only in their seeds. `is_savable` is true while `state` is
    finite and is that of the logbook's iteration. `start_directory` is where a resumed run has its
    starting variables, also on a host whose `folder` is temporary.
    """

    blueprint: Blueprint
    recipe_text: str
    folder: RunFolder
    book: Logbook
    origin: Origin
    saved_at: int = 0
    group: str | None = None
    state: State = attrs.field(init=False)
    examiner: Examiner = attrs.field(init=False)
    sinks: Sinks = attrs.field(init=False)
    fault: BaseException | None = None
    untrained: Results = attrs.Factory(dict)
    samples: dict[str, Any] = attrs.Factory(dict)
    warned: set[str] = attrs.Factory(set)
    is_savable: bool = False
    evaluated_at: int | None = None
    start_directory: Path | None = None

    def __enter__(self) -> Self:
        self.examiner = Examiner(self.blueprint)
        # A process that is killed outright leaves this summary behind.
        with self.folder.writing():
            self.folder.write_summary(self.summary("interrupted"))
        self.sinks = Sinks(self.blueprint.recipe, self.folder.path, self.group)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.fault = self.fault or error
        summary = self.summary(self.status)
        with self.guarded():
            self.folder.write_summary(summary)
        self.sinks.close(summary)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Keep the first exception as the `fault`, so that other runs can go on, and save."""
        try:
            with self.folder.writing(lambda: self.what_is_kept):
                yield
        except (Exception, KeyboardInterrupt) as error:
            self.fault = self.fault or error
            # A second signal asks for an exit at once.
            if self.is_savable and isinstance(error, Exception):
                with suppress(OSError):
                    self.save()
            self.is_savable = False

    @property
    def status(self) -> str:
        if isinstance(self.fault, Waiting | InputError) and self.book.iteration in self._interludes:
            return "waiting"
        if isinstance(self.fault, KeyboardInterrupt):
            return "interrupted"
        return "failed" if self.fault else "finished"

    @property
    def last_iteration(self) -> int:
        """With `run.steps` this is a lower bound, which rises until the run reaches it."""
        recipe, book = self.blueprint.recipe, self.book
        return book.iteration + count_remaining_iterations(
            recipe.run, book, recipe.steps_per_iteration
        )

    @property
    def room(self) -> int:
        """The iterations until something is due that needs the state."""
        recipe, now = self.blueprint.recipe, self.book.iteration
        periods = [recipe.run.eval_every, recipe.run.checkpoint_every]
        periods += [recipe.run.log_every] if recipe.eval.baselines else []
        return min(*map(self._next, periods), *(n for n in self._interludes if n > now)) - now

    @property
    def until_row(self) -> int:
        return self._next(self.blueprint.recipe.run.log_every) - self.book.iteration

    @property
    def what_is_kept(self) -> str:
        kept = f"The checkpoint of iteration {self.saved_at} is kept."
        return kept if self.saved_at else "Nothing was saved yet."

    def hold_interlude(self) -> None:
        """Let the reward model do its business on the host, with the run saved in case it waits."""
        model = self.blueprint.pipeline.parts.reward
        if offers(model, Attended) and self.book.iteration in self._interludes and self.room:
            self.save()
            reward = model.attend(jax.device_get(self.state.reward), self.folder.path)
            self.state = replace(self.state, reward=self.blueprint.devices.send(reward))

    def take_in(self, tallies: Tally, seconds: float, before: State) -> None:
        """Count the chunk that led to the present state, and do what is due."""
        book, recipe, fault = self.book, self.blueprint.recipe, first_fault(tallies)
        per_update = self.blueprint.pipeline.parts.agent.trained_lanes * recipe.rollout.num_steps
        sound, rows = tallies.sums[: fault[0]] if fault else tallies.sums, []
        while len(sound):
            some, sound = sound[: self.until_row], sound[self.until_row :]
            book.seconds["train"] += seconds * len(some) / len(tallies.sums)
            book.add(replace(tallies, sums=some), recipe.steps_per_iteration, per_update)
            book.is_evaluation_due = self._is_due(recipe.run.eval_every)
            book.is_row_due = book.is_evaluation_due or self._is_due(recipe.run.log_every)
            # A row that needs the state is always at the end of its chunk.
            if book.is_row_due and (len(sound) or fault):
                rows.append(book.close_row({}))
        self.is_savable = not fault
        self._log(rows)
        if fault:
            raise self._diverged(book.iteration + 1, fault[1], before)
        if self._is_due(recipe.run.checkpoint_every):
            self.save()
        self.write_due_row()
        # Suites are loaded after the first iteration, so that they do not hold it up.
        with book.timing("eval"):
            _ = self.examiner.suites

    def save(self) -> None:
        book, recipe = self.book, self.blueprint.recipe
        if self.saved_at == book.iteration or not recipe.hosts.leads:
            return
        with book.timing("train"):
            self.folder.sync_rows()
            notes = {
                "recipe": self.recipe_text,
                "digests": self.blueprint.digests,
                "copied_digests": self.blueprint.copied_digests,
                "logbook": attrs.asdict(book),
            }
            state, keep = jax.device_get(self.state), recipe.run.keep_checkpoints
            directory, key = self.folder.checkpoints, self.blueprint.encryption_key
            path = checkpoints.save(directory, book.iteration, state, notes, keep, key)
            self.saved_at = book.iteration
            self.folder.write_summary(self.summary("interrupted"))
        self.sinks.send("keep", path)

    def write_due_row(self) -> None:
        """Evaluate and log the present iteration, if that is due and has not been done."""
        book = self.book
        if not book.is_row_due:
            return
        is_evaluating = book.is_evaluation_due
        with book.timing("eval"):
            measured = self._evaluate() if is_evaluating else {}
            measured |= training_baselines(self.blueprint, self.state)
        self._log([book.close_row(measured)])
        if is_evaluating and self.sinks.want_media:
            with book.timing("eval"):
                media = gallery.media(self.examiner, self.state, self.samples)
            self.sinks.send("show", book.env_steps, media)

    def finish(self, initialize_variables: Callable[[], Sequence[Variables]]) -> None:
        """Evaluate the last and the first policy on the same suites, and write the report."""
        book = self.book
        if not book.updates:
            log.warning(
                "The run made 0 updates in %d iterations, because its sampler or reward model "
                "delays learning. Resume it with a larger run.iterations.",
                book.iteration,
            )
        with book.timing("eval"):
            # The run had ended before this launch, whose suites may be others.
            if self.evaluated_at != book.iteration:
                measured = rounded(self._evaluate())
                book.final = drop_evaluation(book.final) | measured
                if row := self.folder.find_row(book.iteration):
                    self.folder.replace_row(drop_evaluation(row) | measured)
            if self.blueprint.recipe.start:
                directory = self.start_directory or self.folder.checkpoints
                variables = checkpoints.load_start(directory, self.blueprint.state.variables)
            else:
                variables = list(initialize_variables())
            if variables:
                self.untrained = self.examiner.results(variables, 0)
        if self.blueprint.recipe.hosts.leads:
            summary = self.summary("finished")
            write_report(self.folder, summary, self.examiner, self.state, self.folder.report)

    def summary(self, status: str) -> dict[str, Any]:
        book = self.book
        return {
            "status": status,
            **({"error": str(self.fault)} if status == "failed" else {}),
            "iterations": book.iteration,
            "env_steps": book.env_steps,
            "trained_steps": book.trained_steps,
            "updates": book.updates,
            "saved_at": self.saved_at,
            **{f"{activity}_seconds": round(spent, 3) for activity, spent in book.seconds.items()},
            "final": book.final,
            "untrained": rounded(as_metrics(self.untrained)),
            "samples": {"untrained": samples(self.untrained), "final": self.samples},
            "code": book.describe_code(),
            "devices": [device.device_kind for device in self.blueprint.devices.members],
            "versions": _versions(),
        }

    @property
    def _interludes(self) -> Sequence[int]:
        return self.blueprint.pipeline.parts.interludes

    def _next(self, period: int, after: int | None = None) -> int:
        """The next multiple of a period, or the next iteration at which the run ends or ended."""
        run, after = self.blueprint.recipe.run, self.book.iteration if after is None else after
        ends = [until for until, length in run.earlier_lengths if after < until == length]
        ends += [i for i, steps, played in run.earlier_steps if after < i and played == steps]
        return min((after // period + 1) * period, self.last_iteration, *ends)

    def _is_due(self, period: int) -> bool:
        return self._next(period, self.book.iteration - 1) == self.book.iteration

    def _evaluate(self) -> Row:
        parts, iteration = self.blueprint.pipeline.parts, self.book.iteration
        results = self.examiner.results(self.state.variables, iteration)
        self.samples, sampler = samples(results), jax.device_get(self.state.sampler)
        self.evaluated_at = iteration
        if strip := gallery.best_levels(parts, sampler):
            self.folder.snapshots.mkdir(exist_ok=True)
            write_atomically(self.folder.snapshots / f"{iteration:010d}.png", strip)
        overlap = measure_training_overlap(self.examiner, sampler)
        return as_metrics(results) | overlap | gallery.buffer_metrics(parts, sampler)

    def _log(self, rows: Sequence[Row]) -> None:
        for row in rows:
            self.folder.append(row)
            self.sinks.send("log", row)
        for row, (path, reviewer) in itertools.product(rows, self.blueprint.reviewers.items()):
            for message in reviewer.review(row):
                if message not in self.warned:
                    log.warning("%s: %s", path, message)
                self.warned.add(message)

    def _diverged(self, iteration: int, names: list[str], before: State) -> RunError:
        where = "Set run.debug_nans = true to find the operation."
        if self.blueprint.recipe.run.debug_nans:
            try:
                with jax.disable_jit(), jax.debug_nans(True):
                    step(before, self.blueprint.devices.place(self.blueprint.pipeline.parts))
                where = "No operation gave NaN, so a value overflowed."
            except RunError as error:
                where = f"The first NaN arose in {error}."
        return RunError(
            f"Iteration {iteration} gave non-finite values (NaN or infinity) for "
            f"{', '.join(names)}. {where} {self.what_is_kept}"
        )


@functools.cache
def _versions() -> dict[str, str]:
    versions = {name: importlib.metadata.version(name) for name in PACKAGES}
    return versions | {"python": platform.python_version()}
