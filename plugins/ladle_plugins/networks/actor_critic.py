"""A policy with a value function."""

import math
from collections.abc import Callable, Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import ladle
from ladle import kit
from ladle_plugins.networks.distributions import Categorical, Gaussian, MultiCategorical
from ladle_plugins.networks.encoders import MLP, Activation, Encoder, dense, layers
from ladle_plugins.networks.memory import Memory
from ladle_plugins.networks.moments import (
    migrate_byte_statistics,
    observation_moments,
    standardized,
    with_observations,
)
from ladle_plugins.networks.scopes import Scope, apply, initialize


@ladle.component
class ActorCritic:
    """An encoder, an optional memory, and separate actor and critic heads on top of them."""

    encoder: Encoder = ladle.slot("encoder", default=MLP(), doc="Reads the observation.")
    memory: Memory | None = ladle.slot("memory", default=None, doc="Zeroed as episodes begin.")
    head_sizes: tuple[int, ...] = ladle.setting(
        default=(64, 64), doc="Hidden layers of each head.", minimum=1
    )
    head_activation: Activation = ladle.setting(default="tanh", doc="Follows each hidden layer.")
    head_gain: float = ladle.setting(
        default=math.sqrt(2), doc="Orthogonal gain of the heads' hidden layers.", above=0
    )
    initial_std: float = ladle.setting(default=1.0, doc="Of continuous actions.", above=0)
    normalize: bool = ladle.setting(default=False, doc="Standardise float and uint8 inputs.")
    spec: ladle.Spec = ladle.wired()

    @property
    def provides(self) -> tuple[str, ...]:
        return ("moments",) if self.normalize else ()

    def init(self, key: jax.Array) -> ladle.Variables:
        obs = self.spec.obs.zeros(1)
        params = initialize(key, self._step, self._blank_memory(obs), obs, kit.action_mask(obs))
        statistics = observation_moments(self.spec, self.normalize, self.encoder)
        return ladle.Variables(params=params, aux=statistics)

    def migrate_arrays(
        self, arrays: Mapping[str, np.ndarray], format_version: int
    ) -> Mapping[str, np.ndarray]:
        statistics = observation_moments(self.spec, self.normalize, self.encoder)
        bias = "params/critic/Dense_0/bias"
        return migrate_byte_statistics(arrays, statistics, "aux", sibling=bias, sibling_rank=1)

    def refresh(self, variables: ladle.Variables, trajectory: ladle.Trajectory) -> ladle.Variables:
        moments = with_observations(variables.aux, trajectory.obs, trajectory.valid)
        return ladle.replace(variables, aux=moments)

    def begin(self, variables: ladle.Variables, obs: ladle.Tree) -> ladle.Tree:
        return self._blank_memory(obs)

    def step(
        self, variables: ladle.Variables, memory: ladle.Tree, obs: ladle.Tree
    ) -> tuple[ladle.Tree, ladle.Decision]:
        inputs = standardized(variables.aux, obs)
        return apply(variables.params, self._step, memory, inputs, kit.action_mask(obs))

    def unroll(self, variables: ladle.Variables, steps: ladle.Trajectory) -> ladle.Decision:
        inputs, mask = standardized(variables.aux, steps.obs), kit.action_mask(steps.obs)
        return apply(variables.params, self._unroll, steps.memory, inputs, mask, steps.first)

    def _blank_memory(self, obs: ladle.Tree) -> ladle.Tree:
        return self.memory.begin(len(jax.tree.leaves(obs)[0])) if self.memory else ()

    def _step(
        self, memory: ladle.Tree, obs: ladle.Tree, mask: jax.Array | None
    ) -> tuple[ladle.Tree, ladle.Decision]:
        features = Scope(name="encoder")(self.encoder, obs)
        if self.memory:
            memory, features = Scope(name="memory")(self.memory.step, memory, features)
        return memory, self._decide(features, mask)

    def _unroll(
        self, memory: ladle.Tree, obs: ladle.Tree, mask: jax.Array | None, first: jax.Array
    ) -> ladle.Decision:
        def as_rows(tree: ladle.Tree) -> ladle.Tree:
            return jax.tree.map(lambda x: x.reshape(first.size, *x.shape[2:]), tree)

        def in_time(tree: ladle.Tree) -> ladle.Tree:
            return jax.tree.map(lambda x: x.reshape(*first.shape, *x.shape[1:]), tree)

        features = Scope(name="encoder")(self.encoder, as_rows(obs))
        if self.memory:
            recalled = Scope(name="memory")(self.memory.unroll, memory, in_time(features), first)
            features = as_rows(recalled)
        return in_time(self._decide(features, as_rows(mask)))

    def _decide(self, features: jax.Array, mask: jax.Array | None) -> ladle.Decision:
        def head(size: int, gain: float) -> jax.Array:
            hidden = layers(features, self.head_sizes, self.head_activation, self.head_gain)
            return dense(hidden, size, gain)

        value = Scope(name="critic")(head, 1, 1.0)[:, 0]
        return ladle.Decision(distribution=self._act(head, mask), extras={"value": value})

    def _act(
        self, head: Callable[[int, float], jax.Array], mask: jax.Array | None
    ) -> ladle.Distribution:
        space = self.spec.env.action_space
        if isinstance(space, ladle.Discrete):
            return Categorical.masked(Scope(name="actor")(head, space.num_actions, 0.01), mask)
        if isinstance(space, ladle.MultiDiscrete):
            existing = space.existing
            logits = Scope(name="actor")(head, existing.size, 0.01).reshape(-1, *existing.shape)
            # Where nothing is legal, an action that exists is still better than one that does not.
            legal = existing if mask is None else existing & (mask | ~mask.any(-1, keepdims=True))
            return MultiCategorical(parts=Categorical.masked(logits, legal))
        mean = Scope(name="actor")(head, space.size, 0.01)
        spread = nn.Embed(1, space.size, embedding_init=nn.initializers.zeros, name="log_std")
        log_std = jnp.broadcast_to(spread.embedding + jnp.log(self.initial_std), mean.shape)
        return Gaussian(mean=mean, log_std=log_std)
