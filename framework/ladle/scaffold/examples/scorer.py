import jax
import jax.numpy as jnp

import ladle


@ladle.scorer
def example(episodes: ladle.Episodes, power: float = 2.0) -> jax.Array:
    """How much the returns on a level vary."""
    return episodes.mean_at_end(jnp.abs(episodes.returns - episodes.mean_return) ** power)
