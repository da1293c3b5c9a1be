import jax
import jax.numpy as jnp

import ladle
from ladle import kit


@ladle.component
class Example:
    """Plays the best levels of each iteration again in the next, beside new ones."""

    share: float = ladle.setting(default=0.25, doc="Of the levels to keep.", minimum=0, maximum=1)
    spec: ladle.Spec = ladle.wired()

    origins = ("new", "kept")
    uses_scores = True

    def init(self, key: jax.Array) -> tuple[ladle.Tree, jax.Array]:
        """The state is the latest levels, and which of them to keep."""
        count = self.spec.num_levels
        return self.spec.level.zeros(count), jnp.zeros(count, bool)

    def propose(
        self, state: ladle.Tree, key: jax.Array, progress: jax.Array
    ) -> tuple[ladle.Tree, ladle.Plan]:
        levels, kept = state
        levels = kit.select(kept, levels, self.spec.sample_levels(key))
        return state, ladle.Plan(levels=levels, origin=kept.astype(int))

    def observe(
        self, state: ladle.Tree, plan: ladle.Plan, score: ladle.Score
    ) -> tuple[ladle.Tree, ladle.Metrics]:
        rank = jnp.where(score.valid, -score.value, jnp.inf).argsort().argsort()
        kept = score.valid & (rank < self.share * len(rank))
        return (plan.levels, kept), {"kept_score": ladle.Mean(score.value, kept)}
