"""`ladle.run` and `ladle.resume`."""

import datetime
import itertools
import logging
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any

import attrs

from ladle import machine
from ladle.compilation_cache import use_compilation_cache
from ladle.errors import InputError, Problem, RunError
from ladle.graph import checks
from ladle.host import loop, opening, peers, sweeps
from ladle.host.progress import Progress
from ladle.host.signals import held_signals
from ladle.host.trainer import Trainer
from ladle.recipe.editing import coerce_settings
from ladle.recipe.loading import Overrides, load_recipe
from ladle.recipe.sections import Recipe
from ladle.store.folder import Row, RunFolder
from ladle.store.inputs import find_changed_sources
from ladle.store.sweeps import Shard

log = logging.getLogger("ladle")


def _make_absolute(path: Path) -> Path:
    return Path(path).absolute()


@attrs.frozen
class Result:
    """A finished run: its folder, and what `summary.json` holds.

    A sweep has only a `status` there, and its `runs` by name. Each of those has `settings`.
    """

    folder: Path = attrs.field(converter=_make_absolute)
    summary: dict[str, Any]
    runs: dict[str, "Result"] = attrs.Factory(dict)
    settings: dict[str, str] = attrs.Factory(dict)

    @property
    def final(self) -> Row:
        """The last value of each metric."""
        return self._alone.summary["final"]

    @property
    def metrics(self) -> list[Row]:
        return list(RunFolder(self._alone.folder).rows())

    @property
    def _alone(self) -> "Result":
        if "final" not in self.summary:
            raise TypeError("a sweep has no metrics of its own. Read those of its `runs`.")
        return self


def run(
    recipe: str | os.PathLike[str] | Recipe,
    overrides: Overrides = (),
    *,
    out: str | os.PathLike[str] | None = None,
    shard: str | None = None,
    quiet: bool = False,
) -> Result:
    """Train a recipe or its sweep: a file, a shipped name or a `Recipe`.

    `out` defaults to a new folder. With `shard`, written "I/N", only that part of a sweep runs.
    """
    part = None if shard is None else Shard.parse(shard)
    if not isinstance(recipe, Recipe):
        recipe = load_recipe(recipe, overrides, join_hosts=True)
    elif overrides:
        raise TypeError("overrides apply to recipe files. Change a Recipe with ladle.replace.")
    recipe = coerce_settings(recipe)
    if out == "":
        raise InputError(Problem("--out", "is empty. Name a folder, or leave it out."))
    if part and not (recipe.sweep and out):
        raise InputError(Problem("--shard", "needs a recipe with a [sweep], and --out."))
    if out is not None and not part and recipe.hosts.count == 1:
        RunFolder(out).expect_vacant(recipe.source_file)
    machine.join_hosts(recipe.hosts)
    stem = Path(recipe.origins.get("", "run")).stem

    def place() -> RunFolder:
        return RunFolder(_new_folder(stem) if out is None else out)

    with use_compilation_cache():
        if recipe.sweep:
            root = sweeps.begin(recipe, place, part)
            return _sweep(root, opening.debugging(recipe), part, quiet)
        return _alone(recipe, lambda: opening.begun(recipe, place), quiet)


def resume(
    out: str | os.PathLike[str],
    overrides: Overrides = (),
    *,
    shard: str | None = None,
    quiet: bool = False,
) -> Result:
    """Continue a run, or each of a sweep. Only length, logging and hardware may change."""
    folder, part = RunFolder(out), None if shard is None else Shard.parse(shard)
    if folder.sweep.exists():
        with use_compilation_cache():
            return _sweep(folder, overrides, part, quiet)
    folder.expect_run()
    if part:
        raise InputError(Problem("--shard", f"{out} is no sweep. Leave it out."))
    recipe = load_recipe(folder.recipe, overrides, join_hosts=True)
    checks.warn(find_changed_sources(recipe))
    with use_compilation_cache():
        return _alone(recipe, lambda: opening.resumed(folder, recipe), quiet)


def _alone(
    recipe: Recipe, opened: Callable[[], AbstractContextManager[Trainer]], quiet: bool
) -> Result:
    with ExitStack() as stack:
        with peers.together(recipe.hosts) as facts:
            trainer = stack.enter_context(opened())
            blueprint, now = trainer.blueprint, trainer.book.iteration
            if recipe.hosts.count > 1:
                facts += [trainer.recipe_text, str(now), str(blueprint.digests)]
        length, quiet = trainer.last_iteration, quiet or not recipe.hosts.leads
        if recipe.hosts.leads:
            checks.warn(blueprint.warnings)
            steps = blueprint.recipe.run.steps
            end = f"step {steps}" if steps else length
            log.info("Training in %s, from iteration %d to %s.", trainer.folder.path, now, end)
        # Until the first iteration there is nothing to save, so a signal acts at once.
        engine = loop.start([trainer])
        with held_signals() as signals, Progress(length, now, quiet) as progress:
            loop.train(engine, [trainer], signals, progress)
    # The first host may take long over its report and sinks, and JAX's shutdown has a timeout.
    with suppress(RunError):
        peers.wait_for_hosts(recipe.hosts)
    if (
        trainer.status in ("interrupted", "failed")
        and trainer.saved_at == trainer.book.iteration > 0
    ):
        log.info("Saved at iteration %d. `ladle resume` continues.", trainer.saved_at)
    if trainer.fault:
        raise trainer.fault
    return Result(trainer.folder.path, trainer.summary("finished"))


def _sweep(root: RunFolder, overrides: Overrides, shard: Shard | None, quiet: bool) -> Result:
    runs = {
        member.name: Result(member.folder.path, member.folder.read_summary(), {}, member.settings)
        for member in sweeps.carry_on(root, overrides, shard, quiet)
    }
    return Result(root.path, {"status": "finished"}, runs)


def _new_folder(name: str) -> Path:
    stem = f"{name}-{datetime.datetime.now():%Y%m%d-%H%M%S}"
    for count in itertools.count(1):
        path = Path("runs", stem if count == 1 else f"{stem}-{count}")
        try:
            path.mkdir(parents=True)
            break
        except FileExistsError:
            continue
        except OSError as error:
            raise RunFolder(path).refusal(
                f"cannot be made ({error.strerror}). Set --out."
            ) from error
    return path
