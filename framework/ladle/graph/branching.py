"""Doing nothing, at no cost."""

from collections.abc import Callable

import jax

from ladle.core.metrics import Tally
from ladle.core.trees import Tree, zeros


def when(
    condition: jax.Array | bool,
    function: Callable[..., tuple[Tree, Tally]],
    state: Tree,
    *arguments: Tree,
) -> tuple[Tree, Tally]:
    """`function(state, *arguments)`, or else the same state and empty metrics at no cost."""
    if condition is True:
        return function(state, *arguments)
    traced_once = jax.jit(function)
    _, metrics = traced_once.eval_shape(state, *arguments)
    return jax.lax.cond(
        condition, traced_once, lambda state, *_: (state, zeros(metrics)), state, *arguments
    )
