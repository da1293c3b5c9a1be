"""Natural language policy optimisation (Ramamurthy et al., 2023)."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

import ladle
from ladle import kit, setting
from ladle_plugins.language.sampling import TokenDistribution


@ladle.record
class Delayed:
    """The policy's weights as they were `age` updates ago."""

    params: ladle.Tree
    age: jax.Array


@ladle.component
class NLPO:
    """Allows only the tokens that a delayed copy of the policy finds likely."""

    top_p: float = setting(
        default=0.9, doc="A token stays if likelier ones hold at most this.", minimum=0, maximum=1
    )
    min_allowed: int = setting(
        default=100,
        doc="So many of the likeliest always stay; with top_p = 0, no others.",
        minimum=1,
    )
    refresh_every: int = setting(default=5, doc="Updates between copies.", minimum=1)

    def init(self, params: ladle.Tree) -> Delayed:
        return Delayed(params=params, age=jnp.int32(0))

    def allowed(self, delayed: TokenDistribution, special_tokens: Sequence[int]) -> jax.Array:
        likely = delayed.top_p(self.top_p) | delayed.top_k(self.min_allowed)
        return likely.at[..., jnp.array(special_tokens, int)].set(True)

    def refresh(self, state: Delayed, params: ladle.Tree) -> Delayed:
        due = state.age + 1 >= self.refresh_every
        return kit.select(due, self.init(params), ladle.replace(state, age=state.age + 1))
