"""A sweep from beginning to end: checking its runs, finding what is left, and reporting."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext

import attrs

from ladle.errors import InputError, Interrupted, Problem, RunError, Waiting, explain, read_text
from ladle.graph import checks
from ladle.graph.building import Blueprint, located
from ladle.host import opening
from ladle.host.progress import Progress
from ladle.host.scheduling import Drafter, Job, work_through
from ladle.host.signals import held_signals
from ladle.host.starting import count_remaining_iterations, load_start
from ladle.recipe.editing import expand_sweep
from ladle.recipe.loading import Overrides, load_recipe
from ladle.recipe.sections import Recipe
from ladle.report.comparison import write_comparison
from ladle.report.table import remove_comparison
from ladle.store import sweeps
from ladle.store.folder import RunFolder, write_atomically
from ladle.store.inputs import Input, capture_inputs, find_changed_sources, store_inputs
from ladle.store.logbook import Logbook
from ladle.store.stored_settings import diff_settings, get_section, serialize_recipe
from ladle.store.sweeps import Member, Settings, Shard, describe

log = logging.getLogger("ladle")


def drafts(recipe: Recipe) -> Iterator[Blueprint]:
    """Check each run of a sweep. A fault says which run has it, and no warning is repeated."""
    drafter, warned = Drafter(), set[Problem]()
    for variant in expand_sweep(recipe):
        try:
            blueprint = drafter(variant.recipe)
            if drafter.is_fresh:
                load_start(blueprint)
        except InputError as error:
            note = f" (In the run with {describe(variant.settings)}.)"
            noted = (attrs.evolve(p, message=p.message + note) for p in error.problems)
            raise InputError(*noted) from error.__cause__
        checks.warn(set(blueprint.warnings) - warned)
        warned |= set(blueprint.warnings)
        yield blueprint


def begin(recipe: Recipe, place: Callable[[], RunFolder], shard: Shard | None) -> RunFolder:
    """Check every run, and then write their folders."""
    runs: dict[str, Settings] = {}
    inputs: dict[str, dict[str, Input]] = {}
    for variant, blueprint in zip(expand_sweep(recipe), drafts(recipe), strict=True):
        resolved, own_inputs = _capture_variant(variant.recipe, blueprint)
        text = serialize_recipe(resolved, own_inputs)
        inputs[text] = own_inputs
        if (twin := runs.setdefault(text, variant.settings)) != variant.settings:
            both = f"{describe(twin)} and with {describe(variant.settings)}"
            raise InputError(Problem("sweep", f"the runs with {both} are the same. Remove one."))
    root = place()
    root.make()
    sweeps.lay_out(
        root,
        [(settings, text) for text, settings in runs.items()],
        shard,
        lambda run, text: _store_shared_inputs(root, run, inputs[text]),
        recipe.source_file,
    )
    return root


def carry_on(
    root: RunFolder, overrides: Overrides, shard: Shard | None, quiet: bool
) -> Sequence[Member]:
    """Train whichever runs are unfinished. If any fails, that is raised after the rest."""
    everyone = sweeps.read(root)
    members = _list_present((shard or Shard()).of(everyone))
    overrides = list(overrides.items() if isinstance(overrides, Mapping) else overrides)
    with nullcontext() if shard else root.claimed():
        jobs = _unfinished(root, members, overrides)
        log.info("Training %d of %d runs in %s.", len(jobs), len(members), root.path)
        total = sum(job.last_iteration for job in jobs)
        with (
            held_signals() as signals,
            Progress(total, sum(job.iteration for job in jobs), quiet, len(jobs)) as progress,
        ):
            faults = work_through(jobs, len(everyone), signals, progress)
        if signals:
            log.info("Saved. `ladle resume` continues.")
            raise Interrupted(signals[0])
        try:
            with root.writing():
                # The report is of all shards, so one from before this would be out of date.
                if not shard:
                    write_comparison([root], root.report, allow_plugins=True)
                elif jobs:
                    remove_comparison(root.report)
        finally:
            _raise(faults, len(members))
    return members


def _list_present(members: Sequence[Member]) -> list[Member]:
    present = []
    for member in members:
        if member.folder.recipe.exists():
            present.append(member)
        else:
            log.warning("%s has been deleted, so it is left out.", member.folder.path)
    return present


def _unfinished(root: RunFolder, members: Sequence[Member], overrides: Overrides) -> list[Job]:
    """Overrides are checked for every run, and then written into all before anything trains."""
    jobs, edits, drafter = [], [], Drafter()
    warnings: dict[str, Problem] = {}
    for member in members:
        folder = member.folder
        recipe = load_recipe(folder.recipe, overrides)
        if recipe.hosts.count > 1 or recipe.sweep:
            raise root.refusal("is a sweep, whose runs are fixed and take one host each.")
        warnings |= {problem.message: problem for problem in find_changed_sources(recipe)}
        summary = folder.read_summary() if folder.summary.exists() else {}
        book = Logbook(iteration=summary.get("saved_at", 0), env_steps=summary.get("env_steps", 0))
        is_finished = summary.get("status") == "finished"
        if overrides:
            recipe, inputs = _capture_variant(recipe, drafter(recipe))
            stored_text = read_text(folder.recipe)
            opening.check_continuation(recipe, inputs, stored_text, book)
            changes = diff_settings(recipe, inputs, stored_text)
            is_outdated = is_finished and "eval" in map(get_section, changes)
            edits.append((folder, recipe, inputs, summary if is_outdated else None))
            is_finished &= not is_outdated
        remaining = count_remaining_iterations(recipe.run, book, recipe.steps_per_iteration)
        if remaining or not is_finished:
            group = " ".join([root.path.resolve().name, describe(member.treatment)]).strip()
            jobs.append(Job(folder, recipe, book.iteration, book.iteration + remaining, group))
    checks.warn(warnings.values())
    # A process may hold only so many locks, so all are tried first and each is taken again.
    for folder, *_ in edits:
        with folder.claimed():
            pass
    with held_signals() as signals:
        for folder, recipe, inputs, outdated_summary in edits:
            with folder.claimed(), folder.writing():
                _store_shared_inputs(root, folder, inputs)
                if outdated_summary:
                    folder.write_summary(outdated_summary | {"status": "interrupted"})
                write_atomically(folder.recipe, serialize_recipe(recipe, inputs).encode())
    if signals:
        raise Interrupted(signals[0])
    return jobs


def _capture_variant(given: Recipe, blueprint: Blueprint) -> tuple[Recipe, dict[str, Input]]:
    """A run's resolved recipe and its inputs. Its devices are left for the scheduler to decide."""
    run = attrs.evolve(blueprint.recipe.run, devices=given.run.devices)
    with located(given):
        return attrs.evolve(blueprint.recipe, run=run), capture_inputs(blueprint)


def _store_shared_inputs(root: RunFolder, run: RunFolder, inputs: Mapping[str, Input]) -> None:
    store_inputs(root, inputs.values())
    store_inputs(run, inputs.values(), root)


def _raise(faults: Mapping[RunFolder, BaseException], count: int) -> None:
    def told(fault: BaseException) -> str:
        return str(fault) if isinstance(fault, InputError | RunError | Waiting) else explain(fault)

    lines = [f"{folder.path}: {told(fault)}" for folder, fault in faults.items()]
    errors = [fault for fault in faults.values() if not isinstance(fault, Waiting)]
    refusals = [error for error in errors if isinstance(error, InputError)]
    if errors and errors == refusals:
        raise InputError(*dict.fromkeys(p for error in refusals for p in error.problems))
    if errors:
        heading = f"{len(faults)} of {count} runs did not finish."
        raise RunError("\n".join([heading, *lines])) from errors[0]
    if faults:
        raise Waiting("\n".join(lines))
