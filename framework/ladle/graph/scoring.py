"""What an iteration's episodes say about its levels and about the agent."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from ladle.core.abilities import Measured, Probing, Summarized, offers
from ladle.core.episodes import Episodes, average_lane_episodes
from ladle.core.metrics import PADDING_PLAYED, Mean, Metrics, under
from ladle.core.records import Contestant, Plan, Score, Stage, Trajectory, Variables
from ladle.core.spec import Spec
from ladle.core.trees import Tree, replace, select, take
from ladle.errors import blame
from ladle.graph.contracts import expect_dtype, expect_like, expect_shape
from ladle.graph.player import Segment
from ladle.graph.state import AgentParts, Parts
from ladle.graph.views import blind, slice_steps, slim

type Signals = dict[str, dict[str, jax.Array]]


def observe(parts: Parts, states: dict[str, Tree], steps: Trajectory) -> tuple[Tree, Signals]:
    """Let the scorers that have state learn. Returns it, and the signals for each of `scorers`."""
    after: dict[str, Tree] = {}
    signals: Signals = {}
    for root, observers in parts.observers.items():
        signals[root] = {}
        seen = blind(steps) if parts.is_blind(root) else replace(steps, env_reward=None)
        seen = slice_steps(seen, parts.count_scored_steps(root))
        for path, scorer in observers.items():
            with blame(path):
                after[path], given = scorer.observe(states[path], seen)
                expect_like("its state", after[path], states[path])
            signals[root] |= given
    return after, signals


def score_levels(
    parts: Parts, plan: Plan, everyone: Sequence[Trajectory], signals: Signals, stage: Stage
) -> tuple[Score | None, Metrics]:
    """Run every scorer. The result has the value of the one in use and the memos of all."""
    if not parts.scorers:
        return None, {}
    spec, lanes = parts.spec, parts.spec.lanes_per_score
    copies = lanes // spec.rollout.lanes_per_level

    def by_level(tree: Tree) -> Tree:
        return jax.tree.map(
            lambda x: x.reshape(len(x), -1, lanes, *x.shape[2:]).swapaxes(0, 1), tree
        )

    def episodes_of(steps: Trajectory) -> Episodes:
        own = replace(slim(steps), extras=steps.extras, env_reward=None, opponent=None)
        return jax.vmap(Episodes.of)(by_level(own))

    @functools.cache
    def find_episodes(is_blind: bool, step_count: int) -> list[Episodes]:
        visible = map(blind, everyone) if is_blind else everyone
        return [episodes_of(slice_steps(steps, step_count)) for steps in visible]

    memos = spec.blank_memos(spec.num_levels)["scorers"]
    if plan.memo is not None:
        memos = select(plan.memo["version"] == stage.version, plan.memo["scorers"], memos)

    scores, metrics = {}, dict[str, Mean]()
    for path, label in parts.labels:
        seen = find_episodes(parts.is_blind(path), parts.count_scored_steps(path))
        given = seen[0].signals | by_level(signals[path])
        episodes = replace(seen[0], signals=given, others=tuple(seen[1:]))
        memo = take(memos[path], slice(None, None, copies))
        with blame(path):
            score = jax.vmap(parts.scorers[path].score)(memo, episodes)
            expect_shape("a level's score", score.value[0], (), "Reduce it, as with episodes.mean.")
            expect_shape("a score's `valid`", score.valid[0], ())
            expect_dtype("a score's `valid`", score.valid, np.bool)
            expect_like("its memo", score.memo, memo)
        score = replace(score, valid=score.valid & plan.scored)
        scores[path] = jax.tree.map(lambda x: x.repeat(copies, axis=0), score)
        metrics[f"score/{label}"] = Mean(score.value, score.valid)
    if "scorer" not in scores:
        return None, metrics
    value, valid = scores["scorer"].value.astype(jnp.float32), scores["scorer"].valid
    memo = {path: score.memo for path, score in scores.items()}
    version = jnp.full(spec.num_levels, stage.version, jnp.int32)
    return Score(value=value, valid=valid, memo={"scorers": memo, "version": version}), metrics


def _get_episode_results(segment: Segment) -> dict[str, jax.Array]:
    """The arrays [T, B] that hold an episode's results on its last step, by metric name."""
    steps = segment.trajectory
    results = {"return": segment.earned, "length": steps.time + 1, "timeouts": ~steps.terminated}
    return results | ({"solve_rate": steps.info["success"]} if "success" in steps.info else {})


def _average_by_lane(segment: Segment) -> dict[str, Mean]:
    """Each lane's mean results [B], for lanes that began the iteration with a reset.

    If the iteration is too short for a lane's first episode, that episode counts as truncated.
    """
    done = segment.trajectory.done
    done = done.at[-1].set(done[-1] | ~done.any(axis=0))
    return {k: average_lane_episodes(x, done) for k, x in _get_episode_results(segment).items()}


def _average_stream(spec: Spec, segment: Segment, iteration: jax.Array) -> dict[str, Mean]:
    """The mean results of lanes that run on, so that each episode is counted when it ends.

    The first iteration lacks the long episodes that later ones carry over from their predecessors,
    so it weights its lanes equally, as `average_lane_episodes` explains.
    """
    done, results = segment.trajectory.done, _get_episode_results(segment)
    if spec.rollout.steps_per_lane >= spec.env.max_steps:
        episode_counts = done.sum(axis=0)
        weight = jnp.where(iteration == 0, episode_counts.mean() / episode_counts, 1)
        results = {name: weight * values for name, values in results.items()}
    return {name: Mean(values, done) for name, values in results.items()}


def agent_metrics(
    agent: AgentParts, variables: Variables, segment: Segment, iteration: jax.Array
) -> Metrics:
    steps, env = segment.trajectory, agent.spec.env
    if agent.spec.rollout.mode == "stream":
        metrics = under("train", _average_stream(agent.spec, segment, iteration))
    else:
        metrics = under("train", _average_by_lane(segment))
    if steps.padding is not None:
        metrics[PADDING_PLAYED] = steps.padding.sum()
    with blame("env"):
        if offers(env, Summarized):
            metrics |= under("train", env.summarize(slim(steps)))
        if offers(env, Probing):
            contestant = Contestant(policy=agent.policy, variables=variables)
            metrics |= under("policy", env.probe(contestant))
    return metrics


def level_metrics(parts: Parts, plan: Plan, segment: Segment, score: Score | None) -> Metrics:
    spec = parts.spec
    metrics = dict[str, Mean | jax.Array]()
    if offers(spec.env, Measured):
        opening = take(plan.levels, slice(spec.num_levels // spec.rollout.queue_length))
        with blame("env"):
            metrics |= under("levels", spec.env.measure_levels(opening))
    if plan.origin is not None and spec.rollout.mode != "stream":
        results = _average_by_lane(segment)
        for index, origin in enumerate(parts.sampler.origins):
            levels = plan.origin == index
            lanes = levels.repeat(spec.rollout.lanes_per_level)
            metrics[f"train/{origin}/share"] = Mean(levels)
            for name in ("return", "solve_rate"):
                if name in results:
                    metrics[f"train/{origin}/{name}"] = Mean(results[name].values, lanes)
            if score is not None:
                metrics[f"train/{origin}/score"] = Mean(score.value, score.valid & levels)
    return metrics
