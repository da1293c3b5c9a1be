"""The training step. Every method is this function with other components."""

import jax
import jax.numpy as jnp
import numpy as np

from ladle.core.metrics import Tally, under
from ladle.core.records import Plan, Stage
from ladle.core.trees import Tree, replace, strong
from ladle.errors import blame
from ladle.graph.contracts import expect_dtype, expect_like, expect_shape
from ladle.graph.practice import Situation, practise
from ladle.graph.scoring import agent_metrics, level_metrics, observe, score_levels
from ladle.graph.state import Parts, State, add_env_steps, agent_key
from ladle.graph.views import slice_steps


def step(state: State, parts: Parts) -> tuple[State, Tally]:
    """One iteration: choose levels, play and learn, score the levels, fit the reward."""
    keys = step_keys(state)
    sampler, plan = propose(state, keys[0], parts)
    with blame("reward"):
        stage = parts.reward.stage(state.reward) if parts.reward else Stage()
        for name in ("ready", "version", "era"):
            expect_shape(f"its stage's `{name}`", getattr(stage, name), ())

    # Every agent sees the others as they were, so that their order cannot matter.
    situation = Situation(parts=parts, state=state, plan=plan, stage=stage)
    agents, segments, scored_steps, tallies = [], [], [], []
    step_limit = parts.spec.rollout.steps_per_lane
    for index, (agent, before) in enumerate(zip(parts.agents, state.agents, strict=True)):
        after, segment, learned = practise(before, agent_key(keys[1], index), agent, situation)
        scored_steps.append(segment.trajectory)
        steps = slice_steps(segment.trajectory, step_limit)
        segment = replace(segment, trajectory=steps, earned=segment.earned[:step_limit])
        played = agent_metrics(agent, after.variables, segment, state.iteration)
        tally = Tally.joined([Tally.of(played), learned])
        tallies.append(tally.labelled(agent.spec.agent) if index else tally)
        agents.append(after)
        segments.append(segment)

    steps = segments[0].trajectory
    scorers, signals = observe(parts, state.scorers, scored_steps[0])
    score, scores = score_levels(parts, plan, scored_steps, signals, stage)
    metrics = {**level_metrics(parts, plan, segments[0], score), **scores}
    with blame("sampler"):
        sampler, reported = parts.sampler.observe(sampler, plan, score)
        expect_like("its state", sampler, state.sampler)
        metrics |= under("sampler", reported)

    reward = state.reward
    if parts.reward:
        with blame("reward"):
            reward, reported = parts.reward.update(reward, keys[2], steps, state.iteration)
            expect_like("its state", reward, state.reward)
            metrics |= under("reward", reported)

    changes = {"agents": tuple(agents), "sampler": sampler, "scorers": scorers, "reward": reward}
    if state.env_steps is not None:
        step_count = sum(segment.trajectory.valid.sum() for segment in segments)
        changes["env_steps"] = add_env_steps(state.env_steps, jnp.asarray(step_count))
    state = replace(state, iteration=state.iteration + 1, **changes)
    return strong(state), Tally.joined([*tallies, Tally.of(metrics)])


def step_keys(state: State) -> jax.Array:
    """For the sampler, the agents and the reward model, from the seed and the iteration alone."""
    return jax.vmap(jax.random.fold_in, (0, None))(state.seeds, state.iteration)


def propose(state: State, key: jax.Array, parts: Parts) -> tuple[Tree, Plan]:
    spec = parts.spec
    progress = state.iteration / parts.estimate_length(state.iteration, state.env_steps)
    with blame("sampler"):
        sampler, plan = parts.sampler.propose(state.sampler, key, progress)
        what = f"a plan's levels, {spec.num_levels} of them (spec.num_levels),"
        expect_like(what, plan.levels, spec.level.tree(spec.num_levels))
        for flag in ("learn", "scored"):
            expect_shape(f"a plan's `{flag}`", getattr(plan, flag), ())
            expect_dtype(f"a plan's `{flag}`", getattr(plan, flag), np.bool)
        if plan.origin is not None:
            expect_shape("a plan's `origin`", plan.origin, (spec.num_levels,))
        if plan.memo is not None:
            expect_like("a plan's `memo`", plan.memo, spec.blank_memos(spec.num_levels))
    return sampler, plan
