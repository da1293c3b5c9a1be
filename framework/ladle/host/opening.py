"""Getting a run ready to train: anew, from another run, or from its own newest checkpoint."""

import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import tomli

from ladle.core.trees import replace
from ladle.errors import InputError
from ladle.graph import checks
from ladle.graph.building import Blueprint, draft, located
from ladle.graph.state import State
from ladle.host.engine import Origin
from ladle.host.starting import count_remaining_iterations, describe_short_length, load_start
from ladle.host.trainer import Trainer
from ladle.recipe.sections import Recipe, Run
from ladle.store import checkpoints
from ladle.store.folder import RunFolder, write_atomically
from ladle.store.inputs import Input, capture_inputs, find_changed_code, identify_code, store_inputs
from ladle.store.logbook import Logbook
from ladle.store.stored_settings import (
    NOT_DEBUGGING,
    diff_settings,
    find_fixed_changes,
    serialize_recipe,
)

log = logging.getLogger("ladle")


@contextmanager
def begun(recipe: Recipe, place: Callable[[], RunFolder]) -> Iterator[Trainer]:
    """A new run. Its folder is asked for only once nothing else can be refused."""
    clock = Logbook()
    with clock.timing("compile"):
        blueprint = draft(recipe)
        origin, book = load_start(blueprint)
        with located(recipe):
            inputs = capture_inputs(blueprint)
    book.seconds, text = clock.seconds, serialize_recipe(blueprint.recipe, inputs)
    book.record_code(identify_code(blueprint.recipe))
    with _workplace(recipe, place) as folder:
        folder.expect_vacant(recipe.source_file)
        backup = _write_run_files(folder, blueprint.recipe, text, inputs, origin)
        trainer = Trainer(blueprint, text, folder, book, origin)
        del origin
        try:
            with trainer:
                yield trainer
        except InputError:
            if not trainer.saved_at:
                # It was refused before any training, so the directory must accept another recipe.
                _remove_run_files(folder, backup)
            raise


@contextmanager
def resumed(
    source: RunFolder,
    recipe: Recipe,
    drafter: Callable[[Recipe], Blueprint] = draft,
    group: str | None = None,
) -> Iterator[Trainer]:
    """A run at its newest whole checkpoint, or at its start if it never saved."""
    with _workplace(recipe, lambda: source) as folder:
        checkpoint = checkpoints.newest(source.checkpoints)
        if not checkpoint and source.summary.exists() and source.read_summary().get("saved_at"):
            raise source.refusal("has lost its checkpoints. Run its recipe.toml in a new folder.")
        book = Logbook(**checkpoint.notes["logbook"]) if checkpoint else Logbook()
        with book.timing("compile"):
            blueprint = drafter(recipe)
            with located(recipe):
                inputs = capture_inputs(blueprint)
            if checkpoint:
                stored_text = checkpoint.notes["recipe"]
                continued = check_continuation(blueprint.recipe, inputs, stored_text, book)
                if continued.run != blueprint.recipe.run:
                    blueprint = drafter(continued)
        saved_at, code = book.iteration, identify_code(blueprint.recipe)
        if checkpoint:
            checkpoint.expect_data(blueprint.digests)
            origin: Origin = checkpoint.adapt_to(blueprint).restore(blueprint.state)
            checks.warn(find_changed_code(code, book.latest_code))
        else:
            origin, book = load_start(blueprint)
        book.record_code(code)
        text = serialize_recipe(blueprint.recipe, inputs)
        _write_run_files(folder, blueprint.recipe, text, inputs, None if checkpoint else origin)
        with folder.writing():
            folder.rewind(saved_at)
        # All hosts read the first's rows, so that they agree on whether an evaluation is due.
        if book.is_row_due and (row := source.find_row(saved_at)):
            book.accept_row(row)
        trainer = Trainer(blueprint, text, folder, book, origin, saved_at, group)
        trainer.start_directory = source.checkpoints if checkpoint else None
        with suppress(InputError):
            trainer.samples = source.read_summary().get("samples", {}).get("final", {})
        # The arrays would otherwise stay in memory for the whole run.
        del checkpoint, origin
        with trainer:
            yield trainer


def debugging(recipe: Recipe) -> dict[str, bool]:
    """The overrides that `serialize_recipe` leaves out."""
    asked = {name: getattr(recipe.run, name) for name in NOT_DEBUGGING}
    return {f"run.{name}": flag for name, flag in asked.items() if flag != NOT_DEBUGGING[name]}


def check_continuation(
    recipe: Recipe, inputs: Mapping[str, Input], stored_text: str, book: Logbook
) -> Recipe:
    """Refuse changes to what is learned, and return `recipe` with a change of length recorded."""
    problems = list(find_fixed_changes(diff_settings(recipe, inputs, stored_text)))
    stored, run = tomli.loads(stored_text)["run"], recipe.run
    old = Run(**{name: stored[name] for name in ("iterations", "steps") if name in stored})
    is_changed = (run.steps, run.steps or run.iterations) != (
        old.steps,
        old.steps or old.iterations,
    )
    if count_remaining_iterations(run, book, 1) < is_changed:
        problems.append(describe_short_length(run, book, "the run"))
    if problems:
        raise InputError(*map(recipe.locate, problems))
    history = {
        name: tuple(map(tuple, stored.get(name, ())))
        for name in ("earlier_lengths", "earlier_steps")
    }
    if book.iteration and is_changed and old.steps:
        history["earlier_steps"] += ((book.iteration, old.steps, min(book.env_steps, old.steps)),)
    elif book.iteration and is_changed:
        history["earlier_lengths"] += ((book.iteration, old.iterations),)
    return replace(recipe, run=replace(run, **history))


def _write_run_files(
    folder: RunFolder, recipe: Recipe, text: str, inputs: Mapping[str, Input], origin: Origin
) -> Path | None:
    """Write the inputs, any starting variables and `recipe.toml`. Returns a backup of that file."""
    with folder.writing():
        if recipe.hosts.leads:
            store_inputs(folder, inputs.values())
        if backup := folder.back_up_recipe():
            log.info("%s gets the resolved recipe. Your file is now %s.", folder.recipe, backup)
        write_atomically(folder.recipe, text.encode())
        if origin is not None:
            variables = origin.variables if isinstance(origin, State) else origin
            checkpoints.save_start(folder.checkpoints, variables)
    return backup


def _remove_run_files(folder: RunFolder, backup: Path | None) -> None:
    for file in (folder.summary, folder.recipe, folder.metrics):
        file.unlink(missing_ok=True)
    shutil.rmtree(folder.checkpoints, ignore_errors=True)
    if backup:
        backup.replace(folder.recipe)


@contextmanager
def _workplace(recipe: Recipe, place: Callable[[], RunFolder]) -> Iterator[RunFolder]:
    """Hosts other than the first do the same work, in a folder that is thrown away."""
    if recipe.hosts.leads:
        with (folder := place()).claimed():
            yield folder
    else:
        with tempfile.TemporaryDirectory() as scratch:
            yield RunFolder(scratch)
