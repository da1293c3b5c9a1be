"""The Bradley-Terry model of a comparison (Christiano et al., 2017).

A label is the probability that the first fragment is the better, so a tie is ½.
"""

import chex
import jax
import jax.numpy as jnp


def margin(rewards: jax.Array, mask: jax.Array, discount: float = 1.0) -> jax.Array:
    """d = R_A − R_B, from rewards [..., 2, L]. Step t of a fragment is weighted by γᵗ."""
    chex.assert_axis_dimension(rewards, -2, 2)
    weights = discount ** jnp.maximum(jnp.cumsum(mask, axis=-1) - 1, 0)
    returns = (jnp.where(mask, rewards, 0) * weights).sum(axis=-1)
    return returns[..., 0] - returns[..., 1]


def loss(
    margin: jax.Array, label: jax.Array, smoothing: float = 0.0, noise: float = 0.0
) -> jax.Array:
    """The cross-entropy under P(A) = ε/2 + (1 − ε)σ(d), in log space and with no clipping."""
    label = smoothing + (1 - 2 * smoothing) * label

    def log_chance(d: jax.Array) -> jax.Array:
        return jnp.logaddexp(jnp.log(noise / 2), jnp.log1p(-noise) + jax.nn.log_sigmoid(d))

    return -(label * log_chance(margin) + (1 - label) * log_chance(-margin))


def agreement(margin: jax.Array, label: jax.Array, valid: jax.Array) -> jax.Array:
    """How many comparisons the margins get right, and out of how many. Ties are left out."""
    decided = valid & (label != 0.5)
    return jnp.array([(decided & ((margin > 0) == (label > 0.5))).sum(), decided.sum()], float)


def disagreement(margins: jax.Array) -> jax.Array:
    """The standard deviation of σ(d) over members, which lie on the leading axis."""
    return jax.nn.sigmoid(margins).std(axis=0)


def entropy(margins: jax.Array) -> jax.Array:
    """The mean over members of the binary entropy of σ(d)."""
    return loss(margins, jax.nn.sigmoid(margins)).mean(axis=0)
