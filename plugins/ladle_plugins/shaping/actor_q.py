"""A policy whose critic values each of its actions."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

import ladle
from ladle import kit
from ladle_plugins.networks.distributions import Categorical
from ladle_plugins.networks.encoders import flatten
from ladle_plugins.networks.moments import (
    migrate_byte_statistics,
    observation_moments,
    standardized,
    with_observations,
)
from ladle_plugins.networks.scopes import apply, initialize
from ladle_plugins.shaping.towers import Recurrent, Tower


@ladle.record
class Memories:
    actor: ladle.Tree
    critic: ladle.Tree
    time: jax.Array


@ladle.component
class ActorQ:
    """An actor and a Q-critic that share nothing. The critic also sees t/T, and V = Σ πQ."""

    actor: Tower = ladle.slot("tower", default=Recurrent(), doc="Gives the logits.")
    critic: Tower = ladle.slot("tower", default=Recurrent(), doc="Gives the Q-values.")
    spec: ladle.Spec = ladle.wired()

    whole_episodes: ClassVar = True
    reads_floats: ClassVar = True

    def check(self) -> Iterator[ladle.Problem]:
        if not isinstance(self.spec.env.action_space, ladle.Discrete):
            yield ladle.Problem("", 'needs discrete actions. Use "actor_critic" with "ppo".')

    def init(self, key: jax.Array) -> ladle.Variables:
        actor_key, critic_key = jax.random.split(key)
        inputs = flatten(self.spec.obs.zeros(1))
        timed = self._timed(inputs, jnp.zeros(1))
        return ladle.Variables(
            params={
                "actor": initialize(actor_key, self.actor.step, self.actor.begin(1), inputs),
                "critic": initialize(critic_key, self.critic.step, self.critic.begin(1), timed),
            },
            aux=observation_moments(self.spec, normalize=False, encoder=self),
        )

    def migrate_arrays(
        self, arrays: Mapping[str, np.ndarray], format_version: int
    ) -> Mapping[str, np.ndarray]:
        variables = jax.eval_shape(self.init, jax.random.key(0))
        path, leaf = jax.tree.leaves_with_path(variables.params)[0]
        sibling = "params/" + jax.tree_util.keystr(path, simple=True, separator="/")
        return migrate_byte_statistics(
            arrays, variables.aux, "aux", sibling=sibling, sibling_rank=leaf.ndim
        )

    def refresh(self, variables: ladle.Variables, trajectory: ladle.Trajectory) -> ladle.Variables:
        statistics = with_observations(variables.aux, trajectory.obs, trajectory.valid)
        return ladle.replace(variables, aux=statistics)

    def begin(self, variables: ladle.Variables, obs: ladle.Tree) -> Memories:
        count = len(jax.tree.leaves(obs)[0])
        actor, critic = self.actor.begin(count), self.critic.begin(count)
        return Memories(actor=actor, critic=critic, time=jnp.zeros(count, int))

    def step(
        self, variables: ladle.Variables, memory: Memories, obs: ladle.Tree
    ) -> tuple[Memories, ladle.Decision]:
        params, inputs = variables.params, flatten(standardized(variables.aux, obs))
        actor, logits = apply(params["actor"], self.actor.step, memory.actor, inputs)
        timed = self._timed(inputs, memory.time)
        critic, q = apply(params["critic"], self.critic.step, memory.critic, timed)
        return Memories(actor=actor, critic=critic, time=memory.time + 1), _decision(logits, q, obs)

    def unroll(self, variables: ladle.Variables, steps: ladle.Trajectory) -> ladle.Decision:
        params, memory = variables.params, steps.memory
        inputs = jax.vmap(flatten)(standardized(variables.aux, steps.obs))
        logits = apply(params["actor"], self.actor.unroll, memory.actor, inputs, steps.first)
        timed = self._timed(inputs, steps.time)
        q = apply(params["critic"], self.critic.unroll, memory.critic, timed, steps.first)
        return _decision(logits, q, steps.obs)

    def _timed(self, inputs: jax.Array, time: jax.Array) -> jax.Array:
        return jnp.concatenate([inputs, time[..., None] / self.spec.env.max_steps], axis=-1)


def _decision(logits: jax.Array, q: jax.Array, obs: ladle.Tree) -> ladle.Decision:
    choices = Categorical.masked(logits, kit.action_mask(obs))
    value = (jax.nn.softmax(choices.logits) * q).sum(axis=-1)
    return ladle.Decision(distribution=choices, extras={"q": q, "value": value})
