"""Spreading a sweep's runs over cores or devices, as many at once as fit in memory."""

import queue
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any

import attrs
import jax
import numpy as np

from ladle import machine
from ladle.core.devices import Devices
from ladle.core.trees import num_bytes, replace
from ladle.graph import placement
from ladle.graph.building import Blueprint, draft, located
from ladle.host import loop, opening
from ladle.host.engine import Engine
from ladle.host.progress import Progress
from ladle.host.trainer import Trainer
from ladle.recipe.sections import Recipe
from ladle.recipe.writing import as_data, flattened
from ladle.store.folder import RunFolder

# Each compiled kernel maps memory, and Linux limits a process's mappings.
MAX_PROGRAMS_AT_ONCE = 8

# The rest is for evaluation, checkpoints and the compiler.
USABLE_MEMORY = 0.7

# A tiny run is taken to need no more than this footprint, which spares compiling it alone.
TINY_LANES, TINY_BYTES, TINY_FOOTPRINT, TINY_WIDTH = 16, 1 << 19, 1 << 27, 4

Benches = tuple[tuple[Any, ...], ...]
"""The devices of each worker."""


@attrs.frozen
class Job:
    """A run that has yet to get from `iteration` to its end, at `last_iteration` or later."""

    folder: RunFolder
    recipe: Recipe
    iteration: int
    last_iteration: int
    group: str


@attrs.frozen
class Demand:
    """What one run asks of a device. A tiny one's time is mostly overhead, which `vmap` shares."""

    footprint: int = 1
    calls_host: bool = False
    is_tiny: bool = False

    @classmethod
    def of(cls, blueprint: Blueprint) -> "Demand":
        engine, recipe = Engine([blueprint]), blueprint.recipe
        steps = blueprint.pipeline.parts.spec.obs.tree(recipe.steps_per_iteration)
        size = num_bytes((blueprint.pipeline, blueprint.state, steps))
        # A curriculum's branches differ between runs, so under vmap all would be computed.
        if size <= TINY_BYTES and recipe.rollout.num_envs <= TINY_LANES and not recipe.scorer:
            return cls(TINY_FOOTPRINT, engine.calls_host, is_tiny=True)
        return cls(engine.footprint, engine.calls_host)


@attrs.define
class Drafter:
    """Drafts recipes for some devices. One that differs from the last in its seed is free."""

    offered: Sequence[Any] | None = None
    is_fresh: bool = False
    _latest: tuple[Recipe, Blueprint] | None = None

    def __call__(self, recipe: Recipe) -> Blueprint:
        unseeded = _seeded(recipe, 0)
        self.is_fresh = not self._latest or self._latest[0] != unseeded
        if self.is_fresh or not self._latest:
            self._latest = unseeded, draft(unseeded, self.offered)
        blueprint = self._latest[1]
        return attrs.evolve(blueprint, recipe=_seeded(blueprint.recipe, recipe.run.seed))


def work_through(
    jobs: Sequence[Job], num_runs: int, signals: list[int], progress: Progress
) -> dict[RunFolder, BaseException]:
    """Train every job of a sweep of `num_runs`, unless a signal comes. Returns the faults."""
    by_bench: dict[Benches, dict[str, list[Job]]] = {}
    for job in jobs:
        by_program = by_bench.setdefault(_benches(job.recipe, num_runs), {})
        by_program.setdefault(_program(job.recipe), []).append(job)
    faults: dict[RunFolder, BaseException] = {}
    for benches, by_program in by_bench.items():
        programs = list(by_program.values())
        for start in range(0, len(programs), MAX_PROGRAMS_AT_ONCE):
            if not signals:
                machine.forget_compilations_if_many()
                some = programs[start : start + MAX_PROGRAMS_AT_ONCE]
                faults |= _round(some, benches, signals, progress)
    return {job.folder: faults[job.folder] for job in jobs if job.folder in faults}


