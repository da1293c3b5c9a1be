import jax
import numpy as np
import pytest
import scipy.stats

import ladle
from ladle.core.devices import Devices
from ladle.evaluation.baselines import Baseline
from ladle.graph.attempts import Attempts, Evaluator, film
from ladle.graph.player import Player
from toys import Countdown, Recall

FILMED_STEPS = []


@ladle.component
class CountedCountdown(Countdown):
    def step(self, state, key, action):
        jax.debug.callback(FILMED_STEPS.append, action)
        return super().step(state, key, action)


def evaluate(env, suite, episodes, greedy=False, devices=1):
    pipeline = ladle.build(ladle.Recipe(env=env))
    variables = pipeline.parts.agent.policy.init(jax.random.key(0))
    player = Player(env=env, policy=pipeline.parts.agent.policy, variables=variables, greedy=greedy)
    shared = Devices(tuple(jax.devices("cpu")[:devices]))
    return Evaluator(episodes, shared)(player, jax.random.key(1), suite)


LENGTHS = ladle.LevelSet(names=tuple("abc"), levels=np.float32([[1, 0, 0], [5, 0, 0], [7, 0, 0]]))


def test_only_the_first_episode_of_each_attempt_counts():
    table = evaluate(Countdown(), LENGTHS, 200).by_level()
    assert table["length"].tolist() == [1, 5, 5]
    assert table["timeouts"].tolist() == [0, 0, 1]
    np.testing.assert_allclose(table["return"], [0.5, 2.5, 2.5], atol=0.25)
    assert "solve_rate" not in table


def test_attempts_do_not_depend_on_batches_or_devices():
    many, few = evaluate(Countdown(), LENGTHS, 100), evaluate(Countdown(), LENGTHS, 3, devices=2)
    np.testing.assert_array_equal(many.earned[:, :3], few.earned)


def test_greedy_attempts_are_all_alike():
    assert (evaluate(Countdown(), LENGTHS, 20, greedy=True).earned.std(axis=1) == 0).all()


def test_solve_rate_and_learnability_come_from_the_success_flag():
    table = evaluate(Recall(), ladle.LevelSet(names=("a",), levels=()), 400).by_level()
    np.testing.assert_allclose(table["solve_rate"], table["return"])
    np.testing.assert_allclose(table["learnability"], 0.25, atol=0.01)


def create_attempts(returns):
    return Attempts(earned=returns, length=returns, timed_out=returns, success=returns > 0)


@pytest.mark.parametrize("episode_count", [2, 5])
def test_learnability_is_unbiased(episode_count):
    successes = np.random.default_rng(0).random((20_000, episode_count)) < 0.7
    table = create_attempts(successes.astype(np.float32)).by_level()
    assert table["learnability"].mean() == pytest.approx(0.21, abs=0.005)


def test_one_episode_gives_no_learnability_and_no_standard_error():
    attempts = create_attempts(np.ones((1, 1), np.float32))
    assert "learnability" not in attempts.by_level()
    assert attempts.return_error is None


def test_return_error_is_the_standard_error_over_levels_or_episodes():
    returns = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
    assert create_attempts(returns).return_error == pytest.approx(scipy.stats.sem(returns.mean(1)))
    assert create_attempts(returns[:1]).return_error == pytest.approx(scipy.stats.sem(returns[0]))


@pytest.mark.parametrize("length", [1, 31, 32, 33, 70])
def test_film_stops_soon_after_the_episode_ends(length):
    FILMED_STEPS.clear()
    env = CountedCountdown(max_steps=2000)
    policy, variables = Baseline(env=env, name="random"), ladle.Variables(params=())
    suite = ladle.LevelSet(names=("a",), levels=np.float32([[length, 0, 0]]))
    states = film(Player(env=env, policy=policy, variables=variables), jax.random.key(0), suite, 0)
    jax.effects_barrier()
    assert [state[1] for state in states] == list(range(length + 1))
    assert len(FILMED_STEPS) < length + 100
