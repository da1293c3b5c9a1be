"""Soft actor-critic (Haarnoja et al., 2018) as a `Learner`."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import ladle
from ladle import kit, setting
from ladle_plugins.networks.encoders import MLP, Activation, Encoder, dense, layers
from ladle_plugins.networks.moments import (
    Statistics,
    migrate_byte_statistics,
    observation_moments,
    standardized,
    with_observations,
)
from ladle_plugins.networks.scopes import apply, initialize
from ladle_plugins.optimizers.rules import Adam, Optimizer, descend, flat, pack
from ladle_plugins.optimizers.schedules import Constant, Schedule
from ladle_plugins.sac import replay
from ladle_plugins.sac.replay import Experience

REPORTED = ("critic_loss", "actor_loss", "q", "entropy", "temperature", "critic_grad_norm")


@ladle.record
class Critics:
    """The twins' parameters, their slow copy, and their optimiser's state."""

    params: ladle.Tree
    target: ladle.Tree
    optimizer: ladle.Tree


@ladle.record
class Soft:
    """All that a gradient step changes, besides the policy."""

    critics: Critics
    log_temperature: jax.Array
    actor_optimizer: ladle.Tree
    temperature_optimizer: ladle.Tree


@ladle.record
class SACState:
    """`inputs` scales the uint8 leaves of the observations that the critics read."""

    soft: Soft
    replay: kit.Ring
    era: jax.Array
    inputs: Statistics


@ladle.component
class SAC:
    """Soft actor-critic, with twin critics, a tuned temperature and replay inside the graph.

    Replayed transitions are paid by the present reward model. When that model begins a new era,
    the critics start afresh and take `restart_steps` more gradient steps.
    """

    learning_rate: float = setting(default=3e-4, doc="Of actor, critics and α.", minimum=0)
    schedule: Schedule = ladle.slot("schedule", default=Constant(), doc="Scales the rate.")
    optimizer: Optimizer = ladle.slot("optimizer", default=Adam(eps=1e-8), doc="The update rule.")
    discount: float = setting(default=0.99, doc="γ.", minimum=0, maximum=1)
    bootstrap_timeouts: bool = setting(default=True, doc="False takes a time-out for an ending.")
    target_rate: float = setting(default=0.005, doc="τ, for each step.", above=0, maximum=1)
    temperature: float = setting(default=0.1, doc="α at the start.", above=0)
    target_entropy: float = setting(default=-1.0, doc="For each dimension of the action.")
    capacity: int = setting(default=1_000_000, doc="Transitions kept.", minimum=1, maximum=10**8)
    batch_size: int = setting(default=256, doc="Transitions in a gradient step.", minimum=1)
    gradient_steps: int | None = setting(
        default=None, doc="For each rollout. By default, one for each step in it.", minimum=1
    )
    start_steps: int = setting(default=1000, doc="Transitions to gather first.", minimum=0)
    restart_steps: int = setting(default=100, doc="Extra steps for fresh critics.", minimum=0)
    critic_encoder: Encoder = ladle.slot("encoder", default=MLP(), doc="Reads the observation.")
    critic_sizes: tuple[int, ...] = setting(
        default=(256, 256), doc="Layers over those features and the action.", minimum=1
    )
    critic_activation: Activation = setting(default="relu", doc="Follows each layer.")
    spec: ladle.Spec = ladle.wired()

    def check(self) -> Iterator[ladle.Problem]:
        if "reparameterized" not in self.spec.provides or self.spec.recurrent:
            message = 'needs differentiable continuous actions and no memory. Set policy = "actor".'
            yield ladle.Problem("", message)
        if not self.spec.replayable:
            message = "replays single steps, which this reward model cannot pay. Change one."
            yield ladle.Problem("", message)
        if self.spec.rollout.mode == "once":
            yield ladle.Problem("", "would replay the padding of `once` mode. Use another mode.")
        if self.start_steps > self.capacity:
            yield ladle.Problem("start_steps", "exceeds the capacity, so nothing is learned.")

    def init(self, key: jax.Array, variables: ladle.Variables) -> SACState:
        rule, log_temperature = self.optimizer.at(0.0), jnp.log(self.temperature)
        soft = Soft(
            critics=self._new_critics(key),
            log_temperature=log_temperature,
            actor_optimizer=rule.init(flat(variables.params)),
            temperature_optimizer=rule.init(log_temperature),
        )
        ring = replay.empty(self.spec, self.capacity)
        inputs = observation_moments(self.spec, normalize=False, encoder=self.critic_encoder)
        return SACState(soft=soft, replay=ring, era=jnp.int32(0), inputs=inputs)

    def migrate_arrays(
        self, arrays: Mapping[str, np.ndarray], format_version: int
    ) -> Mapping[str, np.ndarray]:
        inputs = observation_moments(self.spec, normalize=False, encoder=self.critic_encoder)
        return migrate_byte_statistics(arrays, inputs, "inputs", sibling="soft/log_temperature")

    def annotate(self, trajectory: ladle.Trajectory) -> dict[str, jax.Array]:
        return {}

    def remember(self, state: SACState, steps: ladle.Trajectory) -> SACState:
        final = steps.terminated if self.bootstrap_timeouts else steps.done
        ring = replay.remember(state.replay, steps, final)
        return ladle.replace(state, replay=ring, inputs=with_observations(state.inputs, steps.obs))

    def update(
        self,
        state: SACState,
        key: jax.Array,
        policy: ladle.Policy,
        variables: ladle.Variables,
        lesson: ladle.Lesson,
    ) -> tuple[SACState, ladle.Variables, ladle.Metrics]:
        steps, rate = lesson.trajectory, self.learning_rate * self.schedule(lesson.progress)
        ring = state.replay
        key, restart_key = jax.random.split(key)
        restart = lesson.era != state.era
        critics = jax.lax.cond(
            restart, self._new_critics, lambda _: state.soft.critics, restart_key
        )
        count = (self.gradient_steps or steps.reward.size) + restart * self.restart_steps
        count = jnp.where(ring.size >= self.start_steps, count, 0)

        def learn(index: jax.Array, carry: ladle.Tree) -> ladle.Tree:
            soft, variables, totals = carry
            size = self.spec.env.action_space.size
            bits = jax.random.bits(jax.random.fold_in(key, index), (self.batch_size, 1 + 2 * size))
            batch = replay.recall(ring, bits[:, 0], lesson)
            noise = ((bits[:, 1:] >> 9) + 0.5).reshape(-1, 2, size).swapaxes(0, 1) * 2.0**-23
            soft, variables, reported = self._step(
                soft, policy, variables, state.inputs, batch, noise, rate
            )
            return soft, variables, totals + reported

        start = (ladle.replace(state.soft, critics=critics), variables, jnp.zeros(len(REPORTED)))
        soft, variables, totals = jax.lax.fori_loop(0, count, learn, start)
        means = zip(REPORTED, totals / jnp.maximum(count, 1), strict=True)
        metrics = {name: ladle.Mean(value, count > 0) for name, value in means}
        state = ladle.replace(state, soft=soft, era=jnp.int32(lesson.era))
        return state, variables, {**metrics, "learning_rate": rate}

    def q(self, params: ladle.Tree, obs: ladle.Tree, action: jax.Array) -> jax.Array:
        """Both critics' values [2, B]."""
        return jnp.stack([apply(twin, self._critic, obs, action) for twin in params])

    def _step(
        self,
        soft: Soft,
        policy: ladle.Policy,
        variables: ladle.Variables,
        inputs: Statistics,
        batch: Experience,
        noise: jax.Array,
        rate: jax.Array,
    ) -> tuple[Soft, ladle.Variables, jax.Array]:
        """One step each for the critics, the actor and the temperature, in that order."""
        rule, temperature = self.optimizer.at(rate), jnp.exp(soft.log_temperature)
        columns = kit.take((batch, noise.swapaxes(0, 1)), None)

        def improve(state: ladle.Tree, params: ladle.Tree, gradient: ladle.Tree) -> ladle.Tree:
            vector, unflatten = pack(params)
            state, vector, norm = descend(rule, state, vector, gradient)
            return state, unflatten(vector), norm

        critics = soft.critics
        shared = (self, policy, variables, inputs, temperature, critics.params, critics.target)
        gradient, error, goal = self.spec.devices.mean(_critic_gradient, shared, columns)
        optimizer, twins, norm = improve(critics.optimizer, critics.params, gradient)
        target = optax.incremental_update(twins, critics.target, self.target_rate)

        gradient, loss, entropy = self.spec.devices.mean(
            _actor_gradient, (*shared[:5], twins), columns
        )
        actor_optimizer, params, _ = improve(soft.actor_optimizer, variables.params, gradient)
        excess = entropy - self.target_entropy * noise.shape[-1]
        tuner, log_temperature, _ = descend(
            rule, soft.temperature_optimizer, soft.log_temperature, excess
        )
        soft = Soft(
            critics=Critics(params=twins, target=target, optimizer=optimizer),
            log_temperature=log_temperature,
            actor_optimizer=actor_optimizer,
            temperature_optimizer=tuner,
        )
        reported = jnp.array([error, loss, goal, entropy, temperature, norm])
        return soft, ladle.replace(variables, params=params), reported

    def _critic(self, obs: ladle.Tree, action: jax.Array) -> jax.Array:
        features = jnp.concatenate([self.critic_encoder(obs), action], axis=-1)
        return dense(layers(features, self.critic_sizes, self.critic_activation), 1, gain=1.0)[:, 0]

    def _new_critics(self, key: jax.Array) -> Critics:
        blank = self.spec.transitions(1)
        both = jax.vmap(lambda key: initialize(key, self._critic, blank.obs, blank.action))
        stacked = both(jax.random.split(key))
        params = [kit.take(stacked, twin) for twin in range(2)]
        optimizer = self.optimizer.at(0.0).init(flat(params))
        return Critics(params=params, target=params, optimizer=optimizer)


