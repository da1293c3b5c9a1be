"""Estimates of how much a level has to teach. Only finished episodes count."""

from collections.abc import Iterator
from typing import ClassVar

import jax
import jax.numpy as jnp

import ladle


@ladle.component
class MaxMC:
    """The best return ever seen on the level, less the predicted value (Jiang et al., 2021)."""

    needs: ClassVar = ("value",)

    def blank_memo(self) -> float:
        return -jnp.inf

    def score(self, memo: jax.Array, episodes: ladle.Episodes) -> ladle.Score:
        best, valid = jnp.maximum(memo, episodes.best_return), episodes.count > 0
        regret = episodes.mean(jnp.where(valid, best, 0) - episodes["value"])
        return ladle.Score(value=regret, valid=valid, memo=best)


@ladle.scorer
def pvl(episodes: ladle.Episodes) -> jax.Array:
    """Positive value loss: the mean of max(advantage, 0) (Jiang et al., 2021)."""
    return episodes.mean(jnp.maximum(episodes["advantage"], 0))


@ladle.scorer
def l1_value_loss(episodes: ladle.Episodes) -> jax.Array:
    """The mean size of the advantage (Jiang, Grefenstette and Rocktäschel, 2021)."""
    return episodes.mean(jnp.abs(episodes["advantage"]))


@ladle.scorer
def negative_return(episodes: ladle.Episodes) -> jax.Array:
    """Minus the mean return, as a minimax adversary is paid."""
    return -episodes.mean_return


@ladle.component
class Memoless:
    spec: ladle.Spec = ladle.wired()

    def blank_memo(self) -> tuple[()]:
        return ()


@ladle.component
class Spread(Memoless):
    """A scorer that compares the episodes on a level."""

    min_episodes: ClassVar = 2

    def check(self) -> Iterator[ladle.Problem]:
        rollout, max_steps = self.spec.rollout, self.spec.env.max_steps
        if rollout.steps_per_lane // max_steps * self.spec.lanes_per_score != 1:
            return
        fault = (
            f"needs 2 episodes on each level, but a slow level fits one episode of {max_steps} "
            f"steps in {rollout.steps_per_lane}."
        )
        if rollout.mode == "once":
            yield ladle.Problem("", f"{fault} Raise rollout.lanes_per_level to at least 2.")
        else:
            message = (
                f"{fault} Each lane therefore plays on to at least {2 * max_steps} steps. The "
                "extra steps are only scored, and are not counted in env_steps. Raise "
                "rollout.lanes_per_level to avoid their cost."
            )
            yield ladle.Problem("", message, warning=True)

    def score_variance(self, episodes: ladle.Episodes, per_step: jax.Array) -> ladle.Score:
        """The variance of `per_step` at the episodes' ends, if there are enough episodes."""
        valid = episodes.count >= self.min_episodes
        return ladle.Score(value=episodes.variance_at_end(per_step), valid=valid)


@ladle.component
class ContinuousLearnability(Spread):
    """The variance of the episodes' returns. For returns of 0 or 1 it is `learnability`."""

    def score(self, memo: tuple[()], episodes: ladle.Episodes) -> ladle.Score:
        return self.score_variance(episodes, episodes.returns)


@ladle.component
class Learnability(Spread):
    """p(1 − p), where p is the probability of success (Rutherford et al., 2024)."""

    needs: ClassVar = ("success",)

    def score(self, memo: tuple[()], episodes: ladle.Episodes) -> ladle.Score:
        return self.score_variance(episodes, episodes["success"])


@ladle.component
class Regret(Memoless):
    """The other agents' best return less the first agent's mean (Dennis et al., 2020)."""

    def check(self) -> Iterator[ladle.Problem]:
        if len(self.spec.agents) < 2:
            message = (
                "compares two agents. Add the tables [agents.protagonist] and [agents.antagonist]."
            )
            yield ladle.Problem("", message)

    def score(self, memo: tuple[()], episodes: ladle.Episodes) -> ladle.Score:
        best = jnp.array([other.best_return for other in episodes.others]).max()
        valid = (episodes.count > 0) & (best > -jnp.inf)
        return ladle.Score(value=jnp.where(valid, best, 0) - episodes.mean_return, valid=valid)


@ladle.component
class Mix:
    """A weighted sum of scorers, which has evidence only where they all do."""

    scorers: tuple[ladle.Scorer, ...] = ladle.slot("scorer", doc="The terms.")
    weights: tuple[float, ...] = ladle.setting(doc="One for each scorer.")

    def check(self) -> Iterator[ladle.Problem]:
        if not self.scorers:
            yield ladle.Problem("scorers", "is empty. Name at least one.")
        elif len(self.weights) != len(self.scorers):
            message = f"has {len(self.weights)} for {len(self.scorers)} scorers. Give one each."
            yield ladle.Problem("weights", message)

    def blank_memo(self) -> ladle.Tree:
        return [scorer.blank_memo() for scorer in self.scorers]

    def score(self, memo: ladle.Tree, episodes: ladle.Episodes) -> ladle.Score:
        terms = [scorer.score(m, episodes) for scorer, m in zip(self.scorers, memo, strict=True)]
        return ladle.Score(
            value=(jnp.array(self.weights) * jnp.array([term.value for term in terms])).sum(),
            valid=jnp.array([term.valid for term in terms]).all(),
            memo=[term.memo for term in terms],
        )


@ladle.component
class Effort:
    """The mean length of an episode, on a level that was ever solved, and else 0.

    Where every step costs, that is a regret which needs no critic, and which is highest on levels
    that are known to be solvable but are solved slowly or seldom.
    """

    needs: ClassVar = ("success",)

    def blank_memo(self) -> bool:
        return False

    def score(self, memo: jax.Array, episodes: ladle.Episodes) -> ladle.Score:
        solvable = memo | (episodes.mean_at_end(episodes["success"]) > 0)
        value = solvable * episodes.mean_length
        return ladle.Score(value=value, valid=episodes.count > 0, memo=solvable)
