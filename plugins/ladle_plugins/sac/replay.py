"""SAC's store of past transitions."""

import jax
import jax.numpy as jnp

import ladle
from ladle import kit


@ladle.record
class Experience:
    """Transitions with leaves [n, ...]. Nothing follows those that are `final`."""

    transition: ladle.Transition
    reward: jax.Array
    final: jax.Array


def empty(spec: ladle.Spec, capacity: int) -> kit.Ring:
    """A store of at least `capacity` transitions: a whole number of rollouts."""
    capacity += -capacity % spec.rollout.steps_per_update
    flags = jnp.zeros(capacity, bool)
    blank = Experience(
        transition=spec.transitions(capacity), reward=jnp.zeros(capacity), final=flags
    )
    return kit.Ring.over(blank)


def remember(ring: kit.Ring, steps: ladle.Trajectory, final: jax.Array) -> kit.Ring:
    transition = ladle.Transition(obs=steps.obs, action=steps.action, next_obs=steps.next_obs)
    experience = Experience(transition=transition, reward=steps.reward, final=final)
    return ring.push(jax.tree.map(lambda x: x.reshape(final.size, *x.shape[2:]), experience))


def recall(ring: kit.Ring, noise: jax.Array, lesson: ladle.Lesson) -> Experience:
    """A uniform draw for each 32 random bits, paid by the reward model as it is now."""
    drawn = kit.take(ring.entries, noise % ring.size.astype(noise.dtype))
    return (
        ladle.replace(drawn, reward=lesson.relabel(drawn.transition)) if lesson.relabel else drawn
    )
