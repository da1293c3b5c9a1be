"""Calls to libraries whose code mixes explicit 32-bit dtypes with JAX's default dtypes."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax


@contextmanager
def disable_x64() -> Iterator[None]:
    """Use 32-bit defaults even with `JAX_ENABLE_X64=1`. As a decorator, it is re-entrant."""
    with jax.enable_x64(False):
        yield
