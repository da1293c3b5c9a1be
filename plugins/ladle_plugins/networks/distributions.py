"""Distributions over actions."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

import ladle
from ladle import kit

# XLA adds up longer rows in blocks, so that their running sums need not rise steadily.
MAX_SUMMED_IN_ORDER = 16

# Finite, so that nothing is NaN, even if every action is forbidden.
FORBIDDEN = -1e9


@ladle.record
class Categorical:
    logits: jax.Array

    @classmethod
    def masked(cls, logits: jax.Array, mask: ArrayLike | None) -> "Categorical":
        return cls(logits=logits if mask is None else jnp.where(mask, logits, FORBIDDEN))

    def sample(self, noise: jax.Array) -> jax.Array:
        weights = jnp.exp(self.logits - self.logits.max(-1, keepdims=True))
        if weights.shape[-1] > MAX_SUMMED_IN_ORDER:
            return kit.invert(weights, noise)[0]
        # Scaling by the total, not by 1, keeps rounding from picking an impossible action.
        mass = jnp.cumsum(weights, axis=-1)
        return (mass[..., :-1] < noise[..., None] * mass[..., -1:]).sum(axis=-1)

    def mode(self) -> jax.Array:
        return self.logits.argmax(axis=-1)

    def log_prob(self, action: jax.Array) -> jax.Array:
        chosen = action[..., None] == jnp.arange(self.logits.shape[-1])
        return jnp.where(chosen, jax.nn.log_softmax(self.logits), 0).sum(axis=-1)

    def entropy(self) -> jax.Array:
        log_probs = jax.nn.log_softmax(self.logits)
        return -(jnp.exp(log_probs) * log_probs).sum(axis=-1)


@ladle.record
class MultiCategorical:
    """Independent choices, with logits [..., choices, options]."""

    parts: Categorical

    def sample(self, noise: jax.Array) -> jax.Array:
        return self.parts.sample(noise)

    def mode(self) -> jax.Array:
        return self.parts.mode()

    def log_prob(self, action: jax.Array) -> jax.Array:
        return self.parts.log_prob(action).sum(axis=-1)

    def entropy(self) -> jax.Array:
        return self.parts.entropy().sum(axis=-1)


@ladle.record
class Gaussian:
    """Independent normal distributions over the last axis."""

    mean: jax.Array
    log_std: jax.Array

    def sample(self, noise: jax.Array) -> jax.Array:
        return self.mean + jnp.exp(self.log_std) * math.sqrt(2) * jax.lax.erf_inv(2 * noise - 1)

    def mode(self) -> jax.Array:
        return self.mean

    def log_prob(self, action: jax.Array) -> jax.Array:
        distance = (action - self.mean) * jnp.exp(-self.log_std)
        return -(distance**2 / 2 + self.log_std + math.log(2 * math.pi) / 2).sum(axis=-1)

    def entropy(self) -> jax.Array:
        return (self.log_std + math.log(2 * math.pi * math.e) / 2).sum(axis=-1)


@ladle.record
class SquashedGaussian:
    """The tanh of a `Gaussian` (Haarnoja et al., 2018, appendix C)."""

    base: Gaussian

    def sample(self, noise: jax.Array) -> jax.Array:
        return jnp.tanh(self.base.sample(noise))

    def sample_with_log_prob(self, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Both are differentiable, and exact even where tanh saturates."""
        raw = self.base.sample(noise)
        return jnp.tanh(raw), self._log_prob_of_raw(raw)

    def mode(self) -> jax.Array:
        """The squashed mean."""
        return jnp.tanh(self.base.mean)

    def log_prob(self, action: jax.Array) -> jax.Array:
        return self._log_prob_of_raw(jnp.arctanh(action.clip(-0.999999, 0.999999)))

    def entropy(self) -> jax.Array:
        """The base's entropy plus the mean log-slope of tanh, by Gauss-Hermite quadrature."""
        points, weights = np.polynomial.hermite_e.hermegauss(16)
        raw = self.base.mean[..., None] + jnp.exp(self.base.log_std)[..., None] * points
        return self.base.entropy() + (_log_slope(raw) @ (weights / weights.sum())).sum(axis=-1)

    def _log_prob_of_raw(self, raw: jax.Array) -> jax.Array:
        return self.base.log_prob(raw) - _log_slope(raw).sum(axis=-1)


def _log_slope(x: jax.Array) -> jax.Array:
    """log(1 − tanh²x)."""
    return 2 * (math.log(2) - x - jax.nn.softplus(-2 * x))
