"""The share of each suite's levels that are training levels."""

from collections.abc import Iterable

import jax
import numpy as np

from ladle.core.abilities import Enumerable, Stocked, offers
from ladle.core.trees import Tree
from ladle.errors import blame
from ladle.evaluation.examiner import Examiner
from ladle.evaluation.identity import match_levels
from ladle.recipe.sections import Recipe

OVERLAP = "training_overlap"
HELD_OUT = "held-out"


def measure_training_overlap(examiner: Examiner, sampler_state: Tree) -> dict[str, float]:
    """`eval/SUITE/training_overlap`: the share of a suite's levels known to be training levels.

    Those are the sampler's `stock` and the known levels of a generator that it draws from.
    It is a lower bound, so 0 is reported only if every training level is known.
    """
    parts = examiner.blueprint.pipeline.parts
    if not parts.spec.level.leaves:
        return {}
    masks = []
    if getattr(parts.sampler, "uses_generator", True) and examiner.generator_masks:
        masks.append(examiner.generator_masks)
    if offers(parts.sampler, Stocked):
        with blame("sampler"):
            stock = parts.sampler.stock(jax.device_get(sampler_state))
        if stock.names:
            env, suites = parts.spec.env, examiner.suites.items()
            with blame("env"):
                masks.append({label: match_levels(env, x, stock.levels) for label, x in suites})
    overlaps = {
        f"eval/{label}/{OVERLAP}": float(np.any([mask[label] for mask in masks], axis=0).mean())
        for label in (examiner.suites if masks else ())
    }
    is_complete = knows_training_levels(examiner.blueprint.recipe, parts.spec.env)
    return {key: x for key, x in overlaps.items() if x or is_complete}


def knows_training_levels(recipe: Recipe, env: object) -> bool:
    """Whether a run can list all its training levels. A fine-tuned run lacks its parent's."""
    uses_generator = getattr(recipe.sampler, "uses_generator", True)
    return not recipe.start and (offers(env, Enumerable) or not uses_generator)


def describe_overlap(overlaps: Iterable[float | None]) -> str:
    """What a suite's levels are, given its overlap in each run. None is an unknown overlap."""
    overlaps = list(overlaps)
    if highest := max(filter(None, overlaps), default=0):
        prefix = "at least " if highest < 1 else ""
        suffix = " in one run" if len(set(overlaps)) > 1 else ""
        return f"{prefix}{100 * highest:.3g}% training levels{suffix}"
    return HELD_OUT if overlaps and None not in overlaps else ""
