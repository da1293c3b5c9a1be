"""Pictures and measures of where a run stands. They are made on this host alone."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from ladle.core.abilities import Exhibitor, Measured, Pictured, Stocked, offers
from ladle.core.devices import briefly
from ladle.core.metrics import Tally, under
from ladle.core.protocols import Env
from ladle.core.records import LevelSet, Media
from ladle.core.trees import Tree, take
from ladle.errors import InputError, RunError, blame, explain
from ladle.evaluation import pictures
from ladle.evaluation.examiner import Examiner
from ladle.graph.state import Parts, State

MAX_FILMS, MAX_FRAMES = 4, 128
STRIP_LEVELS = 4
MEASURED_LEVELS = 256

log = logging.getLogger("ladle")


def media(examiner: Examiner, state: State, samples: dict[str, Any]) -> Media:
    parts, films, shelves = examiner.blueprint.pipeline.parts, {}, {}
    variables, sampler, now = jax.device_get((state.variables, state.sampler, state.iteration))
    for label in list(examiner.suites)[:MAX_FILMS]:
        with _dispensable():
            if frames := examiner.frames(variables, int(now), label, 0, MAX_FRAMES):
                films[label] = pictures.encode_frames(frames, ".gif")
    with _dispensable():
        for title, shelf in _exhibits(parts, sampler).items():
            shelves[title] = [
                (caption, pictures.encode_frames([_draw(parts.spec.env, shelf, index)], ".png"))
                for index, caption in enumerate(shelf.names)
            ]
    return Media(shelves=shelves, films=films, samples=samples)


def best_levels(parts: Parts, sampler: Tree) -> bytes | None:
    """A PNG of the first levels that the sampler exhibits."""
    with _dispensable():
        for shelf in _exhibits(parts, sampler).values():
            indices = range(min(len(shelf.names), STRIP_LEVELS))
            strip = pictures.side_by_side([[_draw(parts.spec.env, shelf, i)] for i in indices], 2)
            return pictures.encode_frames(strip, ".png")
    return None


def buffer_metrics(parts: Parts, sampler: Tree) -> dict[str, float]:
    """The environment's measures of the kept levels, at evenly spaced ranks."""
    if not offers(parts.sampler, Stocked) or not offers(parts.spec.env, Measured):
        return {}
    stock = parts.sampler.stock(sampler)
    if not stock.names:
        return {}
    ranks = (np.arange(MEASURED_LEVELS) + 0.5) * len(stock.names) // MEASURED_LEVELS
    return jax.device_get(
        briefly(_measure)(parts.spec.env, take(stock.levels, ranks.astype(int)))
    ).counted()


@contextmanager
def _dispensable() -> Iterator[None]:
    """Log any error other than an interrupt, so that a failed picture does not end the run."""
    try:
        with blame(""):
            yield
    except (InputError, RunError) as error:
        log.warning("Pictures are left out: %s", error)
    except SystemExit as error:
        log.warning("Pictures are left out: %s", explain(error))


def _exhibits(parts: Parts, sampler: Tree) -> dict[str, LevelSet]:
    if not offers(parts.sampler, Exhibitor) or not offers(parts.spec.env, Pictured):
        return {}
    return {title: shelf for title, shelf in parts.sampler.exhibit(sampler).items() if shelf.names}


def _draw(env: Any, shelf: LevelSet, index: int) -> np.ndarray:
    state = jax.device_get(briefly(_opening_state)(env, take(shelf.levels, index)))
    return pictures.render(env, state)


def _opening_state(env: Env, level: Tree) -> Tree:
    return env.reset(jax.random.key(0), level)[0]


def _measure(env: Measured, levels: Tree) -> Tally:
    return Tally.of(under("buffer", env.measure_levels(levels)))
