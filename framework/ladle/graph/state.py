"""What the training step takes: the components, and the state that it carries."""

import math
import zlib
from collections import ChainMap
from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp

from ladle.core.abilities import Attended, Observing, offers
from ladle.core.protocols import Learner, LevelSampler, Opponents, Policy, RewardModel, Scorer
from ladle.core.records import Contestant, Variables
from ladle.core.spec import Spec
from ladle.core.trees import Tree, record, strong, zeros
from ladle.errors import blame, dotted
from ladle.graph.player import Lanes, Player
from ladle.settings import nested


@record
class AgentParts:
    """One agent's components, from the recipe's table `path`. It learns from its first lanes."""

    spec: Spec
    path: str
    seat: int
    trained_lanes: int
    policy: Policy
    learner: Learner
    opponents: Opponents | None

    def key(self, slot: str) -> str:
        return dotted(self.path, slot)

    def player(
        self,
        variables: Variables,
        opponent: Contestant | None = None,
        epsilon: jax.Array | None = None,
    ) -> Player:
        return Player(
            env=self.spec.env,
            policy=self.policy,
            variables=variables,
            epsilon=epsilon,
            opponent=opponent,
            seat=self.seat,
            path=self.key("policy"),
        )


@record
class Parts:
    """A run's components. They are arguments of the compiled step and are never carried.

    `scorers` are keyed by recipe path, and the one at `scorer` is the sampler's. `labels` pairs
    each path with its name in the metrics. `lengths` has rows (i, n): up to iteration i the run
    is meant to last n iterations, or the entry of `step_budgets` in steps where that is positive.
    """

    agents: tuple[AgentParts, ...]
    sampler: LevelSampler
    reward: RewardModel | None
    scorers: dict[str, Scorer]
    labels: tuple[tuple[str, str], ...]
    lengths: Tree
    step_budgets: Tree

    @property
    def agent(self) -> AgentParts:
        """The first agent, whom suites evaluate and whose episodes scorers and rewards see."""
        return self.agents[0]

    @property
    def spec(self) -> Spec:
        return self.agent.spec

    @property
    def observers(self) -> dict[str, dict[str, Observing]]:
        """For each of the `scorers`, those in it that have state, by recipe path."""
        return {
            root: {
                path: part
                for path, kind, part in [(root, "scorer", scorer), *nested(scorer, root)]
                if kind == "scorer" and offers(part, Observing)
            }
            for root, scorer in self.scorers.items()
        }

    def is_blind(self, scorer: str) -> bool:
        """Whether the scorer at a path may not see the ground truth."""
        return scorer == "scorer" and hides_truth(self.reward)

    def count_rollouts(self, path: str) -> int:
        """The rollouts of an iteration that the scorer at `path` reads.

        It exceeds `rollout.num_updates` if a level could have fewer than its `min_episodes`.
        """
        spec, scorer = self.spec, self.scorers[path]
        if spec.rollout.mode == "once":
            return 1
        terms = [scorer, *(part for *_, part in nested(scorer))]
        min_episodes = max(getattr(term, "min_episodes", 1) for term in terms)
        step_count = math.ceil(min_episodes / spec.lanes_per_score) * spec.env.max_steps
        return max(spec.rollout.num_updates, math.ceil(step_count / spec.rollout.num_steps))

    def count_scored_steps(self, path: str) -> int:
        """The steps of each lane and iteration that the scorer at `path` reads."""
        return self.count_rollouts(path) * self.spec.rollout.num_steps

    @property
    def interludes(self) -> Sequence[int]:
        return self.reward.interludes if offers(self.reward, Attended) else ()

    def estimate_length(self, iteration: jax.Array, env_steps: jax.Array | None) -> jax.Array:
        """The run's length in iterations, given `State.iteration` and `State.env_steps`.

        With a step budget it is extrapolated, so `iteration / length` is the budget's used share.
        """
        until, length = self.lengths.T
        phase = jnp.argmax(iteration < until)
        if env_steps is None:
            return length[phase]
        budget, steps = self.step_budgets[phase], env_steps[0] * 2.0**32 + env_steps[1]
        is_extrapolated = (budget > 0) & (steps > 0)
        return jnp.where(is_extrapolated, iteration * budget / jnp.maximum(steps, 1), length[phase])

    def everyone(self, variables: Iterable[Variables]) -> dict[str, Contestant]:
        return {
            agent.spec.agent: Contestant(policy=agent.policy, variables=own)
            for agent, own in zip(self.agents, variables, strict=True)
        }


