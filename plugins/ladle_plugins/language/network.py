"""A pretrained model, and the part of it that is trained."""

from typing import Any

import jax
import jax.numpy as jnp

import ladle
from ladle import kit
from ladle_plugins.language.models.weights import Weights
from ladle_plugins.language.pretrained import Pretrained


@ladle.record
class Network:
    """`frozen` has the published tensors. Trained parameters are all of them, or with a `rank`
    only LoRA's adapters (Hu et al., 2021), whose product is multiplied by `scale`."""

    model: Pretrained = kit.static()
    frozen: ladle.Tree
    rank: int | None
    scale: float
    dtype: str

    def init(self, key: jax.Array) -> ladle.Tree:
        if (rank := self.rank) is None:
            return self.frozen
        layers, adapters = self.model.inventory.layers, {}
        for name, own_key in zip(layers, jax.random.split(key, len(layers)), strict=True):
            inputs, outputs = self.frozen[f"{name}.weight"].shape[:: 1 if layers[name] else -1]
            down = jax.random.uniform(own_key, (inputs, rank), minval=-1) * inputs**-0.5
            adapters[name] = (down, jnp.zeros((rank, outputs)))
        return adapters

    def weights(self, params: ladle.Tree = None) -> Weights:
        """The model with these parameters, or without any the reference."""
        if params is None or self.rank is None:
            return Weights(params or self.frozen, dtype=self.dtype)
        adapters = {name: (down, up * self.scale) for name, (down, up) in params.items()}
        return Weights(self.frozen, adapters, self.dtype)

    def merged(self, params: ladle.Tree) -> dict[str, Any]:
        """The tensors of a plain model that computes the same."""
        weights, layers = self.weights(params), self.model.inventory.layers
        tensors = dict(weights.tensors)
        for name, (down, up) in weights.adapters.items():
            change = jnp.matmul(down, up, precision="highest")
            tensors[f"{name}.weight"] += change if layers[name] else change.T
        return tensors
