"""A level's finished episodes, as a scorer sees them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from ladle.core.metrics import Mean
from ladle.core.records import Score, Trajectory
from ladle.core.trees import Tree, component_of, record
from ladle.errors import Breach, lacking


def episode_sums(
    values: jax.Array, first: jax.Array, start: jax.Array, discount: float = 1.0
) -> jax.Array:
    """Running sums [T, B] that begin anew with each episode. `start` is the sum before step 0."""

    def add(total: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        value, first = step
        total = jnp.where(first, 0, discount * total) + value
        return total, total

    start = jnp.asarray(start, jnp.result_type(start, values, discount))
    return jax.lax.scan(add, start, (values, first))[1]


def average_lane_episodes(values: jax.Array, done: jax.Array) -> Mean:
    """For each lane [B], the mean of `values` [T, B] over the steps on which `done` holds.

    If a lane begins with a reset and is long enough for any one episode, this is an unbiased
    estimate of an episode's expected value, although the last episode is cut off: given their
    number, the finished episodes are exchangeable (Glynn and Heidelberger, 1990). A mean over the
    episodes of several lanes is biased, because lanes with short episodes contribute more of them.
    """
    episode_counts = done.sum(axis=0)
    totals = jnp.where(done, values, 0).sum(axis=0)
    return Mean(totals / jnp.maximum(episode_counts, 1), episode_counts > 0)


@record
class Episodes:
    """Every step played on one level in one iteration, with leaves [T, lanes per level].

    Only finished episodes count. `weight` is one over the episode's length on their steps and 0
    on the unfinished tail. `returns` is the reward so far in the episode, so it is the whole
    undiscounted return where `done` holds. `episodes["value"]` reads `extras` or `info`.
    `others` has the episodes of the recipe's further agents on the same level.

    Means are taken within each lane and then over lanes, which keeps them unbiased.
    """

    done: jax.Array
    weight: jax.Array
    returns: jax.Array
    reward: jax.Array
    signals: dict[str, jax.Array]
    others: tuple[Any, ...] = ()

    @classmethod
    def of(cls, trajectory: Trajectory) -> "Episodes":
        """Find the episodes in lanes that all began with a reset."""

        def spread(share: jax.Array, step: Tree) -> tuple[jax.Array, jax.Array]:
            done, time = step
            share = jnp.where(done, 1 / (time + 1), share)
            return share, share

        done, reward = trajectory.done, trajectory.reward
        nothing = jnp.zeros(done.shape[1:])
        returns = episode_sums(reward, trajectory.first, nothing)
        _, weight = jax.lax.scan(spread, nothing, (done, trajectory.time), reverse=True)
        signals = trajectory.info | trajectory.extras
        return cls(done=done, weight=weight, returns=returns, reward=reward, signals=signals)

    def __getitem__(self, name: str) -> jax.Array:
        if name not in self.signals:
            raise Breach(lacking(name, self.signals))
        return self.signals[name]

    @property
    def count(self) -> jax.Array:
        return self.done.sum()

    @property
    def best_return(self) -> jax.Array:
        """Minus infinity if no episode finished."""
        return jnp.where(self.done, self.returns, -jnp.inf).max()

    @property
    def mean_return(self) -> jax.Array:
        return self.mean_at_end(self.returns)

    @property
    def mean_length(self) -> jax.Array:
        return self._average_totals(self.weight > 0)

    def mean(self, per_step: jax.Array) -> jax.Array:
        """The mean over episodes of the mean within each."""
        return self._average_totals(jnp.where(self.weight > 0, per_step, 0) * self.weight)

    def mean_at_end(self, per_step: jax.Array) -> jax.Array:
        """The mean over episodes of the value on the last step of each."""
        return self._average_totals(jnp.where(self.done, per_step, 0))

    def variance_at_end(self, per_step: jax.Array) -> jax.Array:
        """An unbiased estimate of the variance, over episodes, of the value on the last step.

        A scorer that uses it must set `min_episodes = 2`. With fewer episodes it is 0.
        """
        deviations = per_step - self.mean_at_end(per_step)
        mean_square = self.mean_at_end(deviations**2)
        # The deviations are from the estimated mean, so that estimate's variance is added back.
        lane_deviations, has_episodes = average_lane_episodes(deviations, self.done)
        lane_count = jnp.sum(has_episodes)
        pair_count = jnp.maximum(lane_count * (lane_count - 1), 1)
        between_lanes = jnp.square(lane_deviations).sum() / pair_count
        within_lane = mean_square / jnp.maximum(self.count - 1, 1)
        return mean_square + jnp.where(lane_count > 1, between_lanes, within_lane)

    def _average_totals(self, terms: jax.Array) -> jax.Array:
        """The mean over episodes of the sum of `terms`, which are 0 outside finished episodes."""
        episode_counts = self.done.sum(axis=0)
        lane_means = terms.sum(axis=0) / jnp.maximum(episode_counts, 1)
        return lane_means.sum() / jnp.maximum((episode_counts > 0).sum(), 1)


def scorer(function: Callable[..., jax.Array]) -> type:
    """Make a `Scorer` of a function from one level's `Episodes` to a number.

    Further parameters become settings, typed by their annotations or their defaults.
    """

    def score(self: Any, memo: Tree, episodes: Episodes) -> Score:
        return Score(value=self(episodes), valid=episodes.count > 0)

    return component_of(function, 1, blank_memo=lambda self: (), score=score)
