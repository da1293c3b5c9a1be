"""Choosing among tens of thousands of tokens."""

import jax
import jax.numpy as jnp

import ladle
from ladle import kit
from ladle_plugins.networks.distributions import FORBIDDEN

BLOCK = 256


@ladle.record
class TokenDistribution:
    """A categorical distribution with `logits` [..., V]. A forbidden token is never drawn."""

    logits: jax.Array

    def sample(self, noise: jax.Array) -> jax.Array:
        """Find the block and then the token, as one running sum over all of them is slow."""
        weights = jnp.exp(self.logits - self.logits.max(axis=-1, keepdims=True))
        padding = [(0, 0)] * noise.ndim + [(0, -weights.shape[-1] % BLOCK)]
        blocks = jnp.pad(weights, padding).reshape(*noise.shape, -1, BLOCK)
        block, rest = kit.invert(blocks.sum(axis=-1), noise)
        within = jnp.take_along_axis(blocks, block[..., None, None], axis=-2)[..., 0, :]
        return block * BLOCK + kit.invert(within, rest)[0]

    def mode(self) -> jax.Array:
        return self.logits.argmax(axis=-1)

    def log_prob(self, action: jax.Array) -> jax.Array:
        return jnp.take_along_axis(self.logits, action[..., None], -1)[..., 0] - self.log_total

    def entropy(self) -> jax.Array:
        log_probs = self.logits - self.log_total[..., None]
        return -(jnp.exp(log_probs) * log_probs).sum(axis=-1)

    @property
    def log_total(self) -> jax.Array:
        return jax.nn.logsumexp(self.logits, axis=-1)

    def only(self, allowed: jax.Array) -> "TokenDistribution":
        return TokenDistribution(logits=jnp.where(allowed, self.logits, FORBIDDEN))

    def top_k(self, count: int) -> jax.Array:
        """Which tokens are among the likeliest. Equal ones stay or go together."""
        best = jax.lax.top_k(self.logits, min(count, self.logits.shape[-1]))[0]
        return self.logits >= best.min(axis=-1, keepdims=True)

    def top_p(self, mass: float) -> jax.Array:
        """Which tokens have at most this much probability on likelier ones.

        Sorting would cost more than the model. Positive floats are ordered as their bits are, so
        the threshold is found exactly, one bit at a time.
        """
        chances = jax.nn.softmax(self.logits)
        bits = jax.lax.bitcast_convert_type(chances, jnp.int32)

        def narrow(place: jax.Array, least: jax.Array) -> jax.Array:
            trial = least | (1 << (29 - place))
            above = jnp.where(bits >= trial, chances, 0).sum(axis=-1, keepdims=True)
            return jnp.where(above > mass, trial, least)

        least = jax.lax.fori_loop(0, 30, narrow, jnp.zeros_like(bits[..., :1]))
        return (bits >= least) | (mass >= 1)
