"""What an action can be.

An observation that is a dict may mark the legal actions under `action_mask`. Built-in policies
and random play then take no others, unless none is legal.
"""

from collections.abc import Mapping
from typing import ClassVar

import attrs
import jax
import jax.numpy as jnp
import numpy as np

from ladle.core.trees import Tree


def action_mask(obs: Tree) -> jax.Array | None:
    """The boolean mask of legal actions, if `obs` has one. Any positive entry counts as legal."""
    mask = obs.get("action_mask") if isinstance(obs, Mapping) else None
    return None if mask is None else mask > 0


def invert(weights: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
    """An index in proportion to `weights` [..., n], and where within its share the noise fell.

    Rounding cannot pick one whose weight is 0.
    """
    ends = jnp.where(weights > 0, weights.cumsum(axis=-1), -1)
    point = noise[..., None] * ends.max(axis=-1, keepdims=True)
    index = (ends >= point).argmax(axis=-1, keepdims=True)
    end, weight = (jnp.take_along_axis(x, index, axis=-1) for x in (ends, weights))
    return index[..., 0], (1 - (end - point) / weight).clip(0, 1)[..., 0]


def _sample_legal_action(mask: jax.Array, existing: np.ndarray, noise: jax.Array) -> jax.Array:
    """A uniform index among the positive entries of `mask`, or among `existing` if it has none."""
    legal = (mask > 0) & existing
    legal = jnp.where(legal.any(axis=-1, keepdims=True), legal, existing)
    return invert(legal, noise)[0].astype(jnp.int32)


@attrs.frozen
class Discrete:
    """One action out of `num_actions`. A mask is [num_actions]."""

    num_actions: int

    shape: ClassVar[tuple[int, ...]] = ()
    dtype: ClassVar = "int32"

    def uniform(self, noise: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        if mask is None:
            return (noise * self.num_actions).astype(self.dtype)
        return _sample_legal_action(mask, np.ones(self.num_actions, bool), noise)

    def features(self, action: jax.Array) -> jax.Array:
        """The action as a network should read it."""
        return jax.nn.one_hot(action, self.num_actions)


@attrs.frozen
class MultiDiscrete:
    """One action out of each of `sizes`. A mask is [len(sizes), max(sizes)]."""

    sizes: tuple[int, ...]

    dtype: ClassVar = "int32"

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.sizes),)

    @property
    def existing(self) -> np.ndarray:
        """The mask that allows every action."""
        return np.arange(max(self.sizes)) < np.array(self.sizes)[:, None]

    def uniform(self, noise: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        if mask is None:
            return (noise * np.array(self.sizes)).astype(self.dtype)
        return _sample_legal_action(mask, self.existing, noise)

    def features(self, action: jax.Array) -> jax.Array:
        return jax.lax.collapse(jax.nn.one_hot(action, max(self.sizes)), -2)


@attrs.frozen
class Box:
    """A vector of actions from −1 to 1. The environment clips and scales them."""

    size: int

    dtype: ClassVar = "float32"

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    def uniform(self, noise: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        return (2 * noise - 1).astype(self.dtype)

    def features(self, action: jax.Array) -> jax.Array:
        """The action as it was executed."""
        return action.clip(-1, 1)


Space = Discrete | MultiDiscrete | Box
