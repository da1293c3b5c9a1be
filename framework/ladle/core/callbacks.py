"""Calling Python from inside the compiled graph, without losing its exceptions."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax
import numpy as np

from ladle.core.trees import Tree
from ladle.errors import RunError, explain

log = logging.getLogger("ladle")

# A list of failures for each `failures_raised` that is open.
_watchers: list[list[RunError]] = []


def on_host(name: str, function: Callable[..., Tree], shapes: Tree, *arguments: Tree) -> Tree:
    """`function(*arguments)` on NumPy arrays, which must be pure and return `shapes`.

    If it raises, a run stops with a `RunError` that opens with `name`. Under a user's own `jit`
    that error is logged, and the results are NaN. JAX never caches a graph that calls the host.
    """

    def guarded(*arguments: Tree) -> Tree:
        try:
            return function(*jax.tree.map(np.asarray, arguments))
        except Exception as error:
            why = error if isinstance(error, RunError) else f"failed with {explain(error)}."
            failure = RunError(f"{name}: {why}")
            failure.__cause__ = error
            if _watchers:
                _watchers[-1].append(failure)
            else:
                log.error("%s", failure)
            return jax.tree.map(_void, shapes)

    return jax.pure_callback(guarded, shapes, *arguments, vmap_method="sequential")


@contextmanager
def failures_raised() -> Iterator[None]:
    """Raise the first failure of `on_host` inside. The block must wait for its results."""
    _watchers.append([])
    try:
        yield
    finally:
        failures = _watchers.pop()
    if failures:
        raise failures[0]


def _void(shape: jax.ShapeDtypeStruct) -> np.ndarray:
    return np.full(shape.shape, np.nan if shape.dtype.kind == "f" else 0, shape.dtype)
