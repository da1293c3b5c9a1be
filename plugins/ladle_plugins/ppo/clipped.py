"""Epochs of minibatch descent on a clipped probability ratio."""

from collections.abc import Iterator
from typing import Literal

import jax
import jax.numpy as jnp
import optax

import ladle
from ladle import kit, setting
from ladle_plugins.optimizers.rules import Adam, Optimizer, descend, flat, pack
from ladle_plugins.optimizers.schedules import Constant, Schedule
from ladle_plugins.ppo.objectives import clipped_surrogate

MAX_INDEX_BITS = 16

type Terms = dict[str, jax.Array]


@ladle.component
class Clipped:
    """What PPO, GRPO and RLOO share. Each adds `annotate`, and its own terms to the loss."""

    learning_rate: float = setting(default=3e-4, doc="Before the schedule's factor.", minimum=0)
    schedule: Schedule = ladle.slot("schedule", default=Constant(), doc="Scales the rate.")
    optimizer: Optimizer = ladle.slot("optimizer", default=Adam(), doc="The update rule.")
    max_grad_norm: float | None = setting(default=0.5, doc="Clips the global norm.", above=0)
    num_epochs: int = setting(default=4, doc="Passes over each rollout.", minimum=1, maximum=10_000)
    num_minibatches: int = setting(
        default=4,
        doc="Splits lanes if the policy has memory or the mode is once, and steps if not.",
        minimum=1,
    )
    num_microbatches: int | Literal["auto"] = setting(
        default="auto",
        doc="Computes a minibatch's gradient in parts, to save memory. auto splits only a large "
        "one on a CPU, for its caches.",
        minimum=1,
    )
    clip: float = setting(default=0.2, doc="ε, the probability ratio's free range.", above=0)
    spec: ladle.Spec = ladle.wired()

    def check(self) -> Iterator[ladle.Problem]:
        rollout = self.spec.rollout
        count, what = rollout.steps_per_update, "steps of a rollout (num_envs × num_steps)"
        if self._by_lane:
            count, what = rollout.num_envs, "lanes (rollout.num_envs), which stay whole"
        size, left_over = divmod(count, self.num_minibatches)
        if left_over:
            message = f"{self.num_minibatches} must divide the {count} {what}."
            yield ladle.Problem("num_minibatches", message)
        elif self.num_microbatches != "auto" and size % self.num_microbatches:
            message = f"{self.num_microbatches} must divide a minibatch's size, {size}."
            yield ladle.Problem("num_microbatches", message)

    def init(self, key: jax.Array, variables: ladle.Variables) -> optax.OptState:
        return self.optimizer.at(self.learning_rate).init(flat(variables.params))

    def update(
        self,
        state: optax.OptState,
        key: jax.Array,
        policy: ladle.Policy,
        variables: ladle.Variables,
        lesson: ladle.Lesson,
    ) -> tuple[optax.OptState, ladle.Variables, ladle.Metrics]:
        rate = self.learning_rate * self.schedule(lesson.progress)
        batch = self._in_columns(self.minibatch(self.batch(lesson)))
        start, unpack = pack(variables.params)
        gather = self.spec.devices.in_turn(_columns)

        def learn(carry: ladle.Tree, columns: jax.Array) -> tuple[ladle.Tree, Report]:
            state, params = carry
            part = batch if self.num_minibatches == 1 else gather(batch, columns)
            shared = (self, policy, ladle.replace(variables, params=unpack(params)))
            gradient, report = self.spec.devices.mean(
                _gradient, shared, part, self.num_microbatches
            )
            rule = self.optimizer.at(rate)
            state, params, norm = descend(rule, state, params, gradient, self.max_grad_norm)
            return (state, params), report.joined(grad_norm=norm)

        order = self._minibatches(key, batch.time.shape[1])
        (state, params), report = jax.lax.scan(learn, (state, start), order)
        metrics = dict(zip(report.names, report.values.T, strict=True)) | {"learning_rate": rate}
        # These are means over the valid steps, even if the loss's weights do not average to 1.
        for name in ("approx_kl", "clip_fraction"):
            metrics[name] /= batch.extras["weight"].mean()
        return state, ladle.replace(variables, params=unpack(params)), metrics

    def batch(self, lesson: ladle.Lesson) -> ladle.Trajectory:
        """The steps to learn from."""
        return lesson.trajectory

    def minibatch(self, steps: ladle.Trajectory) -> ladle.Trajectory:
        """The steps `weighted` for the minibatch losses.

        It gets the whole rollout, so that no statistic depends on `num_minibatches`.
        """
        return weighted(steps)

    def terms(self, decision: ladle.Decision, steps: ladle.Trajectory) -> Terms:
        """The `loss` [T, B] of each step, and other values to report."""
        raise NotImplementedError

    def surrogate(self, log_ratio: jax.Array, advantage: jax.Array) -> Terms:
        ratio = jnp.exp(log_ratio)
        return {
            "policy_loss": clipped_surrogate(ratio, advantage, self.clip),
            "approx_kl": ratio - 1 - log_ratio,
            "clip_fraction": jnp.abs(ratio - 1) > self.clip,
        }

    @property
    def _by_lane(self) -> bool:
        return self.spec.recurrent or self.spec.rollout.mode == "once"

    def _in_columns(self, steps: ladle.Trajectory) -> ladle.Trajectory:
        """The rollout with whatever may be shuffled on axis 1: lanes, or else single steps."""
        memory = kit.take(steps.memory, None)
        steps = ladle.replace(steps, memory=memory, next_obs=(), opponent=None)
        if self._by_lane:
            return steps
        return jax.tree.map(lambda x: x.reshape(1, steps.time.size, *x.shape[2:]), steps)

    def _minibatches(self, key: jax.Array, count: int) -> jax.Array:
        """The columns of every minibatch of every epoch."""
        order = shuffles(key, self.num_epochs, count)
        return order.reshape(self.num_epochs * self.num_minibatches, -1)


