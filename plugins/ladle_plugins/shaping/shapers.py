"""Changes to the advantage that credit an action for what it teaches the opponent."""

from collections.abc import Iterator
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp

import ladle
from ladle import kit, setting
from ladle_plugins.ppo.objectives import gae, whitened
from ladle_plugins.shaping import influence


def _temperature() -> float:
    return setting(default=1.0, doc="τ of the softmax that models the opponent.", above=0)


def _current_reward() -> bool:
    doc = "Credit an action with the opponent's return from its own step too."
    return setting(default=False, doc=doc)


@ladle.component
class Shaping:
    weight: float = setting(default=1.0, doc="w, beside the agent's own loss.", minimum=0)
    until: int | None = setting(default=None, doc="The last iteration that shapes.", minimum=0)
    spec: ladle.Spec = ladle.wired()

    reads: ClassVar[tuple[str, ...]] = ("value",)

    def check(self) -> Iterator[ladle.Problem]:
        lacking = [name for name in self.reads if f"opponent/{name}" not in self.spec.provides]
        if self.spec.num_seats == 1:
            message = (
                'the environment has one player, so there is nobody to shape. Set it to "none".'
            )
            yield ladle.Problem("", message)
        elif lacking:
            yield ladle.Problem(
                "",
                f"needs the opponent's {' and '.join(lacking)}, which it does not give. Oppose an "
                'agent whose policy does, such as "actor_q", or choose another shaper.',
            )

    def strength(self, iteration: jax.Array | int) -> jax.Array:
        return self.weight * jnp.asarray(self.until is None or iteration < self.until)


@ladle.component
class Loaded(Shaping):
    """Estimates the opponent's return by loaded DiCE."""

    decay: float = setting(default=0.9, doc="λ of loaded DiCE.", minimum=0, maximum=1)
    opponent_return: Literal["episode", "bootstrapped", "gae"] = setting(
        default="episode",
        doc="episode stops at the last step, as published. bootstrapped adds the value of what "
        "would follow. gae also mixes in values on the way.",
    )
    gae_lambda: float = setting(default=0.95, doc="λ of gae.", minimum=0, maximum=1)

    def surprise(self, other: ladle.Trajectory, discount: float) -> jax.Array:
        """D: the opponent's return from each step, less its value."""
        value, next_value = other.extras["value"], other.extras["next_value"]
        if self.opponent_return == "episode":
            next_value = jnp.where(other.done, 0, next_value)
        trace = self.gae_lambda if self.opponent_return == "gae" else 1.0
        return gae(other.reward, value, next_value, other.done, discount, trace)


@ladle.component
class LOQA(Loaded):
    """Learning with opponent Q-learning awareness (Aghajohari et al., 2024)."""

    temperature: float = _temperature()
    current_reward: bool = _current_reward()
    fixed_normalizer: bool = setting(
        default=False, doc="Pass no gradient through the softmax's sum."
    )

    @property
    def reads(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("value",) if self.fixed_normalizer else ("value", "q")

    def __call__(self, steps: ladle.Trajectory, discount: float) -> tuple[jax.Array, jax.Array]:
        own, other = steps.extras["advantage"], steps.opponent
        surprise, weight = self.surprise(other, discount), own / self.temperature
        if not self.fixed_normalizer:
            q, estimate = other.extras["q"], surprise + other.extras["value"]
            weight = own * influence.sensitivity(q, other.action, estimate, self.temperature)
        return own, influence.loaded(weight, surprise, discount, self.decay, self.current_reward)


@ladle.component
class LoadedAA(Loaded):
    """Raises the opponent's estimated return in proportion to the agent's own advantage."""

    current_reward: bool = _current_reward()

    def __call__(self, steps: ladle.Trajectory, discount: float) -> tuple[jax.Array, jax.Array]:
        own, surprise = steps.extras["advantage"], self.surprise(steps.opponent, discount)
        return own, influence.loaded(own, surprise, discount, self.decay, self.current_reward)


@ladle.component
class LoadedIOS(Loaded):
    """Like `loaded_aa` with the current reward, but only where the opponent beat its value."""

    def __call__(self, steps: ladle.Trajectory, discount: float) -> tuple[jax.Array, jax.Array]:
        own, surprise = steps.extras["advantage"], self.surprise(steps.opponent, discount)
        return own, influence.loaded(own * (surprise > 0), surprise, discount, self.decay, True)


@ladle.component
class NStep(Shaping):
    """LOQA with the opponent's n-step return."""

    n: int = setting(default=2, doc="Rewards before the value takes over.", minimum=1, maximum=256)
    temperature: float = _temperature()

    reads: ClassVar = ("value", "q")

    def check(self) -> Iterator[ladle.Problem]:
        yield from super().check()
        if self.n == 1:
            message = (
                "is 1, so the return holds no later action and has no gradient. Use 2 or more."
            )
            yield ladle.Problem("n", message)
        elif self.n > (most := self.spec.env.max_steps):
            yield ladle.Problem("n", f"is longer than an episode. Use at most {most}.")

    def __call__(self, steps: ladle.Trajectory, discount: float) -> tuple[jax.Array, jax.Array]:
        own, other, whole = steps.extras["advantage"], steps.opponent, steps.valid[self.n - 1 :]
        estimate = influence.n_step_returns(
            other.reward, other.extras["next_value"], discount, self.n
        )
        q, action, advantage = kit.take((other.extras["q"], other.action, own), slice(len(whole)))
        weight = advantage * whole * influence.sensitivity(q, action, estimate, self.temperature)
        # This loss is a mean over the whole windows only, of which there are fewer than steps.
        weight *= steps.valid.sum() / jnp.maximum(whole.sum(), 1)
        centred = other.reward - other.reward.mean(where=steps.valid)
        return own, influence.n_step(weight, centred, discount)


@ladle.component
class Alignment(Shaping):
    """Advantage Alignment (Duque et al., 2025): past advantages times the opponent's latest."""

    weighting: Literal["discounted", "mean"] = setting(
        default="discounted",
        doc="discounted sums the past as the paper does. mean averages it, and standardises both "
        "players' advantages first, as its authors' PPO does.",
    )

    def __call__(self, steps: ladle.Trajectory, discount: float) -> tuple[jax.Array, jax.Array]:
        own, theirs = both = jnp.stack([s.extras["advantage"] for s in (steps, steps.opponent)])
        if self.weighting == "discounted":
            return own, discount**2 * influence.earlier(own, discount) * theirs
        own, theirs = whitened(both, jnp.broadcast_to(steps.valid, both.shape))
        return own, influence.earlier(own, 1.0) / jnp.maximum(steps.time, 1) * theirs
