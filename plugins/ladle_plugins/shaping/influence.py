"""The mathematics of shaping, along the leading axis of arrays [T, ...].

Each shaping loss is −mean(c·q), where q estimates the opponent's return and depends on the agent's
log-probabilities l through a matrix J = ∂q/∂l. Its gradient is that of a policy gradient with
the advantages cJ, which these functions compute without forming J.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def earlier(values: jax.Array, decay: ArrayLike) -> jax.Array:
    """S with S₀ = 0 and Sₖ₊₁ = decay·Sₖ + valuesₖ."""

    def add(total: jax.Array, value: jax.Array) -> tuple[jax.Array, jax.Array]:
        return decay * total + value, total

    return jax.lax.scan(add, jnp.zeros_like(values[0]), values)[1]


def loaded(
    weight: jax.Array, surprise: jax.Array, discount: float, decay: float, current: bool
) -> jax.Array:
    """cJ for loaded DiCE (Farquhar et al., 2019), where `surprise` D is return less value.

    Jₜₖ = γ(γλ)^(k−t−1)·Dₖ for k > t, or with the `current` reward (γλ)^(k−t)·Dₖ for k ≥ t.
    """
    before = discount * earlier(weight, discount * decay)
    return surprise * (weight + decay * before if current else before)


def n_step_returns(reward: jax.Array, next_value: jax.Array, discount: float, n: int) -> jax.Array:
    """Σⱼ γʲ·uₜ₊ⱼ over j < n, plus γⁿ·Wₜ₊ₙ, for t = 0…T − n."""
    count, total = len(reward) - n + 1, next_value[n - 1 :]
    for j in reversed(range(n)):
        total = reward[j : j + count] + discount * total
    return total


def n_step(weight: jax.Array, reward: jax.Array, discount: float) -> jax.Array:
    """cJ for weights at t = 0…T − n, where Jₜₖ = Σ γ^(j−t)·uⱼ over k ≤ j < t + n, for k > t."""
    count, tail = len(weight), jnp.zeros_like(weight)
    total = jnp.zeros_like(reward, jnp.result_type(weight, reward, discount))
    for j in range(len(reward) - count, 0, -1):
        tail += discount**j * reward[j : j + count]
        total = total.at[j : j + count].add(weight * tail)
    return total


def sensitivity(
    q: jax.Array, action: jax.Array, estimate: jax.Array, temperature: float
) -> jax.Array:
    """∂log p/∂estimate, where p is the softmax of Q-values with the estimate for the action's."""
    chosen = action[..., None] == jnp.arange(q.shape[-1])
    chances = jax.nn.softmax(jnp.where(chosen, estimate[..., None], q) / temperature)
    return jnp.where(chosen, 0, chances).sum(axis=-1) / temperature
