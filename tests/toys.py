"""Tiny components with known answers. The file is also a local plugin."""

import jax
import jax.numpy as jnp

import ladle
from ladle_plugins.curricula.uniform import Random
from ladle_plugins.networks.actor_critic import ActorCritic
from ladle_plugins.networks.distributions import Gaussian


class Toy:
    action_space = ladle.Discrete(2)

    def sample_level(self, key):
        return ()


@ladle.component
class Steady(Toy):
    """Pays the same on every step, and ends only by time-out."""

    pay: float = 1.0
    max_steps: int = 4

    def reset(self, key, level):
        return (), jnp.ones(1)

    def step(self, state, key, action):
        return (), ladle.Outcome(obs=jnp.ones(1), reward=self.pay, terminated=False)


@ladle.component
class Recall(Toy):
    """Shows a bit on the first step, and pays for repeating it on the third."""

    max_steps: int = 3

    def reset(self, key, level):
        bit = jax.random.bernoulli(key).astype(int)
        return (bit, jnp.int32(0)), jnp.array([2.0 * bit - 1, 0.0])

    def step(self, state, key, action):
        bit, time = state[0], state[1] + 1
        won = (time == 3) & (action == bit)
        obs = jnp.array([0.0, time])
        outcome = ladle.Outcome(obs=obs, reward=won, terminated=time == 3, info={"success": won})
        return (bit, time), outcome


@ladle.component
class Countdown(Toy):
    """A level is a length from 1 to 8 and a tag. The observation is (length, time, tag)."""

    max_steps: int = 5

    def sample_level(self, key):
        tag = jax.random.uniform(key)
        return jnp.array([jnp.floor(8 * tag) + 1, 0, tag])

    def reset(self, key, level):
        return level, level

    def step(self, state, key, action):
        state = state.at[1].add(1)
        over = state[1] == state[0]
        return state, ladle.Outcome(obs=state, reward=action, terminated=over)


@ladle.component
class Aim(Toy):
    """One step, which pays most for the action (0.5, -1)."""

    max_steps: int = 1
    action_space = ladle.Box(2)

    def reset(self, key, level):
        return (), jnp.ones(1)

    def step(self, state, key, action):
        miss = ((action - jnp.array([0.5, -1])) ** 2).sum()
        return (), ladle.Outcome(obs=jnp.ones(1), reward=-miss, terminated=True)


@ladle.component
class Contrary:
    """Pays the opposite of the environment."""

    pointwise = False

    def stage(self, state):
        return ladle.Stage()

    def init(self, key):
        return jnp.int32(0)

    def reward(self, state, trajectory):
        return -trajectory.env_reward

    def update(self, state, key, trajectory, iteration):
        return state + 1, {"fits": ladle.Last(state + 1)}


@ladle.component
class Spoiling(Contrary):
    """Pays NaN from the given iteration on."""

    after: float = 3.0

    def reward(self, state, trajectory):
        return trajectory.env_reward * jnp.sqrt(self.after - 0.5 - state)


@ladle.component
class WideReward(Steady):
    def step(self, state, key, action):
        return (), ladle.Outcome(obs=jnp.ones(1), reward=jnp.ones(1), terminated=False)


@ladle.component
class Smudged(Steady):
    def render(self, state):
        return jnp.zeros((4, 4, 3))


@ladle.component
class Hesitant(Steady):
    def reset(self, key, level):
        return (), jnp.ones(1) if self.pay > 0 else jnp.zeros(1)


@ladle.component
class Drifting(Contrary):
    def update(self, state, key, trajectory, iteration):
        return state + 0.5, {}


@ladle.component
class Whole(Contrary):
    def reward(self, state, trajectory):
        return trajectory.time


@ladle.component
class Wordy(Contrary):
    def update(self, state, key, trajectory, iteration):
        return state, {"mood": "fine"}


@ladle.component
class Choosy(Random):
    def propose(self, state, key, progress):
        plan = super().propose(state, key, progress)[1]
        return state, ladle.replace(plan, learn=plan.levels[:, 0] > 2)


@ladle.component
class Hedging(ActorCritic):
    def step(self, variables, memory, obs):
        value = jnp.zeros(len(obs))
        spread = Gaussian(mean=value, log_std=value)
        return memory, ladle.Decision(distribution=spread, extras={"value": value})


@ladle.component
class NoOpLearner:
    """Changes nothing, which compiles quickly, and logs `Lesson.progress`."""

    def init(self, key, variables):
        return ()

    def annotate(self, trajectory):
        return {}

    def update(self, state, key, policy, variables, lesson):
        return state, variables, {"progress": lesson.progress}


@ladle.component
class Hollow:
    pass


@ladle.scorer
def longest(episodes, scale=1.0):
    """The mean length of an episode."""
    return scale * (episodes.weight > 0).sum() / jnp.maximum(episodes.count, 1)


@ladle.scorer
def per_step(episodes):
    return episodes.reward


@ladle.hookimpl
def ladle_components():
    kinds = {
        "env": [Steady, Recall, Countdown, Aim, WideReward, Smudged, Hesitant],
        "reward": [Contrary, Spoiling, Drifting, Whole, Wordy],
        "sampler": [Choosy],
        "policy": [Hedging],
        "scorer": [longest, per_step, Hollow],
    }
    return [ladle.Entry(kind, cls.__name__.lower(), cls) for kind in kinds for cls in kinds[kind]]
