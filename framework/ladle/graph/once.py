"""Rollouts of one whole episode in each lane."""

import math

import jax
import jax.numpy as jnp

from ladle.core.abilities import Graded, Pictured, Supplementing, Transcribed, offers
from ladle.core.devices import Devices
from ladle.core.records import Trajectory
from ladle.core.trees import Tree, put, record, replace, select, take, zeros
from ladle.errors import blame
from ladle.graph.contracts import expect_shape
from ladle.graph.player import Player, Segment, action_noise, crop_all


@record
class Draws:
    """Keys [1, B] for the resets and [T, B] for the steps, and noise for the actions."""

    start: jax.Array
    keys: jax.Array
    noise: jax.Array

    @classmethod
    def of(cls, player: Player, key: jax.Array, num_lanes: int) -> "Draws":
        noise_key, env_key = jax.random.split(key)
        keys = jax.random.split(env_key, (player.env.max_steps + 1, num_lanes))
        noise = action_noise(player.env, noise_key, player.env.max_steps, num_lanes)
        return cls(start=keys[:1], keys=keys[1:], noise=noise)


def play_once(devices: Devices, player: Player, levels: Tree, draws: Draws) -> tuple[Segment, Tree]:
    """An episode on each level, padded to `max_steps`, and the states in which they ended."""
    stack = None
    if (rival := player.opponent) and rival.stacked:
        # Each device needs whole opponents, so one whose lanes are split is listed for each part.
        copies = len(devices) // math.gcd(len(jax.tree.leaves(rival.variables)[0]), len(devices))
        stack = jax.tree.map(lambda x: x.repeat(copies, axis=0), rival.variables)
        player = replace(player, opponent=replace(rival, variables=None))
    steps, ends = devices.map(_play, player, (take((levels, stack), None), draws))
    states, memory = take(ends, 0)
    if offers(player.env, Graded):
        with blame("env"):
            grade = player.env.grade(states)
            expect_shape("its grades", grade.reward, steps.reward.shape)
        reward = steps.reward + unpadded(steps, grade.reward)
        info = {name: jnp.broadcast_to(x, reward.shape) for name, x in grade.info.items()}
        steps = replace(steps, reward=reward, env_reward=reward, info=steps.info | info)
    if offers(player.env, Transcribed) and not offers(player.env, Pictured):
        last, length = crop_all(player.env, states), len(steps.time)
        steps = replace(
            steps, state=jax.tree.map(lambda x: jnp.broadcast_to(x, (length, *x.shape)), last)
        )
    earned = steps.reward.cumsum(axis=0)
    return Segment(trajectory=replace(steps, memory=memory), earned=earned), states


def unpadded(steps: Trajectory, values: Tree) -> Tree:
    """Values [T, B, ...] with zeros for whatever lies after an episode's end."""
    return values if steps.padding is None else select(steps.padding, zeros(values), values)


def _play(player: Player, inputs: Tree) -> tuple[Trajectory, Tree]:
    (levels, stack), draws = take(inputs[0], 0), inputs[1]
    if player.opponent and player.opponent.stacked:
        player = replace(player, opponent=replace(player.opponent, variables=stack))
    length, lanes = len(draws.keys), player.start(draws.start[0], levels)

    def step(carry: Tree) -> Tree:
        time, before, over, _, rows = carry
        keys, noise = take((draws.keys, draws.noise), jnp.minimum(time, length - 1))
        after, row = player.move(before, keys, noise)
        # Finished lanes keep their last state. Memory runs on, as it may be too large to select.
        state, obs = select(over, (before.state, before.obs), (after.state, after.obs))
        row = replace(row, padding=over, next_obs=obs)
        rows = row if rows is None else put(rows, time, row)
        cut_off = row.truncated & ~over
        return time + 1, replace(after, state=state, obs=obs), over | row.done, cut_off, rows

    # One more step after a time-out gives the value of what would have followed.
    nobody = jnp.zeros(lanes.time.shape, bool)
    row = jax.eval_shape(step, (0, lanes, nobody, nobody, None))[-1]
    rows = jax.tree.map(lambda x: jnp.zeros((length + 1, *x.shape), x.dtype), row)
    rows = replace(rows, padding=jnp.ones_like(rows.padding))
    _, last, *_, rows = jax.lax.while_loop(
        lambda carry: (~carry[2] | carry[3]).any(), step, (0, lanes, nobody, nobody, rows)
    )
    steps = _finished(rows, rows.padding[:-1])
    if offers(player.policy, Supplementing):
        with blame(player.path):
            extras = unpadded(steps, player.policy.supplement(player.variables, steps))
        steps = replace(steps, extras=steps.extras | extras)
    # Every lane opens with a first step, so the memory before it is never read.
    return steps, take((last.state, zeros(lanes.memory)), None)


def _finished(rows: Trajectory, padding: jax.Array) -> Trajectory:
    """One seat's trajectory from its T + 1 rows."""
    raw = replace(take(replace(rows, opponent=None), slice(-1)), padding=padding)
    if "value" in raw.extras:
        next_value = jnp.where(raw.terminated, 0, rows.extras["value"][1:])
        raw = replace(raw, extras=raw.extras | {"next_value": next_value})
    return replace(
        unpadded(raw, raw),
        obs=raw.obs,
        next_obs=raw.next_obs,
        time=jnp.broadcast_to(jnp.arange(len(padding))[:, None], padding.shape),
        padding=padding,
        opponent=rows.opponent and _finished(rows.opponent, padding),
    )
