"""A model's tensors, under the names that its files give them."""

from collections.abc import Mapping
from typing import Any

import attrs
import jax
import jax.numpy as jnp


@attrs.define
class Weights:
    """`adapters` has LoRA's pair (A, B) by layer, with its scale in B. Products use `dtype`."""

    tensors: Mapping[str, jax.Array]
    adapters: Mapping[str, tuple[jax.Array, jax.Array]] = attrs.Factory(dict)
    dtype: Any = jnp.float32

    def get(self, name: str, *shape: int) -> jax.Array:
        return self.tensors[name]

    def linear(
        self, name: str, x: jax.Array, size: int, bias: bool = False, inputs_first: bool = False
    ) -> jax.Array:
        """A layer whose matrix is [outputs, inputs], unless `inputs_first`."""
        shape = (x.shape[-1], size) if inputs_first else (size, x.shape[-1])
        y = self.product(x, self.get(f"{name}.weight", *shape), inputs_first)
        if name in self.adapters:
            down, up = self.adapters[name]
            y += self.product(self.product(x, down, True), up, True)
        return y + self.get(f"{name}.bias", size) if bias else y

    def product(self, x: jax.Array, matrix: jax.Array, inputs_first: bool = False) -> jax.Array:
        rows = x.reshape(-1, x.shape[-1]).astype(self.dtype)
        matrix = (matrix if inputs_first else matrix.T).astype(self.dtype)
        y = jnp.matmul(rows, matrix, preferred_element_type=jnp.float32)
        return y.reshape(*x.shape[:-1], matrix.shape[1])


@attrs.define
class Inventory(Weights):
    """Notes what a model asks for: each tensor's shape, and which layers have `inputs_first`."""

    tensors: Mapping[str, jax.Array] = attrs.Factory(dict)
    shapes: dict[str, tuple[int, ...]] = attrs.Factory(dict)
    layers: dict[str, bool] = attrs.Factory(dict)

    def get(self, name: str, *shape: int) -> jax.Array:
        self.shapes[name] = shape
        return jnp.zeros(shape)

    def linear(
        self, name: str, x: jax.Array, size: int, bias: bool = False, inputs_first: bool = False
    ) -> jax.Array:
        self.layers[name] = inputs_first
        return super().linear(name, x, size, bias, inputs_first)
