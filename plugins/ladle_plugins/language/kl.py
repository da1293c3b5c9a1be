"""The task's reward, less a penalty for leaving the reference model."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

import jax
import jax.numpy as jnp

import ladle
from ladle import kit, setting
from ladle_plugins.language.statistics import token_kl, with_spread
from ladle_plugins.networks.moments import Moments


@ladle.record
class KLState:
    coefficient: jax.Array
    scores: Moments
    task: ladle.Tree = None


def adapted(coefficient: jax.Array, kl: jax.Array, target: float, gain: float) -> jax.Array:
    """β(1 + g·clip(KL/target − 1, ±0.2)) (Ziegler et al., 2019)."""
    return coefficient * (1 + gain * jnp.clip(kl / target - 1, -0.2, 0.2))


@ladle.component
class KL:
    """Adds −β(log μ − log ρ) for each token, sampled from μ, where ρ is the frozen reference.

    If the learner has a KL term in its loss, as GRPO with `kl_weight`, this only logs the KL.
    """

    coefficient: float = setting(default=0.05, doc="β, in reward per nat, at first.", minimum=0)
    target_per_token: float | None = setting(
        default=None, doc="Adapt β to hold a token's mean KL, less mask_kl, here, in nats.", above=0
    )
    target_per_sequence: float | None = setting(
        default=None, doc="Adapt β to hold the mean KL of a whole text here instead.", above=0
    )
    gain: float = setting(
        default=0.1, doc="An iteration changes β by at most 0.2 times this.", above=0, maximum=4
    )
    normalize: bool = setting(
        default=False, doc="Standardise the texts' task rewards over the run."
    )
    with_kl_loss: bool = setting(
        default=False, doc="Apply the penalty even if the learner's loss has a KL term too."
    )
    task: ladle.RewardModel | None = ladle.slot(
        "reward", default=None, doc="Pays for the task in place of the environment."
    )
    spec: ladle.Spec = ladle.wired()

    needs: ClassVar = ("reference_log_prob", "log_mass")
    pointwise: ClassVar = False

    @property
    def interludes(self) -> Sequence[int]:
        return getattr(self.task, "interludes", ())

    def check(self) -> Iterator[ladle.Problem]:
        if self.target_per_token and self.target_per_sequence:
            yield ladle.Problem("", 'has two targets. Set one of them to "none".')
        if (self.target_per_token or self.target_per_sequence) and not self.coefficient:
            yield ladle.Problem("coefficient", "is 0, from where it cannot adapt. Raise it.")
        if self.coefficient and not self._applies_penalty:
            message = (
                f"{self.coefficient} is not applied, because learner.kl_weight puts the KL term in "
                'the loss. Set that to "none" to use this penalty instead, or set '
                "reward.with_kl_loss = true to use both."
            )
            yield ladle.Problem("coefficient", message, warning=True)

    def init(self, key: jax.Array) -> KLState:
        task = self.task and self.task.init(key)
        return KLState(coefficient=jnp.float32(self.coefficient), scores=Moments.blank(), task=task)

    def stage(self, state: KLState) -> ladle.Stage:
        """Until a task's model is ready, the policy writes its own texts and not random tokens."""
        stage = self.task.stage(state.task) if self.task else ladle.Stage()
        return ladle.replace(stage, random_play=False)

    def attend(self, state: KLState, folder: Path) -> KLState:
        return ladle.replace(state, task=self.task.attend(state.task, folder))  # type: ignore[union-attr]

    def reward(self, state: KLState, steps: ladle.Trajectory) -> jax.Array:
        task = self._task_reward(state, steps)
        if self.normalize:
            # Taking the mean from every token would pay for length.
            scores = state.scores.including(task.sum(axis=0))
            task = (task - steps.done * scores.mean) / scores.std
        return task - self._get_coefficient(state) * token_kl(steps)

    def update(
        self, state: KLState, key: jax.Array, steps: ladle.Trajectory, iteration: jax.Array
    ) -> tuple[KLState, ladle.Metrics]:
        kl, paid = token_kl(steps), self._task_reward(state, steps)
        per_sequence, applied = kl.sum(axis=0, where=steps.valid), self._get_coefficient(state)
        mask_kl = -steps.extras["log_mass"]
        metrics = {
            **with_spread("task", steps.env_reward.sum(axis=0)),
            **with_spread("kl", kl, steps.valid),
            **with_spread("kl_reward", -applied * per_sequence),
            "kl_per_sequence": ladle.Mean(per_sequence),
            "mask_kl": ladle.Mean(mask_kl, steps.valid),
            "coefficient": ladle.Last(applied),
        }
        coefficient = self._adapt_coefficient(state.coefficient, kl - mask_kl, steps.valid)
        after = KLState(coefficient=coefficient, scores=state.scores.including(paid.sum(axis=0)))
        if not self.task:
            return after, metrics

        task, reported = self.task.update(
            state.task, key, ladle.replace(steps, reward=paid), iteration
        )
        before = self.task.stage(state.task)
        # An untrained policy says nothing of β, nor an old reward of the new one's size.
        refitted = jnp.asarray(self.task.stage(task).version != before.version)
        return KLState(
            coefficient=jnp.where(before.ready, coefficient, state.coefficient),
            scores=kit.select(refitted, Moments.blank(), after.scores),
            task=task,
        ), {**reported, **metrics}

    @property
    def _applies_penalty(self) -> bool:
        return self.with_kl_loss or self.spec is None or "kl_loss" not in self.spec.provides

    def _get_coefficient(self, state: KLState) -> jax.Array:
        return state.coefficient if self._applies_penalty else jnp.zeros_like(state.coefficient)

    def _adapt_coefficient(
        self, coefficient: jax.Array, kl: jax.Array, valid: jax.Array
    ) -> jax.Array:
        """`kl` [T, B] excludes what masking adds. No β can remove that part, so with it β would
        grow without bound for any target below it."""
        if not self._applies_penalty:
            return coefficient
        if self.target_per_token is not None:
            return adapted(coefficient, kl.mean(where=valid), self.target_per_token, self.gain)
        if self.target_per_sequence is not None:
            per_sequence = kl.sum(axis=0, where=valid).mean()
            return adapted(coefficient, per_sequence, self.target_per_sequence, self.gain)
        return coefficient

    def _task_reward(self, state: KLState, steps: ladle.Trajectory) -> jax.Array:
        if not self.task:
            return steps.env_reward
        return jnp.where(steps.valid, self.task.reward(state.task, steps), 0)
