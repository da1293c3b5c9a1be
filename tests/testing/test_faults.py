"""Each law catches a component that breaks it, and says what to fix."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest

import ladle
from ladle.scaffold.examples import learner, policy, reward, sampler
from ladle.testing import Corridor, check
from ladle_plugins.networks.actor_critic import ActorCritic
from ladle_plugins.networks.memory import GRU
from ladle_plugins.ppo.learner import PPO

COUNTER = itertools.count()


@ladle.component
class Impure(Corridor):
    def sample_level(self, key):
        return super().sample_level(key) + next(COUNTER)


@ladle.component
class Growing(Corridor):
    def step(self, state, key, action):
        state, outcome = super().step(state, key, action)
        return state.astype(jnp.float16), outcome


@ladle.component
class Forgetful(ActorCritic):
    def unroll(self, variables, steps):
        return super().unroll(variables, ladle.replace(steps, time=steps.time + 1))


@ladle.component
class Crowded(policy.Example):
    def step(self, variables, memory, obs):
        return super().step(variables, memory, obs - obs.mean(axis=-2, keepdims=True))


@ladle.component
class Unmasked(learner.Example):
    def update(self, state, key, policy, variables, lesson):
        steps = ladle.replace(lesson.trajectory, padding=None)
        steps = ladle.replace(steps, extras={"advantage": steps.extras["advantage"] + 1})
        return super().update(
            state, key, policy, variables, ladle.replace(lesson, trajectory=steps)
        )


@ladle.component
class Ordered(reward.Example):
    pointwise = True

    def reward(self, state, steps):
        return steps.obs[..., 0].cumsum(axis=0)


@ladle.component
class Centred(reward.Example):
    def reward(self, state, steps):
        return steps.env_reward - steps.env_reward.mean()


@ladle.component
class Credulous(sampler.Example):
    def observe(self, state, plan, score):
        return super().observe(state, plan, ladle.replace(score, valid=jnp.ones_like(score.valid)))


@ladle.scorer
def all_steps(episodes):
    return episodes.reward.mean()


@ladle.scorer
def with_numpy(episodes):
    return np.mean(np.asarray(episodes.reward))


@ladle.component
class Half:
    def blank_memo(self):
        return ()


@pytest.mark.parametrize(
    ("component", "message"),
    [
        (Impure(), "Impure: sample_level gives other results without jit.*no counters"),
        (Growing(), "Growing: env: its state must keep its form.*float16"),
        (Forgetful(memory=GRU(size=4), head_sizes=()), "unroll disagrees.*`steps.first`"),
        (Crowded(), "Lanes interact.*leading axis"),
        (Unmasked(), "Padding after an episode's end changes.*trajectory.valid"),
        (Ordered(), "pointwise reward depends on the other steps.*pointwise = False"),
        (Centred(), "Padding after an episode's end changes"),
        (Credulous(), "Scores without evidence change.*score.valid"),
        (all_steps(), "unfinished episodes, or padding, change the score.*episodes.mean"),
        (with_numpy(), r"scorer: failed with TracerArrayConversionError.*test_faults\.py"),
        (Half(), "As a Scorer it needs score"),
        (Half, r"Pass an instance: check\(Half\(\)\)"),
    ],
    ids=lambda value: "" if isinstance(value, str) else type(value).__name__,
)
def test_a_fault_is_named_with_its_fix(component, message):
    small = {"policy": ActorCritic(head_sizes=()), "learner": PPO(num_epochs=1, num_minibatches=1)}
    with pytest.raises(AssertionError, match=message):
        check(component, **small)


def test_a_component_that_is_not_equal_to_its_copy_is_caught_tracing_twice():
    class Name(str):
        __eq__, __hash__ = object.__eq__, object.__hash__

    @ladle.component
    class Fickle(Corridor):
        label: str = Name("a")

    with pytest.raises(AssertionError, match="traced anew for an equal component"):
        check(Fickle())


def test_it_is_the_given_component_that_is_tried_among_several_agents():
    with pytest.raises(AssertionError, match="Unmasked: Padding"):
        check(Unmasked(), agents={"a": ladle.AgentSlots(learner=PPO())}, policy=policy.Example())