@ladle.record
class Report:
    """Named numbers as one vector, which is cheap to average and to stack."""

    names: tuple[str, ...]
    values: jax.Array

    def joined(self, **more: jax.Array) -> "Report":
        return Report(names=(*self.names, *more), values=jnp.hstack([self.values, *more.values()]))


def shuffles(key: jax.Array, count: int, size: int) -> jax.Array:
    """Random orders [count, size].

    Sorting one array is several times faster than sorting by keys, so each index rides in the low
    bits of its key, as long as that leaves enough to tell the minibatches apart.
    """
    places, bits = jnp.arange(size, dtype=jnp.uint32), (size - 1).bit_length()
    if bits > MAX_INDEX_BITS:
        return jax.random.permutation(key, jnp.tile(places, (count, 1)), axis=1, independent=True)
    keys = (jax.random.bits(key, (count, size), jnp.uint32) << bits) | places
    return (jnp.sort(keys, stable=False) & (2**bits - 1)).astype(jnp.int32)


def with_extras(steps: ladle.Trajectory, **extras: jax.Array) -> ladle.Trajectory:
    return ladle.replace(steps, extras=steps.extras | extras)


def weighted(steps: ladle.Trajectory, axis: int | tuple[int, ...] = (0, 1)) -> ladle.Trajectory:
    """With a `weight` that turns a mean along `axis` into one over the valid steps.

    Means of parts, on devices or in microbatches, can then be averaged.
    """
    return with_extras(steps, weight=steps.valid / steps.valid.mean(axis=axis))


def weighted_mean(steps: ladle.Trajectory, values: jax.Array) -> jax.Array:
    return (jnp.where(steps.valid, values, 0) * steps.extras["weight"]).mean(axis=(-2, -1))


def log_ratio(log_prob: jax.Array, steps: ladle.Trajectory) -> jax.Array:
    """Of the present policy to the one that acted, and 0 on padding."""
    return jnp.where(steps.valid, log_prob - steps.log_prob, 0)


def _columns(steps: ladle.Trajectory, columns: jax.Array) -> ladle.Trajectory:
    return kit.take(steps, (slice(None), columns))


def _gradient(
    shared: tuple[Clipped, ladle.Policy, ladle.Variables], batch: ladle.Trajectory
) -> tuple[ladle.Tree, Report]:
    learner, policy, variables = shared

    def loss(params: ladle.Tree, steps: ladle.Trajectory) -> tuple[jax.Array, Report]:
        steps = ladle.replace(steps, memory=kit.take(steps.memory, 0))
        terms = learner.terms(policy.unroll(ladle.replace(variables, params=params), steps), steps)
        means = weighted_mean(steps, jnp.array([*terms.values()]))
        return weighted_mean(steps, terms["loss"]), Report(names=tuple(terms), values=means)

    gradient, report = jax.grad(loss, has_aux=True)(variables.params, batch)
    return flat(gradient), report
