import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ladle
from helpers import train
from ladle.core.metrics import Tally
from ladle_plugins.curricula.parallel import ParallelPLR
from ladle_plugins.curricula.plr import MUTATED, NEW, PLR, REPLAYED
from ladle_plugins.curricula.scorers import negative_return
from ladle_plugins.networks.actor_critic import ActorCritic
from toys import Countdown, NoOpLearner


@ladle.component
class Shift:
    def __call__(self, key, level):
        return level.at[2].add(1)


@ladle.component
class FiniteCountdown(Countdown):
    """Has 200 distinct levels."""

    def sample_level(self, key):
        return jnp.array([1.0, 0.0, jax.random.randint(key, (), 0, 200)])


def plans(sampler, count, env=None, valid=(True,) * 4):
    """Drive a sampler alone, scoring each level by its tag."""
    recipe = ladle.Recipe(
        env=env or Countdown(),
        policy=ActorCritic(head_sizes=()),
        learner=NoOpLearner(),
        sampler=sampler,
        scorer=negative_return(),
        rollout=ladle.Rollout(num_envs=4),
    )
    sampler = ladle.build(recipe).parts.sampler

    def step(state, key):
        state, plan = sampler.propose(state, key, 0.0)
        score = ladle.Score(value=plan.levels[:, 2], valid=jnp.array(valid), memo=plan.memo)
        return sampler.observe(state, plan, score)[0], plan

    keys = jax.random.split(jax.random.key(0), count)
    return jax.device_get(jax.lax.scan(step, jax.jit(sampler.init)(keys[0]), keys))


@pytest.mark.parametrize(("fill", "wait"), [(0, 1), (0.5, 3), (1, 5)])
def test_replay_waits_for_the_minimum_fill_and_never_draws_from_an_empty_buffer(fill, wait):
    _, plan = plans(PLR(capacity=20, minimum_fill=fill, replay_probability=1), 7)
    assert plan.origin[:, 0].tolist() == [NEW] * wait + [REPLAYED] * (7 - wait)
    assert set(plan.levels[wait:, :, 2].ravel()) <= set(plan.levels[:wait, :, 2].ravel())


@pytest.mark.parametrize(
    ("sampler", "min_level_count", "max_level_count"),
    [
        (PLR(), 70, 130),
        pytest.param(ParallelPLR(), 70, 130, marks=pytest.mark.slow),
        pytest.param(PLR(minimum_fill=1), 190, 200, marks=pytest.mark.slow),
    ],
    ids=["plr", "parallel_plr", "full"],
)
def test_replay_starts_at_the_minimum_fill_of_a_level_set_smaller_than_the_buffer(
    sampler, min_level_count, max_level_count
):
    _, plan = plans(sampler, 300, FiniteCountdown())
    is_replay = (plan.origin == REPLAYED).any(axis=1)
    start = is_replay.argmax()
    assert min_level_count <= len(set(plan.levels[:start, :, 2].ravel())) <= max_level_count
    assert is_replay[start:].mean() > 0.7


def test_offers_without_evidence_do_not_start_replay_early():
    sampler = PLR(capacity=20, replay_probability=1)
    _, plan = plans(sampler, 12, valid=(True, False, False, False))
    assert plan.origin[:, 0].tolist() == [NEW] * 10 + [REPLAYED] * 2


def test_a_run_too_short_for_any_update_is_warned_about(command):
    result = command("check", "maze/robust_plr", "--set", "run.iterations=63")
    assert "takes 63 iterations without updates" in " ".join(result.stderr.split())


def test_a_short_run_on_few_prompts_is_not_warned_about(command):
    sampler = 'sampler={name="plr", exploratory_updates=false}'
    overrides = (sampler, "scorer=continuous_learnability", "run.iterations=100")
    result = command("check", "language/toy_grpo", *(f"--set={text}" for text in overrides))
    assert (result.exit_code, result.stderr) == (0, "")


