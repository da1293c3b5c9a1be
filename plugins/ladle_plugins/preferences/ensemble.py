"""Reward networks, and fitting them to comparisons."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import ladle
from ladle import kit, setting
from ladle_plugins.networks.encoders import MLP, Activation, Encoder, dense
from ladle_plugins.networks.moments import (
    ByteStatistics,
    Moments,
    Statistics,
    migrate_byte_statistics,
    observation_moments,
    standardized,
    with_observations,
)
from ladle_plugins.networks.products import dot_general
from ladle_plugins.networks.scopes import apply, initialize
from ladle_plugins.optimizers.rules import AdamW, Optimizer, descend, flat, pack
from ladle_plugins.preferences import bradley_terry


@ladle.record
class Comparisons:
    """Pairs of fragments [n, 2, L], with a label [n] where `valid` holds."""

    transition: ladle.Transition
    mask: jax.Array
    label: jax.Array
    valid: jax.Array


@ladle.record
class Fitted:
    """All that a reward needs. `params` has the members on its leading axis."""

    params: ladle.Tree
    inputs: Statistics
    output: Moments


@ladle.component
class Ensemble:
    """Reward networks that each have their own start, their own shuffle and their own loss."""

    num_members: int = setting(default=3, doc="How many networks.", minimum=1, maximum=1000)
    reads: tuple[Literal["obs", "action", "next_obs"], ...] = setting(
        default=("obs", "action"), doc="The parts of a step that a network sees."
    )
    encoder: Encoder = ladle.slot("encoder", default=MLP(), doc="Reads each observation.")
    sizes: tuple[int, ...] = setting(default=(64, 64), doc="Hidden layers.", minimum=1)
    activation: Activation = setting(default="leaky_relu", doc="Follows each layer.")
    norm: Literal["none", "layer", "instance"] = setting(
        default="none",
        doc="Standardises each step's hidden units: layer with a learned scale and shift, "
        "instance without.",
    )
    dropout: float | None = setting(default=None, doc="While fitting.", minimum=0, maximum=0.99)
    squash: Literal["none", "tanh", "sigmoid"] = setting(default="none", doc="Bounds the output.")
    normalize_input: bool = setting(default=True, doc="Standardise observations.")
    output_std: float | None = setting(
        default=1.0,
        doc='Of what the agent gets, centred if episodes have one length. "none" is raw.',
        above=0,
    )
    std_weight: float = setting(
        default=0.0, doc="Adds the members' spread to their mean. Below 0 is pessimistic."
    )
    learning_rate: float = setting(default=1e-3, doc="Of each member.", minimum=0)
    optimizer: Optimizer = ladle.slot("optimizer", default=AdamW(eps=1e-8), doc="The update rule.")
    batch_size: int = setting(default=32, doc="Pairs in a gradient step.", minimum=1)
    discount: float = setting(
        default=1.0, doc="Weights a fragment's step t by γᵗ.", above=0, maximum=1
    )
    smoothing: float = setting(default=0.0, doc="Moves labels towards ½.", minimum=0, maximum=0.5)
    rater_noise: float = setting(
        default=0.0, doc="The assumed share of random answers.", minimum=0, maximum=0.99
    )
    stop_accuracy: float | None = setting(
        default=None, doc="Ends a fit once an epoch is more accurate.", minimum=0, maximum=1
    )
    spec: ladle.Spec = ladle.wired()

    def check(self) -> Iterator[ladle.Problem]:
        if not self.reads:
            yield ladle.Problem("reads", "is empty. Name at least one part.")

    def init(self, key: jax.Array) -> tuple[Fitted, ladle.Tree]:
        def member(key: jax.Array) -> ladle.Tree:
            params = initialize(key, self._network, self.spec.transitions(1), None)
            return params, self.optimizer.at(0.0).init(flat(params))

        params, optimizer = jax.vmap(member)(jax.random.split(key, self.num_members))
        inputs = self._create_input_statistics()
        return Fitted(params=params, inputs=inputs, output=Moments.blank()), optimizer

    def migrate_arrays(
        self, arrays: Mapping[str, np.ndarray], format_version: int
    ) -> Mapping[str, np.ndarray]:
        statistics = self._create_input_statistics()
        return migrate_byte_statistics(arrays, statistics, "inputs", sibling="output/count")

    def reward(self, fitted: Fitted, steps: ladle.Transition) -> jax.Array:
        """What the agent is paid. Normalising it never enters the loss."""
        paid = self._combine(self.members(fitted, steps))
        if self.output_std is None:
            return paid
        # Where episodes can end early, a shift would pay or charge for their length.
        centre = 0 if getattr(self.spec.env, "ends_early", True) else fitted.output.mean
        return (paid - centre) * (self.output_std / fitted.output.std)

    def members(self, fitted: Fitted, steps: ladle.Transition) -> jax.Array:
        """Each member's rewards [members, ...], for steps with any leading axes."""
        return jax.vmap(lambda params: self._member(params, fitted, steps, None))(fitted.params)

    def margins(self, fitted: Fitted, steps: ladle.Transition, mask: jax.Array) -> jax.Array:
        """Each member's margins [members, n] on pairs [n, 2, L]."""

        def one(pair: ladle.Tree) -> jax.Array:
            return bradley_terry.margin(self.members(fitted, pair[0]), pair[1], self.discount)

        return jax.lax.map(one, (steps, mask)).T

    def fit(
        self,
        fitted: Fitted,
        optimizer: ladle.Tree,
        key: jax.Array,
        data: Comparisons,
        num_epochs: jax.Array,
    ) -> tuple[Fitted, ladle.Tree, jax.Array]:
        """Train on the valid pairs. Also returns the last epoch's mean loss and accuracy.

        The moments of inputs and output are taken anew over every fragment that was asked about,
        so the reward stays the same function from one fit to the next.
        """
        blank = self._create_input_statistics()
        for index, (new, old) in enumerate(zip(blank, fitted.inputs, strict=True)):
            # Networks from a migrated checkpoint go on reading raw bytes.
            if isinstance(new, ByteStatistics) and isinstance(old, ByteStatistics):
                blank[index] = ladle.replace(new, enabled=old.enabled)
        fitted = ladle.replace(
            fitted, inputs=with_observations(blank, data.transition.obs, data.mask)
        )

        def unfinished(carry: ladle.Tree) -> jax.Array:
            epoch, *_, (_, accuracy) = carry
            return (epoch < num_epochs) & (
                accuracy <= (1 if self.stop_accuracy is None else self.stop_accuracy)
            )

        def epoch(carry: ladle.Tree) -> ladle.Tree:
            index, params, optimizer, _ = carry
            keys = jax.random.split(jax.random.fold_in(key, index), self.num_members)
            run = jax.vmap(self._epoch, (0, 0, 0, None, None))
            params, optimizer, sums = run(params, optimizer, keys, fitted, data)
            total, count, right, decided = sums.sum(axis=0)
            scores = jnp.array([total / jnp.maximum(count, 1), right / jnp.maximum(decided, 1)])
            return index + 1, params, optimizer, scores

        start = (0, fitted.params, optimizer, jnp.zeros(2))
        _, params, optimizer, scores = jax.lax.while_loop(unfinished, epoch, start)
        fitted = ladle.replace(fitted, params=params)
        paid = jax.lax.map(lambda pair: self._combine(self.members(fitted, pair)), data.transition)
        return (
            ladle.replace(fitted, output=Moments.blank().including(paid, data.mask)),
            optimizer,
            scores,
        )

    def _epoch(
        self,
        params: ladle.Tree,
        optimizer: ladle.Tree,
        key: jax.Array,
        fitted: Fitted,
        data: Comparisons,
    ) -> tuple[ladle.Tree, ladle.Tree, jax.Array]:
        """One member's pass over the valid pairs. Returns sums of loss, pairs, hits and tries."""
        size, count = min(self.batch_size, len(data.valid)), data.valid.sum()
        shuffle_key, key = jax.random.split(key)
        order = jnp.argsort(jax.random.uniform(shuffle_key, data.valid.shape) - data.valid)
        start, unflatten = pack(params)

        def learn(index: jax.Array, carry: ladle.Tree) -> ladle.Tree:
            vector, optimizer, sums = carry
            places = index * size + jnp.arange(size)
            batch, used = kit.take(data, order[places % len(order)]), places < count
            keys = jax.random.split(jax.random.fold_in(key, index), size)
            columns = kit.take((batch, used, keys), None)
            shared = (self, unflatten(vector), fitted, used.mean())
            gradient, found = self.spec.devices.mean(_gradient, shared, columns)
            rule = self.optimizer.at(self.learning_rate)
            optimizer, vector, _ = descend(rule, optimizer, vector, gradient)
            return vector, optimizer, sums + size * found

        vector, optimizer, sums = jax.lax.fori_loop(
            0, -(-count // size), learn, (start, optimizer, jnp.zeros(4))
        )
        return unflatten(vector), optimizer, sums

    def _create_input_statistics(self) -> Statistics:
        return observation_moments(self.spec, self.normalize_input, self.encoder)

    def _combine(self, rewards: jax.Array) -> jax.Array:
        return rewards.mean(axis=0) + self.std_weight * rewards.std(axis=0)

    def _member(
        self, params: ladle.Tree, fitted: Fitted, steps: ladle.Transition, key: jax.Array | None
    ) -> jax.Array:
        batch = steps.action.shape[: steps.action.ndim - len(self.spec.env.action_space.shape)]
        obs, next_obs = (standardized(fitted.inputs, x) for x in (steps.obs, steps.next_obs))
        rows = jax.tree.map(
            lambda x: x.reshape(-1, *x.shape[len(batch) :]),
            ladle.Transition(obs=obs, action=steps.action, next_obs=next_obs),
        )
        return apply(params, self._network, rows, key).reshape(batch)

    def _network(self, steps: ladle.Transition, key: jax.Array | None) -> jax.Array:
        """Rewards [B]. A key turns dropout on."""
        readers = {
            "obs": self.encoder,
            "action": self.spec.env.action_space.features,
            "next_obs": self.encoder,
        }
        x = jnp.concatenate([readers[part](getattr(steps, part)) for part in self.reads], axis=-1)
        for index, size in enumerate(self.sizes):
            x = nn.Dense(size, dot_general=dot_general)(x)
            if self.norm != "none":
                x = nn.LayerNorm(use_scale=self.norm == "layer", use_bias=self.norm == "layer")(x)
            x = getattr(nn, self.activation)(x)
            if key is not None and self.dropout is not None:
                kept = jax.random.bernoulli(
                    jax.random.fold_in(key, index), 1 - self.dropout, x.shape
                )
                x = jnp.where(kept, x / (1 - self.dropout), 0)
        reward = dense(x, 1, gain=0.1)[:, 0]
        return reward if self.squash == "none" else getattr(nn, self.squash)(reward)


def _gradient(shared: ladle.Tree, columns: ladle.Tree) -> tuple[ladle.Tree, jax.Array]:
    """Of one member's mean loss on the used pairs, and means of loss, use, hits and tries."""
    (network, params, fitted, used_share), (batch, used, keys) = shared, kit.take(columns, 0)

    def loss(params: ladle.Tree) -> tuple[jax.Array, jax.Array]:
        # A key for each pair makes dropout the same on any number of devices.
        member = partial(network._member, params, fitted)
        if network.dropout is None:
            rewards = member(batch.transition, None)
        else:
            rewards = jax.vmap(member)(batch.transition, keys)
        margin = bradley_terry.margin(rewards, batch.mask, network.discount)
        losses = bradley_terry.loss(margin, batch.label, network.smoothing, network.rater_noise)
        hits = bradley_terry.agreement(margin, batch.label, used)
        means = jnp.array([losses.sum(where=used), used.sum(), *hits]) / len(used)
        return means[0] / used_share, means

    gradient, means = jax.grad(loss, has_aux=True)(params)
    return flat(gradient), means
