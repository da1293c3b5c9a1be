"""Rollouts of a fixed length, in which a lane begins another episode whenever one ends."""

from functools import partial

import jax
import jax.numpy as jnp

from ladle.core.devices import Devices
from ladle.core.spec import Spec
from ladle.core.trees import Tree, put, replace, select, take
from ladle.graph.player import Lanes, Player, Segment, action_noise


def rollout(
    spec: Spec, player: Player, lanes: Lanes, keys: jax.Array, queue: Tree, place: jax.Array
) -> tuple[Lanes, jax.Array, Segment]:
    """Play `num_steps` steps, and return the lanes, their places in the queue, and the steps.

    It takes two `keys`. `queue` holds levels [Q, B, ...]. A lane whose episode ends moves on to
    the next in its column, so with Q = 1 it repeats its level.
    """
    shape = (spec.rollout.num_steps, spec.rollout.num_envs)
    # Randomness is drawn for all steps at once, which is far cheaper than once per step.
    noise_key, env_key = keys
    draws = action_noise(spec.env, noise_key, *shape), jax.random.split(env_key, (*shape, 2))
    play = partial(_play, spec.devices)
    carried, segment = spec.devices.map(play, player, (take((lanes, place), None), queue, draws))
    trajectory = replace(segment.trajectory, memory=lanes.memory)
    return *take(carried, 0), replace(segment, trajectory=trajectory)


def _play(devices: Devices, player: Player, inputs: Tree) -> tuple[Tree, Segment]:
    carried, queue, (noise, keys) = inputs
    lanes, place = take(carried, 0)
    num_steps, num_lanes = keys.shape[:2]
    queue_length = max([len(leaf) for leaf in jax.tree.leaves(queue)], default=1)

    # A lane times out at most once in each block of max_steps steps. So one saved observation
    # and memory per block is enough to value every cut-off episode in one pass afterwards.
    block = jnp.arange(num_steps) // player.env.max_steps
    num_blocks = -(-num_steps // player.env.max_steps)
    cuts = jax.tree.map(lambda x: x[None].repeat(num_blocks, 0), (lanes.memory, lanes.obs))

    def step(carry: Tree, inputs: Tree) -> tuple[Tree, Segment]:
        (before, place, cuts), (noise, keys, block) = carry, inputs
        after, steps = player.move(before, keys[:, 0], noise)

        def restart(after: Lanes, place: jax.Array, cuts: Tree) -> Tree:
            cut = select(steps.truncated, (after.memory, after.obs), take(cuts, block))
            place = (place + steps.done) % queue_length
            levels = take(queue, (place, jnp.arange(num_lanes)) if queue_length > 1 else 0)
            lanes = select(steps.done, player.start(keys[:, 1], levels), after)
            return lanes, place, put(cuts, block, cut)

        carry = devices.cond(steps.done.any(), restart, lambda *same: same, after, place, cuts)
        return carry, Segment(trajectory=steps, earned=after.earned)

    (lanes, place, cuts), segment = jax.lax.scan(step, (lanes, place, cuts), (noise, keys, block))
    steps = segment.trajectory
    if "value" in steps.extras:
        last = (lanes.memory, lanes.obs)
        ends = jax.tree.map(lambda cut, end: jnp.concatenate([cut, end[None]]), cuts, last)
        _, decision = jax.vmap(player.policy.step, (None, 0, 0))(player.variables, *ends)
        end_values = decision.extras["value"]
        following = jnp.concatenate([steps.extras["value"][1:], end_values[-1:]])
        next_value = jnp.where(steps.truncated, end_values[block], following)
        extras = steps.extras | {"next_value": jnp.where(steps.terminated, 0, next_value)}
        segment = replace(segment, trajectory=replace(steps, extras=extras))
    return take((lanes, place), None), segment
