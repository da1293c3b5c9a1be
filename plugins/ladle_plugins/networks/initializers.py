"""Orthogonal weights, factorised one matrix at a time.

On a CPU, a batch of QR factorisations waits for XLA's thread pool from inside that pool. Two such
batches at once can take all its threads, and then wait for ever.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap


def orthogonal(gain: float) -> Callable[..., jax.Array]:
    """A Flax initialiser that is safe under `vmap`."""

    def initialize(key: jax.Array, shape: tuple[int, ...], dtype: Any = float) -> jax.Array:
        unit = jax.nn.initializers.orthogonal()
        return gain * sequential_vmap(lambda key: unit(key, shape, dtype))(key)

    return initialize


def orthogonal_blocks(key: jax.Array, size: int, count: int) -> jax.Array:
    """So many uniformly random orthogonal matrices (Mezzadri, 2007), side by side."""

    @sequential_vmap
    def orthogonalize(normal: jax.Array) -> jax.Array:
        q, r = jnp.linalg.qr(normal)
        return q * jnp.sign(r.diagonal())

    return jnp.hstack(jax.vmap(orthogonalize)(jax.random.normal(key, (count, size, size))))
