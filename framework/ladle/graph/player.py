"""One step of a policy, and of its opponent, in a batch of environments."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp

from ladle.core.abilities import Cropped, Pictured, offers
from ladle.core.protocols import Env, Policy
from ladle.core.records import Contestant, Decision, Outcome, Trajectory, Variables
from ladle.core.spaces import Box, action_mask
from ladle.core.spec import num_seats
from ladle.core.trees import Tree, record, replace, strong, take
from ladle.errors import blame
from ladle.graph.contracts import expect_dtype, expect_like, expect_shape


@record
class Lanes:
    """Episodes in progress, with leaves [B, ...]. `time` and `earned` start anew with each.

    `opponent` is the other seat's observation and memory.
    """

    state: Tree
    obs: Tree
    memory: Tree
    time: jax.Array
    earned: jax.Array
    opponent: tuple[Tree, Tree] | None = None


@record
class Player:
    """A policy with its variables in an environment, and in a game its `opponent`.

    Each action is uniformly random with probability `epsilon`. If `greedy`, policies that have
    parameters take their likeliest actions. `path` is the policy's in the recipe.
    """

    env: Env
    policy: Policy
    variables: Variables
    epsilon: jax.Array | None = None
    opponent: Contestant | None = None
    greedy: bool = False
    seat: int = 0
    path: str = "policy"

    def start(self, keys: jax.Array, levels: Tree) -> Lanes:
        with blame("env"):
            state, obs = jax.vmap(self.env.reset)(keys, levels)
        obs, their_obs = self._by_seat(obs)
        with blame(self.path):
            memory = self.policy.begin(self.variables, obs)
        time, earned = jnp.zeros(len(keys), jnp.int32), jnp.zeros(len(keys))
        lanes = Lanes(state=state, obs=obs, memory=memory, time=time, earned=earned)
        if rival := self.opponent:
            lanes = replace(lanes, opponent=(their_obs, _ask(rival, rival.policy.begin, their_obs)))
        return strong(lanes)

    def move(self, lanes: Lanes, keys: jax.Array, noise: jax.Array) -> tuple[Lanes, Trajectory]:
        """One step [B] of every lane, with no reset."""
        noise, their_noise = self._by_seat(noise)
        with blame(self.path):
            memory, decision = self.policy.step(self.variables, lanes.memory, lanes.obs)
            expect_like("its memory", memory, lanes.memory)
            action = self._choose(self.variables, decision, noise, lanes.obs)
            expect_shape("its actions", action, (len(keys), *self.env.action_space.shape))
            continuous = isinstance(self.env.action_space, Box)
            expect_dtype("its actions", action, jnp.floating if continuous else jnp.integer)
        # In 64-bit mode a distribution's actions are wider than `Spec.action` declares.
        action = actions = action.astype(self.env.action_space.dtype)
        if self.opponent and lanes.opponent:
            rival, (their_obs, their_memory) = self.opponent, lanes.opponent
            their_memory, their_decision = _ask(rival, rival.policy.step, their_memory, their_obs)
            their_action = self._choose(rival.variables, their_decision, their_noise, their_obs)
            their_action = their_action.astype(action.dtype)
            actions = jnp.stack([action, their_action][:: -1 if self.seat else 1], axis=1)
        with blame("env"):
            state, outcome = jax.vmap(self.env.step)(lanes.state, keys, actions)
            expect_like("its state", state, lanes.state)

        own, theirs = self._by_seat(replace(outcome, terminated=None))
        terminated = outcome.terminated.astype(bool)
        record_of = partial(self._record, lanes.time, terminated)
        steps = record_of(lanes.obs, decision, action, own)
        if offers(self.env, Pictured):
            steps = replace(steps, state=crop_all(self.env, lanes.state))
        time, earned = lanes.time + 1, lanes.earned + steps.reward
        lanes = Lanes(state=state, obs=own.obs, memory=memory, time=time, earned=earned)
        if self.opponent:
            their_steps = record_of(their_obs, their_decision, their_action, theirs)
            steps = replace(steps, opponent=their_steps)
            lanes = replace(lanes, opponent=(theirs.obs, their_memory))
        return strong(lanes), steps

    def _by_seat(self, tree: Tree) -> tuple[Tree, Tree]:
        """This player's part of a tree [B, seats, ...], and the opponent's."""
        if not self.opponent:
            return tree, None
        return take(tree, (slice(None), self.seat)), take(tree, (slice(None), 1 - self.seat))

    def _choose(
        self, variables: Variables, decision: Decision, noise: jax.Array, obs: Tree
    ) -> jax.Array:
        choices, epsilon = decision.distribution, self.epsilon
        if self.greedy and jax.tree.leaves(variables.params):
            return choices.mode()
        if epsilon is None:
            return choices.sample(noise)
        # Noise is uniform again on either side of ε, so one draw serves both choices.
        chosen = choices.sample(((noise - epsilon) / (1 - epsilon)).clip(2.0**-24, 1 - 2.0**-24))
        below = (noise / epsilon).clip(max=1 - 2.0**-24)
        random = self.env.action_space.uniform(below, action_mask(obs))
        return jnp.where(noise < epsilon, random, chosen)

    def _record(
        self,
        time: jax.Array,
        terminated: jax.Array,
        obs: Tree,
        decision: Decision,
        action: jax.Array,
        outcome: Outcome,
    ) -> Trajectory:
        reward = outcome.reward.astype(jnp.float32)
        with blame(self.path):
            log_prob = decision.distribution.log_prob(action)
            expect_shape("its log-probabilities", log_prob, time.shape)
        return Trajectory(
            obs=obs,
            next_obs=outcome.obs,
            action=action,
            log_prob=log_prob,
            reward=reward,
            env_reward=reward,
            time=time,
            terminated=terminated,
            truncated=(time + 1 >= self.env.max_steps) & ~terminated,
            extras=decision.extras,
            info=outcome.info,
        )


@record
class Segment:
    """A trajectory, and the true return so far [T, B] of the episode that each step is in."""

    trajectory: Trajectory
    earned: jax.Array


def crop(env: object, state: Tree) -> Tree:
    """What a picture of a state needs."""
    return env.crop(state) if offers(env, Cropped) else state


def crop_all(env: object, states: Tree) -> Tree:
    return jax.vmap(env.crop)(states) if offers(env, Cropped) else states


def uniform_noise(key: jax.Array, *shape: int) -> jax.Array:
    """Noise for `Distribution.sample`, which is never 0 or 1."""
    return jax.random.uniform(key, shape, minval=2.0**-24)


def action_noise(env: Env, key: jax.Array, *axes: int) -> jax.Array:
    """Noise for the actions of every seat."""
    seats = (num_seats(env),) if num_seats(env) > 1 else ()
    return uniform_noise(key, *axes, *seats, *env.action_space.shape)


def _ask(rival: Contestant, method: Callable[..., Tree], *inputs: Tree) -> Tree:
    """A method of the opponent's policy, with each set of variables on its own lanes."""
    with blame("opponents"):
        if not rival.stacked:
            return method(rival.variables, *inputs)
        count = len(jax.tree.leaves(rival.variables)[0])
        groups = jax.tree.map(lambda x: x.reshape(count, len(x) // count, *x.shape[1:]), inputs)
        results = jax.vmap(method)(rival.variables, *groups)
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), results)
