"""Assertions about what components return. They run while tracing, so they cost nothing later."""

import jax
import jax.numpy as jnp

from ladle.core.trees import Tree, named_leaves
from ladle.errors import Breach


def signature(tree: Tree) -> dict[str, str]:
    """Each leaf's dtype and shape by its path, as in `float32[5, 5]`."""
    types = {name: jax.typeof(leaf) for name, leaf in named_leaves(tree).items()}
    return {name: f"{kind.dtype}{list(kind.shape)}" for name, kind in types.items()}


def expect_shape(what: str, array: jax.Array, shape: tuple[int, ...], fix: str = "") -> None:
    if jnp.shape(array) != shape:
        raise Breach(f"{what} must have shape {shape}, not {jnp.shape(array)}. {fix}".strip())


def expect_leading(what: str, array: jax.Array, axes: tuple[int, ...]) -> None:
    if jnp.shape(array)[: len(axes)] != axes:
        raise Breach(f"{what} must have the leading axes {axes}, not {jnp.shape(array)}.")


def expect_dtype(what: str, array: jax.Array, kind: type) -> None:
    """`kind` is `jnp.floating`, `jnp.integer` or `np.bool`."""
    if not jnp.issubdtype(dtype := jnp.result_type(array), kind):
        raise Breach(f"{what} must be of a {kind.__name__} dtype, not {dtype}. Cast with astype.")


def expect_like(what: str, found: Tree, expected: Tree) -> None:
    """The two trees agree in structure, shapes and dtypes."""
    have, want = signature(found), signature(expected)
    for name in have | want:
        if have.get(name) != want.get(name):
            place = f" at [{name}]" if name else ""
            raise Breach(
                f"{what} must keep its form, but{place} it is {have.get(name, 'missing')} "
                f"instead of {want.get(name, 'absent')}."
            )
    if len({jax.tree.structure(found), jax.tree.structure(expected)}) > 1:
        raise Breach(f"{what} must keep its form, but its containers or static fields changed.")
