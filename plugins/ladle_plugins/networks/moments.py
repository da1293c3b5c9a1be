"""Running means and variances, for standardising observations and rewards."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

import ladle
from ladle import kit

MAX_DEVIATIONS = 10
MAX_BYTE = 255


@ladle.record
class Moments:
    """With nothing counted, they leave values as they are."""

    mean: jax.Array
    variance: jax.Array
    count: jax.Array

    @classmethod
    def blank(cls, shape: tuple[int, ...] = ()) -> "Moments":
        return cls(mean=jnp.zeros(shape), variance=jnp.ones(shape), count=jnp.zeros(()))

    @property
    def std(self) -> jax.Array:
        return jnp.sqrt(self.variance + 1e-8)

    def including(self, values: jax.Array, mask: ArrayLike = True) -> "Moments":
        """Add values with any leading axes, where `mask` holds (Chan, Golub and LeVeque, 1979)."""
        batch = values.shape[: values.ndim - self.mean.ndim]
        mask, axes = jnp.broadcast_to(mask, batch), tuple(range(len(batch)))
        added = mask.sum(dtype=float)

        def average(x: jax.Array) -> jax.Array:
            return kit.select(mask, x, jnp.zeros_like(x)).sum(axes) / jnp.maximum(added, 1)

        mean = average(values)
        share, shift = added / jnp.maximum(self.count + added, 1), mean - self.mean
        within = (1 - share) * self.variance + share * average((values - mean) ** 2)
        return Moments(
            mean=self.mean + share * shift,
            variance=within + share * (1 - share) * shift**2,
            count=self.count + added,
        )

    def standardize(self, values: jax.Array) -> jax.Array:
        return ((values - self.mean) / self.std).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)


@ladle.record
class RunningMaximum:
    """Divides bytes by the largest one seen, or by 255 until one is positive.

    Pixels, small indices and flags all come out in [0, 1], although no dtype tells them apart.
    """

    maximum: jax.Array

    def including(self, values: jax.Array, mask: ArrayLike = True) -> "RunningMaximum":
        valid = kit.select(jnp.asarray(mask), values, jnp.zeros_like(values))
        return RunningMaximum(maximum=jnp.maximum(self.maximum, valid.max()))

    def standardize(self, values: jax.Array) -> jax.Array:
        return values / jnp.where(self.maximum > 0, self.maximum, MAX_BYTE)


@ladle.record
class ByteStatistics:
    """Converts a uint8 leaf to floats. `enabled` is false for networks trained on raw bytes."""

    inner: Moments | RunningMaximum
    enabled: jax.Array

    def including(self, values: jax.Array, mask: ArrayLike = True) -> "ByteStatistics":
        return ladle.replace(self, inner=self.inner.including(values.astype(float), mask))

    def standardize(self, values: jax.Array) -> jax.Array:
        floats = values.astype(float)
        return jnp.where(self.enabled, self.inner.standardize(floats), floats)


type Statistics = list[Moments | ByteStatistics | None]
"""One entry for each leaf of an observation. None leaves it unchanged."""


def observation_moments(spec: ladle.Spec, normalize: bool, encoder: object = None) -> Statistics:
    """Empty statistics for the observations that `encoder` reads.

    With `normalize`, floating-point leaves are standardised. For an encoder that declares
    `reads_floats`, so are uint8 leaves, which without `normalize` are scaled to [0, 1].
    """

    def create_statistics(leaf: jax.ShapeDtypeStruct) -> Moments | ByteStatistics | None:
        moments = Moments.blank(leaf.shape) if normalize else None
        if leaf.dtype == jnp.uint8 and getattr(encoder, "reads_floats", False):
            inner = moments or RunningMaximum(maximum=jnp.zeros(()))
            return ByteStatistics(inner=inner, enabled=jnp.array(True))
        return moments if jnp.issubdtype(leaf.dtype, jnp.floating) else None

    return [create_statistics(leaf) for leaf in spec.obs.leaves]


def migrate_byte_statistics(
    arrays: Mapping[str, np.ndarray],
    statistics: Statistics,
    field: str,
    *,
    sibling: str,
    sibling_rank: int = 0,
) -> dict[str, np.ndarray]:
    """Add disabled `ByteStatistics` to a checkpoint of format 1, whose networks read raw bytes.

    They are added as `field` of every record that has an array at the relative path `sibling`.
    Where that array has more than `sibling_rank` axes, the record is a stack of copies.
    """
    byte_statistics = [x if isinstance(x, ByteStatistics) else None for x in statistics]
    migrated = dict(arrays)
    for name, array in arrays.items():
        if name.endswith(f"/{sibling}"):
            stack_shape = array.shape[: array.ndim - sibling_rank]
            for path, leaf in jax.tree.leaves_with_path(byte_statistics):
                suffix = jax.tree_util.keystr(path, simple=True, separator="/")
                zeros = np.zeros(stack_shape + leaf.shape, leaf.dtype)
                migrated.setdefault(f"{name.removesuffix(sibling)}{field}/{suffix}", zeros)
    return migrated


def with_observations(moments: Statistics, obs: ladle.Tree, mask: ArrayLike = True) -> Statistics:
    pairs = zip(moments, jax.tree.leaves(obs), strict=True)
    return [None if kept is None else kept.including(leaf, mask) for kept, leaf in pairs]


def standardized(moments: Statistics, obs: ladle.Tree) -> ladle.Tree:
    leaves, structure = jax.tree.flatten(obs)
    pairs = zip(moments, leaves, strict=True)
    return jax.tree.unflatten(structure, [x if m is None else m.standardize(x) for m, x in pairs])
