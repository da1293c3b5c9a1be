"""`ladle eval` and `ladle export-levels`."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import attrs
import jax
import numpy as np

from ladle.core.abilities import Pictured, Stocked, offers
from ladle.core.level_files import format_levels, read_levels
from ladle.core.records import Variables
from ladle.core.trees import replace, take
from ladle.errors import InputError, Problem, canonical
from ladle.evaluation import pictures
from ladle.evaluation.agent import open_agents, open_run, stored_recipe
from ladle.evaluation.examiner import Examiner, Results
from ladle.evaluation.overlap import OVERLAP, knows_training_levels
from ladle.recipe.documents import parse_value
from ladle.recipe.sections import Recipe
from ladle.recipe.writing import plain
from ladle.registry import Registry
from ladle.store.folder import RunFolder, new_folder, write_atomically

MAX_FILMS = 8
WORST_OF, WORST_EPISODES = 10_000, 10


@attrs.frozen(kw_only=True)
class Choices:
    """The options of `ladle eval`. None leaves a setting as the run's recipe has it."""

    levels: Path | None
    suite: str | None
    episodes: int | None
    count: int | None
    worst: float | None
    baseline: str | None
    greedy: bool | None
    video: Path | None

    def check(self) -> None:
        video, formats = self.video, pictures.FORMATS
        if video and (video.suffix.lower() not in formats or not video.parent.is_dir()):
            message = f"must be in a folder that exists, and end in {', '.join(formats)}."
            raise InputError(Problem("--video", f"{video} {message}"))
        if self.levels and (self.suite or self.count):
            raise InputError(
                Problem("--levels", "goes with neither --suite nor --count. Drop one.")
            )
        if self.worst and math.isnan(self.worst):
            raise InputError(Problem("--worst", "is not a number. Give a percentage."))
        if self.baseline and self.greedy:
            raise InputError(Problem("--greedy", "means nothing for a baseline. Leave it out."))


def examine(
    folder: RunFolder, choices: Choices, on_results: Callable[[Results], None] = lambda _: None
) -> Results:
    """Evaluate a run. `on_results` is called before the video is rendered, which may fail."""
    choices.check()
    stored = stored_recipe(folder)
    blueprint, variables, iteration = open_agents(folder, _recipe(folder, stored, choices))
    env = blueprint.pipeline.parts.spec.env
    if choices.levels:
        blueprint = attrs.evolve(blueprint, suites={"default": read_levels(env, choices.levels)})
    if choices.video and not offers(env, Pictured):
        raise InputError(Problem("--video", "this environment has no pictures. Leave it out."))
    if choices.baseline == "noop" and not hasattr(env, "idle_action"):
        raise InputError(Problem("--baseline", "this environment has no idle action. Use random."))

    examiner = Examiner(blueprint, choices.baseline)
    results = examiner.results(variables, iteration)
    logged = {} if choices.levels else _read_logged_overlaps(folder, stored, blueprint.recipe)
    if getattr(stored.sampler, "uses_generator", True):
        is_complete = knows_training_levels(stored, env)
        masks = examiner.generator_masks.items()
        logged = {label: float(x.mean()) for label, x in masks if is_complete or x.any()} | logged
    for label, overlap in logged.items():
        results[label][OVERLAP] = overlap
    if choices.worst:
        ((label, everything),) = results.items()
        if not choices.levels:
            source = blueprint.recipe.eval.suites[label]
            everything["source"] = plain(source, Registry(stored.plugins), "levels")
        examiner = _on_the_worst(examiner, everything, choices.worst)
        results = {"worst": examiner.result(variables, iteration, label), "all": everything}
    on_results(results)
    if choices.video:
        _record(choices.video, examiner, variables, iteration)
    return results


def export_levels(run: RunFolder, out: Path) -> int:
    """Write the levels that a run's sampler keeps, and return their number."""
    with new_folder(out) as folder:
        blueprint, state = open_run(run)
        parts = blueprint.pipeline.parts
        stock = offers(parts.sampler, Stocked) and parts.sampler.stock(
            jax.device_get(state.sampler)
        )
        if not stock or not stock.names:
            raise run.refusal(
                "has kept no levels, or its sampler has no `stock` method to give them."
            )
        for name, text in format_levels(parts.spec.env, stock).items():
            (folder / name).write_text(text, encoding="utf-8")
    return len(stock.names)


def _read_logged_overlaps(folder: RunFolder, stored: Recipe, recipe: Recipe) -> dict[str, float]:
    """The last logged training overlap of each suite of `recipe` that is also in `stored`."""
    final = folder.read_summary().get("final", {}) if folder.summary.exists() else {}
    return {
        label: final[key]
        for label, source in recipe.eval.suites.items()
        if stored.eval.suites.get(label) == source and (key := f"eval/{label}/{OVERLAP}") in final
    }


def _recipe(folder: RunFolder, stored: Recipe, choices: Choices) -> Recipe:
    """The run's recipe with just the suites to play."""
    listed, wanted, registry = stored.eval.suites, choices.suite, Registry(stored.plugins)
    usual = registry.find("levels", None).name
    kept = [label for label in listed if canonical(label) == canonical(wanted or label)]
    kept = [] if choices.levels else kept
    if choices.worst and not wanted:
        # The recipe's suites are ignored, so that all runs on an environment get the same levels.
        kept, wanted = [], getattr(stored.env, "generated_suite", usual)
    overrides: list[Any] = [("eval.suites", {x: "none" for x in listed if x not in kept})]
    if not kept:
        overrides.append(("eval.suites.default", parse_value(wanted or usual)))
    recipe = stored_recipe(folder, overrides)

    generated = {label: x for label, x in recipe.eval.suites.items() if hasattr(x, "count")}
    if choices.count and not generated:
        raise InputError(Problem("--count", "needs a suite that is generated. Leave it out."))
    count = choices.count or (choices.worst and WORST_OF)
    resized = {label: replace(source, count=count) for label, source in generated.items() if count}
    settings = replace(
        recipe.eval,
        suites={**recipe.eval.suites, **resized},
        greedy=recipe.eval.greedy if choices.greedy is None else choices.greedy,
        baselines=(),
        episodes=choices.episodes or (WORST_EPISODES if choices.worst else recipe.eval.episodes),
    )
    return replace(recipe, eval=settings)


def _on_the_worst(examiner: Examiner, first_pass: dict[str, Any], percent: float) -> Examiner:
    """An examiner with fresh luck, as the first pass's own figures for them are biased low."""
    ((label, suite),), rows = examiner.suites.items(), first_pass["levels"].values()
    if len(suite.names) == 1:
        raise InputError(
            Problem("--worst", "needs several levels, but there is one. Leave it out.")
        )
    order = np.lexsort([[row.get(key, 0) for row in rows] for key in ("return", "solve_rate")])
    worst = order[: math.ceil(round(len(order) * percent / 100, 6)) or 1]
    names = tuple(suite.names[index] for index in worst)
    suites = {label: replace(suite, names=names, levels=take(suite.levels, worst))}
    return attrs.evolve(
        examiner, blueprint=attrs.evolve(examiner.blueprint, suites=suites), sitting=1
    )


def _record(
    video: Path, examiner: Examiner, variables: Sequence[Variables], iteration: int
) -> None:
    label, shown = next(iter(examiner.suites.items()))
    indices = range(min(len(shown.names), MAX_FILMS))
    films = [examiner.frames(variables, iteration, label, index) for index in indices]
    write_atomically(
        video, pictures.encode_frames(pictures.side_by_side(films), video.suffix.lower())
    )
