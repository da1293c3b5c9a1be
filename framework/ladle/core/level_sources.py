"""Loads a level source for training, from other random streams than evaluation suites use."""

from pathlib import Path
from typing import Any

import attrs

from ladle.core.protocols import LevelSource
from ladle.core.records import LevelSet
from ladle.core.trees import replace
from ladle.settings import Bounds, rebuilt, schema

# Below 2**31, so that a seed still fits an int32 after the exclusive or.
TRAINING_STREAM = 0x54524149


def load_training_levels(source: LevelSource) -> LevelSet:
    """The levels of `source`, drawn independently of a suite that has the same settings.

    `Spec.sample_levels` uses another stream, and so does a source's own generator if it is seeded
    by a setting named `seed`. A source that reads a path keeps its seed, which may define a split.
    """
    return rebuilt(source, _select_training_stream).load()


def _select_training_stream(part: Any, path: str) -> Any:
    changes = {
        field.name: replace(getattr(part, field.name), level_stream=TRAINING_STREAM)
        for field in attrs.fields(type(part))
        if "wired" in field.metadata
    }
    settings = {field.name: field for field in schema(type(part))}
    reads_path = any(isinstance(getattr(part, name), Path) for name in settings)
    if "seed" in settings and isinstance(part.seed, int) and not reads_path:
        seed = part.seed ^ TRAINING_STREAM
        if settings["seed"].metadata.get("bounds", Bounds()).admits(seed):
            changes["seed"] = seed
    return replace(part, **changes)