def _round(
    programs: list[list[Job]], benches: Benches, signals: list[int], progress: Progress
) -> dict[RunFolder, BaseException]:
    drafters, faults = list(map(Drafter, benches)), dict[RunFolder, BaseException]()
    room = USABLE_MEMORY * placement.capacity(Devices(benches[0]))
    on_cpu = benches[0][0].platform == "cpu"

    def measure(jobs: list[Job]) -> Demand:
        """A fault is left for each job to meet."""
        with suppress(Exception):
            if not signals:
                return Demand.of(draft(jobs[0].recipe, benches[0]))
        return Demand()

    with ExitStack() as stack:
        # A second signal must not wait for the workers.
        pool = ThreadPoolExecutor(len(benches))
        stack.callback(pool.shutdown, wait=False)
        demands = list(pool.map(measure, programs))
        # A failure in a call to the host could not be traced to its run, so those go one by one.
        one_by_one = any(demand.calls_host for demand in demands)
        count = 1 if one_by_one else len(benches)
        if on_cpu:
            count = max(1, min(count, int(room // max(demand.footprint for demand in demands))))
            room /= count
        batches: queue.SimpleQueue[list[Job]] = queue.SimpleQueue()
        for jobs, demand in zip(programs, demands, strict=True):
            wanted = jobs[0].recipe.run.vmap
            if wanted == "auto":
                wanted = len(jobs) if not on_cpu else TINY_WIDTH if demand.is_tiny else 1
            # Stacking the states of a batch holds them twice.
            fitting = 1 if one_by_one else int(room // (2 * demand.footprint))
            width = max(1, min(wanted, fitting, -(-len(jobs) // count)))
            for start in range(0, len(jobs), width):
                batches.put(jobs[start : start + width])

        def work(drafter: Drafter) -> None:
            with suppress(queue.Empty):
                while not signals:
                    faults.update(_train(batches.get_nowait(), drafter, signals, progress))

        list(pool.map(work, drafters[:count]))
    return faults


def _train(
    jobs: list[Job], drafter: Drafter, signals: list[int], progress: Progress
) -> dict[RunFolder, BaseException]:
    faults, trainers = dict[RunFolder, BaseException](), list[Trainer]()
    with ExitStack() as stack:
        for job in jobs:
            try:
                opened = opening.resumed(job.folder, job.recipe, drafter, job.group)
                trainers.append(stack.enter_context(opened))
            except Exception as error:
                faults[job.folder] = error
        cohorts: dict[Any, list[Trainer]] = {}
        for trainer in trainers:
            leaves, structure = jax.tree.flatten(trainer.blueprint.pipeline)
            # Runs whose length is in steps end at different iterations, so each trains alone.
            own = trainer.folder if trainer.blueprint.recipe.run.steps else None
            form = structure, tuple(map(np.shape, leaves)), trainer.book.iteration, own
            cohorts.setdefault(form, []).append(trainer)
        for cohort in cohorts.values():
            try:
                loop.train(loop.start(cohort), cohort, signals, progress)
            except Exception as error:
                for trainer in cohort:
                    trainer.fault = trainer.fault or error
    progress.retire(len(jobs))
    return faults | {trainer.folder: trainer.fault for trainer in trainers if trainer.fault}


def _benches(recipe: Recipe, num_runs: int) -> Benches:
    """Runs come first, and lanes share what is left over.

    Finished runs count too, since the number of a run's devices changes its rounding.
    """
    with located(recipe):
        devices = tuple(placement.available(recipe))
    share = len(devices) // num_runs if recipe.run.devices == "auto" else recipe.run.devices
    share = max(1, min(share, len(devices)))
    if share == 1 and devices[0].platform == "cpu":
        # Threads run side by side on one CPU device, and so need only one compilation.
        return (devices[:1],) * machine.count_cores()
    return tuple(devices[n * share : (n + 1) * share] for n in range(len(devices) // share))


def _program(recipe: Recipe) -> str:
    """Recipes that agree in this share a compilation, as components' floats are traced."""
    settings = flattened(as_data(_seeded(recipe, 0)))
    del settings["run.devices"]
    untraced = {key: value for key, value in settings.items() if key.startswith("rollout.")}
    return repr(jax.tree.map(lambda x: None if type(x) is float else x, settings) | untraced)


def _seeded(recipe: Recipe, seed: int) -> Recipe:
    return replace(recipe, run=replace(recipe.run, seed=seed))
