"""A plugin file as a user would write it. Its runs compile in a few seconds."""

import os

import jax
import jax.numpy as jnp
import numpy as np

import ladle


@ladle.component
class Corridor:
    """A level is the episode's length. A level of length 0 pays NaN."""

    max_steps: int = 4
    action_space = ladle.Discrete(2)

    def sample_level(self, key):
        return jax.random.randint(key, (), 1, 3)

    def reset(self, key, level):
        return (level, jnp.int32(0)), jnp.ones(1)

    def step(self, state, key, action):
        length, time = state[0], state[1] + 1
        reward = jnp.where(length == 0, jnp.nan, action)
        outcome = ladle.Outcome(obs=jnp.ones(1), reward=reward, terminated=time >= length)
        return (length, time), outcome


@ladle.component
class ScaledReward:
    """Keeps its scale in its state, as an adaptive coefficient does."""

    scale: float = 1.0
    pointwise = False

    def init(self, key):
        return jnp.float32(self.scale)

    def stage(self, state):
        return ladle.Stage()

    def reward(self, state, steps):
        return state * steps.env_reward

    def update(self, state, key, steps, iteration):
        return state, {"scale": ladle.Last(state)}

    def review(self, row):
        if row["iteration"] == int(os.environ.get("FAILING_ITERATION", -1)):
            raise ValueError("the review failed")
        return ()


@ladle.component
class RemoteReward(ScaledReward):
    """Calls Python in each iteration."""

    def update(self, state, key, steps, iteration):
        def call_service(iteration):
            if iteration == int(os.environ.get("FAILING_ITERATION", -1)):
                raise ConnectionError("the service is down")
            return np.float32(1)

        shape = jax.ShapeDtypeStruct((), jnp.float32)
        return ladle.kit.on_host("reward", call_service, shape, iteration), {}

    def review(self, row):
        return ()


@ladle.scorer
def constant(episodes, scale=1.0):
    return scale * jnp.ones(())


@ladle.hookimpl
def ladle_components():
    yield ladle.Entry("env", "corridor", Corridor)
    yield ladle.Entry("reward", "scaled", ScaledReward)
    yield ladle.Entry("reward", "remote", RemoteReward)
    yield ladle.Entry("scorer", "constant", constant)