@record
class AgentState:
    """`lanes` is None unless they stream across iterations."""

    variables: Variables
    learner: Tree
    updates: jax.Array
    opponents: Tree
    lanes: Lanes | None


@record
class State:
    """All that changes during a run.

    In `once` mode, `env_steps` counts the steps without padding, as a high and a low uint32.
    """

    seeds: jax.Array
    iteration: jax.Array
    agents: tuple[AgentState, ...]
    sampler: Tree
    scorers: dict[str, Tree]
    reward: Tree
    env_steps: jax.Array | None = None

    @property
    def agent(self) -> AgentState:
        return self.agents[0]

    @property
    def variables(self) -> tuple[Variables, ...]:
        return tuple(agent.variables for agent in self.agents)


def hides_truth(reward: RewardModel | None) -> bool:
    """Whether a reward model, or any inside it, asks for that."""
    inner = [part for *_, part in nested(reward)] if reward else []
    return any(getattr(model, "hides_truth", False) for model in (reward, *inner))


def add_env_steps(env_steps: jax.Array, step_count: jax.Array) -> jax.Array:
    """Add `step_count` to the counter `State.env_steps`, with a carry into its high word."""
    low = env_steps[1] + step_count.astype(jnp.uint32)
    return jnp.stack([env_steps[0] + (low < env_steps[1]), low])


def agent_key(key: jax.Array, index: int) -> jax.Array:
    """Each agent has its own stream, and the first's does not depend on there being others."""
    return jax.random.fold_in(key, 2**31 + index) if index else key


def seeds_of(key: jax.Array) -> jax.Array:
    return jax.random.split(key, 7)[:3]


def init(parts: Parts, key: jax.Array, given: Sequence[Variables]) -> State:
    seeds, variables = seeds_of(key), list(given)
    policy_key, learner_key, sampler_key, reward_key = jax.random.split(key, 7)[3:]
    for index, agent in enumerate(() if given else parts.agents):
        with blame(agent.key("policy")):
            variables.append(agent.policy.init(agent_key(policy_key, index)))
    agents = tuple(
        _init_agent(agent, agent_key(learner_key, index), parts.everyone(variables))
        for index, agent in enumerate(parts.agents)
    )
    with blame("sampler"):
        sampler = parts.sampler.init(sampler_key)
    with blame("reward"):
        reward = parts.reward.init(reward_key) if parts.reward else None
    scorers = {}
    for path, scorer in ChainMap(*parts.observers.values()).items():
        with blame(path):
            scorers[path] = scorer.init(jax.random.fold_in(sampler_key, zlib.crc32(path.encode())))
    owned = {"agents": agents, "sampler": sampler, "scorers": scorers, "reward": reward}
    env_steps = jnp.zeros(2, jnp.uint32) if parts.spec.rollout.mode == "once" else None
    return strong(State(seeds=seeds, iteration=jnp.int32(0), env_steps=env_steps, **owned))


def _init_agent(agent: AgentParts, key: jax.Array, everyone: dict[str, Contestant]) -> AgentState:
    spec, variables = agent.spec, everyone[agent.spec.agent].variables
    with blame(agent.key("learner")):
        learner = agent.learner.init(key, variables)
    with blame(agent.key("opponents")):
        opponents = agent.opponents.init(everyone) if agent.opponents else None
    lanes = None
    if spec.rollout.mode == "stream":
        keys = jax.random.split(key, spec.rollout.num_envs)
        start = agent.player(variables).start
        lanes = zeros(jax.eval_shape(start, keys, spec.level.tree(len(keys))))
    return AgentState(
        variables=variables, learner=learner, updates=jnp.int32(0), opponents=opponents, lanes=lanes
    )
