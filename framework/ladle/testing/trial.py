"""A component wired into a small run, with the data that the training step would give it."""

from functools import cached_property

import attrs
import jax
import jax.numpy as jnp

from ladle.core.devices import briefly
from ladle.core.records import Stage, Trajectory
from ladle.core.trees import Tree, replace, select, zeros
from ladle.graph.building import Blueprint
from ladle.graph.practice import Situation, practise
from ladle.graph.state import Parts, State, init
from ladle.graph.step import propose


@attrs.frozen(slots=False)
class Trial:
    blueprint: Blueprint

    @property
    def parts(self) -> Parts:
        return self.blueprint.pipeline.parts

    @property
    def key(self) -> jax.Array:
        return jax.random.key(1)

    @property
    def state(self) -> State:
        return self._played[0]

    @property
    def steps(self) -> Trajectory:
        """The first agent's first rollout, paid and annotated."""
        return self._played[1]

    @cached_property
    def repadded(self) -> Trajectory:
        """The same episodes, with other observations and actions after their ends."""
        return briefly(_repadded)(self.steps)

    @cached_property
    def lengthened(self) -> tuple[Trajectory, Trajectory]:
        """The same episodes, without and with as many steps again of padding.

        Only a last step can time out, so in both a time-out is made an ending.
        """
        return briefly(lambda steps: (_ended(steps), _lengthened(_ended(steps))))(self.steps)

    @cached_property
    def _played(self) -> tuple[State, Trajectory]:
        return briefly(_play)(self.parts, self.key)


def _play(parts: Parts, key: jax.Array) -> tuple[State, Trajectory]:
    def shaken(x: jax.Array) -> jax.Array:
        """A new policy is nearly uniform, which would hide its faults."""
        return x + 0.1 * jax.random.normal(key, x.shape, x.dtype)

    fresh = init(parts, key, ()).variables
    state = init(parts, key, [replace(v, params=jax.tree.map(shaken, v.params)) for v in fresh])
    plan = replace(propose(state, key, parts)[1], learn=False)
    now = Situation(parts=parts, state=state, plan=plan, stage=Stage())
    return state, practise(state.agent, key, parts.agent, now)[1].trajectory


def _repadded(steps: Trajectory) -> Trajectory:
    def borrowed(leaf: jax.Array) -> jax.Array:
        return jnp.broadcast_to(jnp.roll(leaf[0], 1, axis=0), leaf.shape)

    real: Tree = {name: getattr(steps, name) for name in ("obs", "next_obs", "action")}
    changed = select(steps.valid, real, jax.tree.map(borrowed, real))
    return replace(steps, **changed, opponent=steps.opponent and _repadded(steps.opponent))


def _ended(steps: Trajectory) -> Trajectory:
    opponent = steps.opponent and _ended(steps.opponent)
    return replace(steps, terminated=steps.done, truncated=zeros(steps.done), opponent=opponent)


def _lengthened(steps: Trajectory) -> Trajectory:
    own = replace(steps, memory=(), opponent=None)
    padding = replace(
        zeros(own),
        obs=own.obs,
        next_obs=own.next_obs,
        time=own.time + len(own.time),
        padding=jnp.ones_like(own.valid),
    )
    both = jax.tree.map(lambda *parts: jnp.concatenate(parts), own, padding)
    return replace(
        both, memory=steps.memory, opponent=steps.opponent and _lengthened(steps.opponent)
    )
