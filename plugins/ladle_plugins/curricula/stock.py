"""Showing and exporting the levels that a sampler keeps."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import ladle
from ladle import kit

NUM_EXHIBITS = 4


def expect_levels(spec: ladle.Spec) -> Iterator[ladle.Problem]:
    if not spec.level.leaves:
        yield ladle.Problem("", 'this environment has no levels to choose among. Use "random".')


def best_first(levels: ladle.Tree, score: Any, held: Any) -> ladle.LevelSet:
    """The held levels, named by their ranks so that their files sort in order."""
    order = _ranked(score, held)
    names = tuple(str(rank + 1).zfill(len(str(len(order)))) for rank in range(len(order)))
    return ladle.LevelSet(names=names, levels=kit.take(levels, order))


def shelf(levels: ladle.Tree, score: Any, held: Any, count: int) -> ladle.LevelSet:
    """So many of the best levels, or for a negative count of the worst, named by their scores."""
    order = _ranked(score, held)[:: np.sign(count)][: abs(count)]
    names = tuple(f"score {value:.3g}" for value in score[order])
    return ladle.LevelSet(names=names, levels=kit.take(levels, order))


def _ranked(score: Any, held: Any) -> np.ndarray:
    order = np.argsort(-np.asarray(score), kind="stable")
    return order[np.asarray(held)[order]]
