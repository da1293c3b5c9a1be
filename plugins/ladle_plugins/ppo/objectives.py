"""The mathematics of PPO, GRPO and RLOO."""

import chex
import jax
import jax.numpy as jnp


def gae(
    reward: jax.Array,
    value: jax.Array,
    next_value: jax.Array,
    done: jax.Array,
    discount: float,
    trace_decay: float,
) -> jax.Array:
    """Generalised advantage estimates (Schulman et al., 2016) along the leading axis.

    δ = r + γV' − V and A = δ + γλ(1 − done)A'. `next_value` must be 0 where nothing follows. At
    a time-out it can instead be the value of the cut-off state, and the sum still stops there.
    """
    chex.assert_equal_shape([reward, value, next_value, done])

    def back(later: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        error, done = step
        advantage = error + discount * trace_decay * jnp.where(done, 0, later)
        return advantage, advantage

    errors = reward + discount * next_value - value
    return jax.lax.scan(back, jnp.zeros_like(errors[0]), (errors, done), reverse=True)[1]


def whitened(values: jax.Array, valid: jax.Array) -> jax.Array:
    """With mean 0 and spread 1 over the valid steps, and 0 elsewhere."""
    centred = jnp.where(valid, values - values.mean(where=valid), 0)
    return centred / (centred.std(where=valid) + 1e-5)


def group_relative(returns: jax.Array, scaled: bool) -> jax.Array:
    """(R − mean) / (std + 1e-4) along the last axis, with the n − 1 form of the std."""
    # Measuring from one member makes equal returns cancel exactly.
    offsets = returns - returns[..., :1]
    centred = offsets - offsets.mean(axis=-1, keepdims=True)
    return centred / (centred.std(axis=-1, ddof=1, keepdims=True) + 1e-4) if scaled else centred


def leave_one_out(returns: jax.Array) -> jax.Array:
    """Each return less the mean of the others along the last axis."""
    size = returns.shape[-1]
    return group_relative(returns, scaled=False) * size / (size - 1)


def clipped_surrogate(ratio: jax.Array, advantage: jax.Array, clip: float) -> jax.Array:
    """−min(qA, clip(q, 1 ± ε)A) for each step (Schulman et al., 2017)."""
    chex.assert_equal_shape([ratio, advantage])
    return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


def value_error(
    value: jax.Array, old_value: jax.Array, target: jax.Array, clip: float | None
) -> jax.Array:
    """Half the squared error, or that of the value held within `clip` of the old if it is worse."""
    chex.assert_equal_shape([value, old_value, target])
    error = (value - target) ** 2
    if clip is None:
        return error / 2
    held = old_value + jnp.clip(value - old_value, -clip, clip)
    return jnp.maximum(error, (held - target) ** 2) / 2
