"""Factors on the learning rate over the course of a run."""

from typing import Protocol

import jax
import jax.numpy as jnp
import optax

import ladle


class Schedule(Protocol):
    def __call__(self, progress: jax.Array) -> jax.Array:
        """The factor once this share of the run's possible updates has been made."""


def _end(default: float, minimum: float | None = None, above: float | None = None) -> float:
    doc = "The factor at the end of the run."
    return ladle.setting(default=default, doc=doc, minimum=minimum, above=above)


def _warmup() -> float:
    doc = "The share of the run over which the factor is also ramped up from 0."
    return ladle.setting(default=0.0, doc=doc, minimum=0, maximum=1)


def _ramp(progress: jax.Array, warmup: float) -> jax.Array:
    return jnp.where(progress < warmup, progress / jnp.maximum(warmup, 1e-30), 1)


@ladle.component
class Constant:
    """Keeps the learning rate."""

    warmup: float = _warmup()

    def __call__(self, progress: jax.Array) -> jax.Array:
        return _ramp(progress, self.warmup)


@ladle.component
class Linear:
    """Falls in a straight line."""

    end: float = _end(0.0, minimum=0)
    warmup: float = _warmup()

    def __call__(self, progress: jax.Array) -> jax.Array:
        return _ramp(progress, self.warmup) * optax.linear_schedule(1.0, self.end, 1)(progress)


@ladle.component
class Cosine:
    """Falls along half a cosine wave."""

    end: float = _end(0.0, minimum=0)
    warmup: float = _warmup()

    def __call__(self, progress: jax.Array) -> jax.Array:
        decay = optax.cosine_decay_schedule(1.0, 1, alpha=self.end)
        return _ramp(progress, self.warmup) * decay(progress)


@ladle.component
class Exponential:
    """Falls by the same ratio at each update."""

    end: float = _end(0.1, above=0)
    warmup: float = _warmup()

    def __call__(self, progress: jax.Array) -> jax.Array:
        return _ramp(progress, self.warmup) * self.end ** jnp.minimum(progress, 1)
