"""What components report. Metrics have fixed shapes and never enter the carried state."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ladle.core.trees import record, replace
from ladle.errors import Breach


class Mean(NamedTuple):
    """The mean of `values` where `mask` holds, over all iterations since the last row.

    What the mask hides may be NaN. If it hides everything, the metric is left out of the row.
    """

    values: ArrayLike
    mask: ArrayLike = True


class Last(Mean):
    """A `Mean` of which the log keeps only the newest iteration's, such as a buffer's size."""


type Metrics = Mapping[str, Mean | jax.Array]
"""A bare array is short for its `Mean`."""


# What the log needs for its counts: updates, and steps after episodes' ends, which are not steps.
UPDATES, PADDING_PLAYED, PADDING_TRAINED = "count/updates", "count/padding", "count/trained_padding"


def under(prefix: str, metrics: Metrics) -> dict[str, Mean | jax.Array]:
    for name, value in metrics.items():
        try:
            jnp.broadcast_shapes(*(jax.typeof(x).shape for x in _as_mean(value)))
        except (TypeError, ValueError):
            message = "must be an array, or a Mean of values and a mask that broadcast together."
            raise Breach(f'its metric "{name}" {message}') from None
    return {f"{prefix}/{name}": value for name, value in metrics.items()}


def _as_mean(metric: Mean | jax.Array) -> Mean:
    return metric if isinstance(metric, Mean) else Mean(metric)


@record
class Tally:
    """Metrics as one array [..., 2, names] of totals and counts, which is cheap to stack."""

    names: tuple[str, ...]
    is_last: tuple[bool, ...]
    sums: jax.Array

    @classmethod
    def of(cls, metrics: Metrics) -> "Tally":
        """Metrics of one shape are summed together, which spares XLA a kernel for each."""
        means = {name: _as_mean(metric) for name, metric in metrics.items()}
        shapes = {n: jnp.broadcast_shapes(*map(np.shape, mean)) for n, mean in means.items()}
        names, columns = sorted(means, key=shapes.__getitem__), [jnp.zeros((2, 0))]
        for shape, group in itertools.groupby(names, shapes.__getitem__):
            members = [means[name] for name in group]
            terms = [jnp.where(mask, values, 0.0) for values, mask in members]
            terms += [jnp.broadcast_to(mask, shape) for _, mask in members]
            columns.append(jnp.array(terms, jnp.float32).reshape(2, len(members), -1).sum(axis=-1))
        is_last = tuple(isinstance(means[name], Last) for name in names)
        return cls(names=tuple(names), is_last=is_last, sums=jnp.hstack(columns))

    @classmethod
    def joined(cls, tallies: Sequence["Tally"]) -> "Tally":
        return cls(
            names=tuple(name for tally in tallies for name in tally.names),
            is_last=tuple(flag for tally in tallies for flag in tally.is_last),
            sums=jnp.hstack([tally.sums for tally in tallies]),
        )

    def labelled(self, label: str) -> "Tally":
        """With `train/return` as `train/LABEL/return`, and so on."""
        return replace(self, names=tuple(n.replace("/", f"/{label}/", 1) for n in self.names))

    def pooled(self) -> "Tally":
        """Combine tallies that a scan has stacked."""
        sums = jnp.where(np.array(self.is_last), self.sums[-1], self.sums.sum(axis=0))
        return replace(self, sums=sums)

    def counted(self) -> dict[str, float]:
        """On the host, the means of the metrics that anything was counted for."""
        sums = zip(self.names, *self.sums.tolist(), strict=True)
        return {name: total / count for name, total, count in sorted(sums) if count}

    def means(self) -> dict[str, jax.Array]:
        """NaN where nothing was counted."""
        quotients = self.sums[..., 0, :] / self.sums[..., 1, :]
        return {name: quotients[..., index] for index, name in enumerate(self.names)}
