"""Learners without a critic, which compare episodes on the same level."""

from collections.abc import Iterator
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp

import ladle
from ladle import setting
from ladle_plugins.ppo.clipped import Clipped, Terms, log_ratio, weighted, with_extras
from ladle_plugins.ppo.objectives import group_relative, leave_one_out


@ladle.component
class Grouped(Clipped):
    """A group is the `rollout.lanes_per_level` episodes on one level."""

    num_epochs: int = setting(default=1, doc="Passes over each rollout.", minimum=1, maximum=10_000)
    num_minibatches: int = setting(default=1, doc="Splits the lanes.", minimum=1)

    provides: ClassVar = ("advantage",)
    whole_episodes: ClassVar = True

    def check(self) -> Iterator[ladle.Problem]:
        yield from super().check()
        if self.spec.rollout.lanes_per_level < 2:
            message = "compares episodes on one level. Set rollout.lanes_per_level to 2 or more."
            yield ladle.Problem("", message)

    def annotate(self, trajectory: ladle.Trajectory) -> dict[str, jax.Array]:
        returns = trajectory.reward.sum(axis=0).reshape(-1, self.spec.rollout.lanes_per_level)
        return {"advantage": jnp.broadcast_to(self.compare(returns).ravel(), trajectory.time.shape)}

    def compare(self, returns: jax.Array) -> jax.Array:
        """The advantages of episodes [groups, size]."""
        raise NotImplementedError


@ladle.component
class GRPO(Grouped):
    """Group relative policy optimisation (Shao et al., 2024)."""

    kl_weight: float | None = setting(
        default=None,
        doc="β of a term in the loss for KL to the reference. It replaces the reward kl's penalty.",
        minimum=0,
    )
    scale_by_std: bool = setting(
        default=True, doc="Divide by the group's spread. Dr. GRPO does not."
    )
    average: Literal["token", "sequence", "constant"] = setting(
        default="token",
        doc="token: over all valid steps (DAPO). sequence: within each episode first, as in the "
        "paper. constant: over lanes × max_steps (Dr. GRPO).",
    )

    @property
    def needs(self) -> tuple[str, ...]:
        return () if self.kl_weight is None else ("reference_log_prob",)

    @property
    def provides(self) -> tuple[str, ...]:  # type: ignore[override]
        """`kl_loss` tells a reward model that KL is already penalised."""
        return ("advantage", "kl_loss") if self.kl_weight else ("advantage",)

    def compare(self, returns: jax.Array) -> jax.Array:
        return group_relative(returns, self.scale_by_std)

    def minibatch(self, steps: ladle.Trajectory) -> ladle.Trajectory:
        if self.average == "constant":
            return with_extras(steps, weight=steps.valid)
        return weighted(steps, axis=0) if self.average == "sequence" else weighted(steps)

    def terms(self, decision: ladle.Decision, steps: ladle.Trajectory) -> Terms:
        log_prob = decision.distribution.log_prob(steps.action)
        terms = self.surrogate(log_ratio(log_prob, steps), steps.extras["advantage"])
        if self.kl_weight is None:
            return terms | {"loss": terms["policy_loss"]}
        gap = jnp.where(steps.valid, steps.extras["reference_log_prob"] - log_prob, 0)
        # The mean of exp(gap) is the reference's mass on the actions that the policy can sample.
        kl = jnp.expm1(gap) - gap + (1 - steps.extras.get("reference_mass", 1))
        return terms | {"loss": terms["policy_loss"] + self.kl_weight * kl, "kl_loss": kl}


@ladle.component
class RLOO(Grouped):
    """REINFORCE with a leave-one-out baseline (Ahmadian et al., 2024). An episode is one action."""

    def compare(self, returns: jax.Array) -> jax.Array:
        return leave_one_out(returns)

    def minibatch(self, steps: ladle.Trajectory) -> ladle.Trajectory:
        return weighted(steps, axis=0)

    def terms(self, decision: ladle.Decision, steps: ladle.Trajectory) -> Terms:
        whole = log_ratio(decision.distribution.log_prob(steps.action), steps).sum(axis=0)
        terms = self.surrogate(jnp.broadcast_to(whole, steps.time.shape), steps.extras["advantage"])
        return terms | {"loss": terms["policy_loss"]}