def test_buffer_metrics_equal_values_computed_from_the_offered_scores():
    sampler = PLR(capacity=4, temperature=1, staleness=0)
    recipe = ladle.Recipe(env=Countdown(), sampler=sampler, rollout=ladle.Rollout(num_envs=5))
    sampler = ladle.build(recipe).parts.sampler

    @jax.jit
    def offer_scores(key, values, valid):
        state, plan = sampler.propose(jax.jit(sampler.init)(key), key, 0.0)
        score = ladle.Score(value=values, valid=valid, memo=plan.memo)
        return Tally.of(sampler.observe(state, plan, score)[1]).means()

    values, valid = np.float32([1, 9, 4, 2, 9]), np.array([True, False, True, True, False])
    # The scores 4, 2 and 1 have weights in proportion to 1, 1/2 and 1/3.
    weights = np.array([6, 3, 2]) / 11
    assert jax.device_get(offer_scores(jax.random.key(0), values, valid)) == pytest.approx(
        {
            "size": 3,
            "inserted": 3 / 5,
            "mean_score": 7 / 3,
            "max_score": 4,
            "weighted_score": weights @ [4, 2, 1],
            "effective_size": 1 / (weights @ weights),
        },
        rel=1e-5,
    )


def test_robust_accel_mutates_each_replayed_level_once_and_trains_only_on_replays():
    _, plan = plans(PLR(capacity=20, mutator=Shift(), exploratory_updates=False), 900)
    origin, tags = plan.origin[:, 0], plan.levels[..., 2]
    replays = np.flatnonzero(origin[:-1] == REPLAYED)
    np.testing.assert_array_equal(np.flatnonzero(origin == MUTATED), replays + 1)
    np.testing.assert_array_equal(tags[replays + 1], tags[replays] + 1)
    np.testing.assert_array_equal(plan.learn, origin == REPLAYED)
    assert plan.learn.mean() == pytest.approx(0.44, abs=0.02)


@pytest.mark.parametrize("check", [True, False])
def test_the_duplicate_check_keeps_each_level_once(check):
    state, _ = plans(PLR(capacity=40, minimum_fill=0, mutator=Shift(), duplicate_check=check), 60)
    assert (len(set(state.buffer.levels[:, 2])) == state.buffer.ledger.size == 40) == check


@pytest.mark.slow
def test_each_scorer_replays_other_levels(small_maze):
    replayed = set()
    for scorer in ("MaxMC", "PVL", "learnability"):
        _, state, _ = train(ladle.load_recipe(small_maze, {"scorer": scorer}), 8)
        assert state.sampler.played.valid[REPLAYED].all()
        replayed.add(np.asarray(state.sampler.played.levels.walls[REPLAYED]).tobytes())
    assert len(replayed) == 3


def test_accel_builds_walls_from_empty_levels(small_maze):
    _, _, metrics = train(ladle.load_recipe(small_maze, {"env.num_walls": 0}), 8)
    assert metrics["levels/walls"][metrics["train/new/share"] == 1].max() == 0
    assert metrics["levels/walls"][metrics["train/mutated/share"] == 1].min() > 0


def test_a_fixed_list_is_all_that_is_played(small_maze, write, tmp_path):
    write(">#G", "levels/a.txt")
    write(">#\n#G", "levels/b.txt")
    listed = {"name": "fixed", "levels": {"name": "files", "path": tmp_path / "levels"}}
    _, _, metrics = train(ladle.load_recipe(small_maze, {"sampler": listed, "scorer": "none"}), 10)
    assert metrics["train/solve_rate"].max() == 0
    assert metrics["levels/walls"].mean() == pytest.approx(1.5, abs=0.2)


def test_a_fixed_list_may_be_generated(small_maze):
    listed = {"name": "fixed", "levels": {"name": "solvable_mazes", "num_walls": 20, "count": 9}}
    _, _, metrics = train(ladle.load_recipe(small_maze, {"sampler": listed}), 3)
    assert metrics["levels/solvable"].min() == 1
    assert metrics["levels/walls"].min() > 10
