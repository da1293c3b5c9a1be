"""PPO as a `Learner`."""

from collections.abc import Iterator
from typing import ClassVar, Protocol

import jax
import jax.numpy as jnp

import ladle
from ladle import setting
from ladle_plugins.ppo.clipped import Clipped, Terms, log_ratio, with_extras
from ladle_plugins.ppo.objectives import gae, value_error, whitened


class Shaper(Protocol):
    def strength(self, iteration: jax.Array | int) -> jax.Array:
        """The weight of shaping in this iteration."""

    def __call__(self, steps: ladle.Trajectory, discount: float) -> tuple[jax.Array, jax.Array]:
        """The agent's own advantages [T, B], and those of its actions' effect on the opponent.

        Both seats' `extras` have an `advantage`.
        """


def with_opponents_notes(learner: ladle.Learner, steps: ladle.Trajectory) -> ladle.Trajectory:
    opponent = with_extras(steps.opponent, **learner.annotate(steps.opponent))
    return ladle.replace(steps, opponent=opponent)


@ladle.component
class PPO(Clipped):
    """Proximal policy optimisation (Schulman et al., 2017) with generalised advantages."""

    discount: float = setting(default=0.99, doc="γ.", minimum=0, maximum=1)
    gae_lambda: float = setting(default=0.95, doc="λ.", minimum=0, maximum=1)
    bootstrap_timeouts: bool = setting(
        default=True, doc="Value what would have followed a time-out. False takes it for an ending."
    )
    value_clip: float | None = setting(default=0.2, doc="The value's free range.", above=0)
    value_weight: float = setting(default=0.5, doc="Weight of the value loss.", minimum=0)
    entropy_weight: float = setting(default=0.01, doc="Weight of the entropy bonus.", minimum=0)
    normalize_advantages: bool = setting(default=True, doc="Standardise them over each rollout.")
    shaper: Shaper | None = ladle.slot("shaper", default=None, doc="Shapes a game's opponent.")

    needs: ClassVar = ("value",)
    provides: ClassVar = ("advantage", "target")

    def check(self) -> Iterator[ladle.Problem]:
        yield from super().check()
        if self.normalize_advantages and self.spec.rollout.steps_per_update == 1:
            message = (
                "is true, but a rollout has one step, whose standardised advantage is always 0. "
                "Raise rollout.num_envs or rollout.num_steps."
            )
            yield ladle.Problem("normalize_advantages", message)

    def annotate(self, trajectory: ladle.Trajectory) -> dict[str, jax.Array]:
        value, next_value = trajectory.extras["value"], trajectory.extras["next_value"]
        if not self.bootstrap_timeouts:
            next_value = jnp.where(trajectory.truncated, 0, next_value)
        advantage = gae(
            trajectory.reward, value, next_value, trajectory.done, self.discount, self.gae_lambda
        )
        return {"advantage": advantage, "target": advantage + value}

    def batch(self, lesson: ladle.Lesson) -> ladle.Trajectory:
        steps = lesson.trajectory
        if not self.shaper:
            return steps
        own, shaping = self.shaper(with_opponents_notes(self, steps), self.discount)
        return with_extras(steps, advantage=own + self.shaper.strength(lesson.iteration) * shaping)

    def minibatch(self, steps: ladle.Trajectory) -> ladle.Trajectory:
        # Centring the advantages of a single episode would remove how good that episode was.
        is_single_episode = self.spec.rollout.mode == "once" and steps.time.shape[1] == 1
        if self.normalize_advantages and not is_single_episode:
            steps = with_extras(steps, advantage=whitened(steps.extras["advantage"], steps.valid))
        return super().minibatch(steps)

    def terms(self, decision: ladle.Decision, steps: ladle.Trajectory) -> Terms:
        choices, old = decision.distribution, steps.extras
        terms = self.surrogate(log_ratio(choices.log_prob(steps.action), steps), old["advantage"])
        value = jnp.where(steps.valid, decision.extras["value"], 0)
        value_loss = value_error(value, old["value"], old["target"], self.value_clip)
        entropy = choices.entropy()
        loss = terms["policy_loss"] + self.value_weight * value_loss - self.entropy_weight * entropy
        return terms | {"loss": loss, "value_loss": value_loss, "entropy": entropy}
