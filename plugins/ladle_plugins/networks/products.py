"""Matrix products whose gradients XLA computes quickly on a CPU."""

import jax


def weight_gradient(inputs: jax.Array, d_outputs: jax.Array) -> jax.Array:
    """The gradient of W in `inputs @ W`.

    XLA's kernel for a transposed operand is slow, so the barriers make it copy the narrower one.
    """
    rows, d_rows = (x.reshape(-1, x.shape[-1]) for x in (inputs, d_outputs))
    barrier = jax.lax.optimization_barrier
    if rows.shape[1] < d_rows.shape[1]:
        return barrier(rows.T) @ d_rows
    return barrier(barrier(d_rows.T) @ rows).T


def dot_general(inputs: jax.Array, weights: jax.Array, *_: object, **__: object) -> jax.Array:
    """For Flax's `Dense`."""
    return _product(inputs, weights)


@jax.custom_vjp
def _product(inputs: jax.Array, weights: jax.Array) -> jax.Array:
    return inputs @ weights


def _forward(inputs: jax.Array, weights: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    return inputs @ weights, (inputs, weights)


def _backward(saved: tuple[jax.Array, ...], d_outputs: jax.Array) -> tuple[jax.Array, jax.Array]:
    inputs, weights = saved
    return d_outputs @ weights.T, weight_gradient(inputs, d_outputs)


_product.defvjp(_forward, _backward)
