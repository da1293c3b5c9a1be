"""Simulated teachers, after B-Pref (Lee et al., 2021)."""

from typing import Protocol

import attrs
import jax
import jax.numpy as jnp

import ladle
from ladle import setting


class Judge(Protocol):
    def __call__(self, steps: ladle.Trajectory) -> jax.Array:
        """The rewards [T, B] by which a teacher judges."""


class Teacher(Protocol):
    @property
    def judge(self) -> Judge | None:
        """None judges by the environment's reward."""

    def answer(
        self, key: jax.Array, rewards: jax.Array, typical: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Labels [n], and which were not skipped, for the judged rewards [n, 2, L] of pairs.

        Padding comes first and is 0. `typical` is the recent mean return of L steps.
        """


@ladle.component
class Oracle:
    """Always prefers the higher return. The other simulated teachers each change one default.

    In order: skip if neither return exceeds the skip threshold; tie if they differ by less than
    the tie threshold; else compare discounted returns, and flip the answer by mistake.
    """

    judge: Judge | None = ladle.slot("judge", default=None, doc="Replaces the true reward.")
    rationality: float | None = setting(
        default=None, doc='β: A wins with chance σ(β(G_A − G_B)). "none" is infinite.', minimum=0
    )
    discount: float = setting(default=1.0, doc="γ, back from the last step.", minimum=0, maximum=1)
    mistakes: float = setting(default=0.0, doc="The chance of a flip.", minimum=0, maximum=1)
    skip_share: float = setting(
        default=0.0,
        doc="The skip threshold as a share of a typical return. If that is not positive, the "
        "share of each round's pairs to skip, lowest returns first.",
        minimum=0,
    )
    skip_below: float | None = setting(default=None, doc="An absolute skip threshold instead.")
    tie_share: float = setting(
        default=0.0, doc="The tie threshold as a share of a typical return's size.", minimum=0
    )
    tie_within: float | None = setting(default=None, doc="An absolute one instead.", minimum=0)
    soft: bool = setting(default=False, doc="Answer with the chance itself, not a draw from it.")

    def answer(
        self, key: jax.Array, rewards: jax.Array, typical: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        returns = rewards.sum(axis=-1)
        recalled = (rewards * self.discount ** jnp.arange(rewards.shape[-1])[::-1]).sum(axis=-1)
        lead = recalled[:, 0] - recalled[:, 1]
        if self.rationality is None:
            chance, tied = (lead > 0).astype(float), lead == 0
        else:
            chance, tied = jax.nn.sigmoid(self.rationality * lead), jnp.zeros(len(lead), bool)
        chance = self.mistakes + (1 - 2 * self.mistakes) * chance
        label = chance if self.soft else jax.random.bernoulli(key, chance).astype(float)

        within = self.tie_share * jnp.abs(typical) if self.tie_within is None else self.tie_within
        tied |= jnp.abs(returns[:, 0] - returns[:, 1]) < within
        relative = compute_skip_threshold(returns, typical, self.skip_share)
        floor = relative if self.skip_below is None else self.skip_below
        return jnp.where(tied, 0.5, label), returns.max(axis=-1) > floor


def compute_skip_threshold(returns: jax.Array, typical: jax.Array, fraction: float) -> jax.Array:
    """The return that one fragment of a pair must exceed, for a round's `returns` [n, 2].

    B-Pref's `fraction * typical` assumes that 0 is the worst return. Unless `typical` is positive,
    the threshold is instead the `fraction` quantile of the pairs' higher returns.
    """
    # A single pair would always be at its own quantile.
    sample = returns.max(axis=-1) if len(returns) > 1 else returns
    quantile = jnp.quantile(sample, jnp.minimum(fraction, 1), method="lower")
    return jnp.where(fraction > 0, jnp.where(typical > 0, fraction * typical, quantile), -jnp.inf)


def _with_default(name: str, value: float) -> float:
    field = getattr(attrs.fields(Oracle), name)  # type: ignore[arg-type]
    bounds = attrs.asdict(field.metadata["bounds"])
    return setting(default=value, doc=field.metadata["doc"], **bounds)


@ladle.component
class Stochastic(Oracle):
    """Draws its answer from the Bradley-Terry model."""

    rationality: float | None = _with_default("rationality", 1.0)


@ladle.component
class Mistake(Oracle):
    """Flips one answer in ten."""

    mistakes: float = _with_default("mistakes", 0.1)


@ladle.component
class Skip(Oracle):
    """Skips pairs in which both fragments have low returns."""

    skip_share: float = _with_default("skip_share", 0.1)


@ladle.component
class Equal(Oracle):
    """Calls close pairs a tie."""

    tie_share: float = _with_default("tie_share", 0.1)


@ladle.component
class Myopic(Oracle):
    """Remembers the end of a fragment best."""

    discount: float = _with_default("discount", 0.9)


@ladle.component
class Random(Oracle):
    """Flips a coin: the control, with which nothing should be learned."""

    rationality: float | None = _with_default("rationality", 0.0)