def _act(
    policy: ladle.Policy, variables: ladle.Variables, obs: ladle.Tree, noise: jax.Array
) -> Any:
    return policy.step(variables, (), obs)[1].distribution.sample_with_log_prob(noise)


def _critic_gradient(shared: ladle.Tree, columns: ladle.Tree) -> ladle.Tree:
    """The gradient, the loss and the mean target."""
    sac, policy, variables, inputs, temperature, twins, targets = shared
    batch, noise = kit.take(columns, 0)
    seen = batch.transition
    action, log_prob = _act(policy, variables, seen.next_obs, noise[:, 0])
    ahead = sac.q(targets, standardized(inputs, seen.next_obs), action)
    goal = soft_target(batch.reward, batch.final, ahead, log_prob, temperature, sac.discount)

    def loss(params: ladle.Tree) -> jax.Array:
        return ((sac.q(params, standardized(inputs, seen.obs), seen.action) - goal) ** 2).mean()

    error, gradient = jax.value_and_grad(loss)(twins)
    return flat(gradient), error, goal.mean()


def _actor_gradient(shared: ladle.Tree, columns: ladle.Tree) -> ladle.Tree:
    """The gradient, the loss and the entropy."""
    (sac, policy, variables, inputs, temperature, twins), (batch, noise) = (
        shared,
        kit.take(columns, 0),
    )
    obs = batch.transition.obs

    def loss(params: ladle.Tree) -> tuple[jax.Array, jax.Array]:
        action, log_prob = _act(policy, ladle.replace(variables, params=params), obs, noise[:, 1])
        value = sac.q(twins, standardized(inputs, obs), action).min(axis=0)
        return (temperature * log_prob - value).mean(), -log_prob.mean()

    (value, entropy), gradient = jax.value_and_grad(loss, has_aux=True)(variables.params)
    return flat(gradient), value, entropy


def soft_target(
    reward: jax.Array,
    final: jax.Array,
    next_q: jax.Array,
    next_log_prob: jax.Array,
    temperature: jax.Array,
    discount: float,
) -> jax.Array:
    """r + γ(min Q′ − α log π′), or r alone where nothing follows. `next_q` is [2, B]."""
    return reward + discount * jnp.where(final, 0, next_q.min(axis=0) - temperature * next_log_prob)
