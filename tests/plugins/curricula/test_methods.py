"""SFL, teachers, parallel replay and the scorers that go with them."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ladle
from combinations import recipe
from helpers import episodes, train
from ladle import kit
from ladle_plugins.curricula.novelty import Novelty
from ladle_plugins.curricula.parallel import ParallelPLR
from ladle_plugins.curricula.scorers import ContinuousLearnability, Regret, negative_return
from ladle_plugins.curricula.sfl import SFL
from ladle_plugins.maze.builder import MazeBuilder
from ladle_plugins.maze.env import Maze
from ladle_plugins.networks.actor_critic import ActorCritic
from ladle_plugins.ppo.learner import PPO
from toys import Toy

KEY = jax.random.key(0)


@ladle.component
class Lottery(Toy):
    """A level is the chance of winning in one step, whatever the agent does."""

    max_steps: int = 1

    def sample_level(self, key):
        return jax.random.uniform(key)

    def reset(self, key, level):
        return level, level[None]

    def step(self, state, key, action):
        won = jax.random.uniform(key) < state
        return state, ladle.Outcome(
            obs=state[None], reward=won, terminated=True, info={"success": won}
        )

    def measure_levels(self, levels):
        return {"distance": jnp.abs(levels - 0.5)}


def lottery(sampler, **slots):
    rollout, learner = (
        ladle.Rollout(num_envs=24, num_steps=32),
        PPO(num_epochs=1, num_minibatches=1),
    )
    policy = ActorCritic(head_sizes=())
    return ladle.Recipe(
        env=Lottery(), sampler=sampler, rollout=rollout, learner=learner, policy=policy, **slots
    )


def test_sfl_surveys_without_learning_and_then_trains_on_levels_near_even_odds():
    pipeline = ladle.build(lottery(SFL(survey_levels=60, copies=4, capacity=6, train_iterations=5)))
    state, metrics = pipeline.train(pipeline.init(KEY), 15)
    assert metrics["train/surveyed/share"].tolist() == [1] * 10 + [0] * 5
    assert np.isnan(metrics["learner/loss"]).tolist() == [True] * 10 + [False] * 5
    assert np.isnan(metrics["score/learnability"][10:]).all()
    assert (metrics["train/kept/share"][10:] == 0.5).all()
    kept = state.sampler.kept.levels
    assert np.abs(kept - 0.5).max() < 0.15 < metrics["levels/distance"][:10].mean()
    assert metrics["levels/distance"][10:].mean() < 0.2
    assert not np.isin(pipeline.train(state, 15)[0].sampler.kept.levels, kept).any()


@ladle.component
class Halve:
    def __call__(self, key, level):
        return level / 2


@pytest.mark.parametrize("duplicate_check", [True, False])
def test_parallel_accel_plays_three_blocks_and_trains_on_the_replayed_one(duplicate_check):
    sampler = ParallelPLR(
        capacity=64, minimum_fill=0.5, mutator=Halve(), duplicate_check=duplicate_check
    )
    pipeline, state, metrics = train(lottery(sampler, scorer=ContinuousLearnability()), 3)
    np.testing.assert_allclose(metrics["train/replayed/share"], [0, 0, 1 / 3])
    assert (state.agent.updates, pipeline.parts.agent.learner.spec.rollout.num_envs) == (1, 8)
    new, replayed, mutated = state.sampler.played.levels
    np.testing.assert_array_equal(mutated, replayed / 2)
    assert metrics["sampler/size"][-1] >= 48 + 8 + len(set(mutated.tolist()))
    assert np.isin(np.hstack([new, replayed, mutated]), state.sampler.buffer.levels).all()


def test_only_the_replayed_lanes_reach_the_learner():
    @ladle.component
    class Witness(PPO):
        def update(self, state, key, policy, variables, lesson):
            return state, variables, {"seen": lesson.trajectory.obs}

    given = lottery(ParallelPLR(capacity=16), scorer=ContinuousLearnability())
    _, state, metrics = train(ladle.replace(given, learner=Witness()), 2)
    assert float(metrics["learner/seen"][-1]) == pytest.approx(
        float(state.sampler.played.levels[1].mean()), 1e-5
    )


@pytest.mark.slow
def test_the_teacher_raises_regret_against_fixed_students_and_not_at_a_rate_of_zero():
    settings = {
        "rollout.num_envs": 32,
        "rollout.num_steps": 16,
        "env.num_actions": 3,
        "learner.learning_rate": 0,
        "sampler.editor": {"name": "maze_builder", "max_steps": 5},
        "sampler.learner": {"learning_rate": 3e-3, "num_minibatches": 1},
    }
    pipeline = ladle.build(recipe("maze", "paired", "regret", **settings))
    sampler = pipeline.parts.sampler
    idle = ladle.replace(sampler.apprentice.agent.learner, learning_rate=0.0)
    apprentice = kit.Apprentice(agent=ladle.replace(sampler.apprentice.agent, learner=idle))
    control = ladle.replace(pipeline.parts, sampler=ladle.replace(sampler, apprentice=apprentice))
    first = pipeline.init(KEY)
    (state, taught), (_, untaught) = (
        p.train(first, 200) for p in (pipeline, ladle.Pipeline(parts=control))
    )
    chex.assert_trees_all_equal(*([v.params for v in s.variables] for s in (first, state)))
    assert taught["score/regret"][-50:].mean() > 3 * untaught["score/regret"][-50:].mean() > 0


def test_the_builder_sets_goal_heading_and_agent_and_then_flips_walls():
    maze = Maze(width=4, height=3, num_walls=0)
    builder = MazeBuilder(max_steps=8).for_task(maze)

    @jax.jit
    def build(actions):
        state, _ = jax.lax.scan(
            lambda s, a: builder.step(s, KEY, a), builder.reset(KEY, ())[0], actions
        )
        return builder.level(state)

    level = jax.device_get(build(np.array([6, 5, 1, 6, 1, 8, 11, 8])))
    assert maze.format_level(level) == ".v..\n..G.\n...#\n"
    crowded = build(np.array([6, 0, 6, 0, 0, 0, 0, 0]))
    assert (crowded.agent != crowded.goal).any()


def test_the_new_scorers_match_worked_values():
    own = episodes([0, 1, 1, 0, 1, 0], [1, 2, -1, 0, 4, 9])
    rival, unfinished = episodes([1, 0, 1], [5, 3, 3]), episodes([0, 0, 0], [9, 9, 9])
    variance = float(ContinuousLearnability().score((), own).value)
    assert variance == pytest.approx(np.var([3, -1, 4], ddof=1))
    assert negative_return().score((), own).value == -2
    assert Regret().score((), ladle.replace(own, others=(unfinished, rival))).value == 6 - 2
    assert not Regret().score((), ladle.replace(own, others=(unfinished,))).valid


def test_novelty_fades_for_what_it_has_seen_and_not_at_a_rate_of_zero():
    mixed = ladle.load_recipe(
        "maze/plr", {"scorer": {"name": "mix", "scorers": ["novelty"], "weights": [1]}}
    ).scorer
    given = lottery(
        ParallelPLR(capacity=16), scorer=mixed, logged_scorers=(Novelty(learning_rate=0.0),)
    )
    _, state, metrics = train(given, 150)
    assert set(state.scorers) == {"scorer.scorers[0]", "logged_scorers[0]"}
    assert metrics["score/mix"][-10:].mean() < 0.2 * metrics["score/mix"][:10].mean()
    assert metrics["score/novelty"][-10:].mean() > 0.5 * metrics["score/novelty"][:10].mean()


@pytest.mark.parametrize(
    "choice",
    [
        ("maze", "minimax", "negative_return"),
        ("gymnax", "paired", "regret"),
        ("gymnax", "sfl", "continuous_learnability"),
        ("jumanji", "sfl", "learnability"),
        ("jumanji", "parallel_plr", "mix"),
    ],
    ids="-".join,
)
def test_methods_trace_on_other_environments(choice):
    """`tests/benchmarks/environments.py` goes through every combination."""
    assert ladle.build(recipe(*choice)).parts.labels[0][1] == choice[2]


@pytest.mark.parametrize(
    ("choice", "overrides", "message"),
    [
        (
            ("jumanji", "paired", "regret"),
            {},
            "sampler.editor: this environment has no way to build",
        ),
        (("maze", "paired", "max_mc"), {"scorer": "regret"}, "scorer: compares two agents"),
        (("maze", "minimax", "pvl"), {"sampler.editor": "dials"}, "sampler.editor: needs ranges"),
        (
            ("maze", "minimax", "pvl"),
            {"sampler.learner.num_minibatches": 3},
            "sampler.learner.num_minibatches: 3",
        ),
        (("gymnax", "sfl", "learnability"), {}, 'scorer: needs "success"'),
        (("maze", "sfl", "pvl"), {"sampler.copies": 3}, "sampler.copies: 3 must divide"),
        (("maze", "parallel_plr", "pvl"), {"sampler.mutator": "maze_edits"}, "a multiple of 3"),
    ],
    ids=str,
)
def test_what_cannot_work_is_refused_with_the_reason(choice, overrides, message):
    with pytest.raises(ladle.InputError, match=message):
        ladle.build(recipe(*choice, **overrides))
