"""Giving Flax parameters to plain functions, so that components need not be modules."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax

import ladle


class Scope(nn.Module):
    """Calls a function inside a Flax module, so that the layers it makes get parameters."""

    @nn.compact
    def __call__(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)


def initialize(key: jax.Array, function: Callable[..., Any], *arguments: Any) -> ladle.Tree:
    return Scope().init(key, function, *arguments)["params"]


def apply(params: ladle.Tree, function: Callable[..., Any], *arguments: Any) -> Any:
    return Scope().apply({"params": params}, function, *arguments)
