from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import ladle
from ladle import kit
from ladle_plugins.networks.moments import Moments
from ladle_plugins.preferences import bradley_terry, budget, teachers
from ladle_plugins.preferences.fragments import History, Steps
from ladle_plugins.preferences.warmup import Warmup

KEY = jax.random.key(0)


@given(st.floats(-200, 200), st.sampled_from([0, 0.25, 0.5, 1]))
def test_the_loss_has_slope_sigma_less_label_even_for_the_worst_mistakes(d, label):
    loss, slope = jax.value_and_grad(bradley_terry.loss)(jnp.float32(d), label)
    expected = label * np.logaddexp(0, -d) + (1 - label) * np.logaddexp(0, d)
    assert (loss, slope) == pytest.approx((expected, expit(d) - label), abs=1e-4, rel=1e-5)


def test_worked_losses_and_margins():
    assert bradley_terry.loss(0.0, 0.3) == pytest.approx(np.log(2))
    assert bradley_terry.loss(99.0, 0.0, noise=0.1) == pytest.approx(-np.log(0.05))
    assert bradley_terry.loss(1.0, 1.0, smoothing=0.1) == pytest.approx(
        bradley_terry.loss(1.0, 0.9)
    )
    rewards, mask = jnp.array([[jnp.nan, 4, 2], [1, 1, 1]]), jnp.array([[0, 1, 1], [1, 1, 1]], bool)
    assert bradley_terry.margin(rewards, mask, 0.5) == 5 - 1.75
    margins = jnp.array([[0.0, 30, 30], [0, 30, -30]])
    np.testing.assert_allclose(bradley_terry.disagreement(margins), [0, 0, 0.5], atol=1e-6)
    np.testing.assert_allclose(bradley_terry.entropy(margins), [np.log(2), 0, 0], atol=1e-6)
    labels, valid = jnp.array([1, 1, 0.5, 0]), jnp.array([True, True, True, False])
    assert bradley_terry.agreement(jnp.array([1, -1, 1, -1]), labels, valid).tolist() == [1, 2]


def test_worked_budgets():
    assert budget.split(10, [Fraction(1)] * 3) == [4, 3, 3]
    assert budget.round_sizes(200, None, 6, "hyperbolic") == [20, 51, 41, 34, 29, 25]


@given(
    st.integers(1, 5000),
    st.integers(1, 60),
    st.sampled_from(["constant", "hyperbolic", "inverse_quadratic"]),
)
def test_a_budget_is_spent_exactly_and_later_rounds_never_grow(total, rounds, shape):
    sizes = budget.round_sizes(total, None, rounds, shape)
    assert (sum(sizes), len(sizes)) == (total, rounds)
    assert sizes[1:] == sorted(sizes[1:], reverse=True)


def answers(teacher, pairs, typical=10.0, repeats=1):
    rewards = jnp.tile(jnp.array(pairs, float), (repeats, 1, 1))
    label, valid = teacher.answer(KEY, rewards, typical)
    return np.where(valid, label, np.nan).reshape(repeats, -1).mean(axis=0).tolist()


PAIRS = [[[3, 0], [0, 2.8]], [[0, 1], [2, 0]], [[0.2, 0.2], [0.4, 0]]]


@pytest.mark.parametrize(
    ("teacher", "expected"),
    [
        (teachers.Oracle(), [1, 0, 0.5]),
        (teachers.Myopic(), [0, 0, 1]),
        (teachers.Equal(), [0.5, 0, 0.5]),
        (teachers.Skip(), [1, 0, np.nan]),
        (teachers.Mistake(), [0.9, 0.1, 0.5]),
        (teachers.Stochastic(), [expit(0.2), expit(-1), 0.5]),
        (teachers.Random(), [0.5, 0.5, 0.5]),
        (teachers.Oracle(skip_below=2.5, tie_within=0.3), [0.5, np.nan, np.nan]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_each_teachers_mean_answers(teacher, expected):
    np.testing.assert_allclose(answers(teacher, PAIRS, repeats=9000), expected, atol=0.015)


def test_soft_labels_coin_flips_and_negative_returns():
    assert answers(teachers.Stochastic(soft=True), PAIRS) == pytest.approx(
        [expit(0.2), expit(-1), 0.5]
    )
    assert set(answers(teachers.Random(), PAIRS * 9)) == {0, 1}
    assert answers(teachers.Equal(), -np.array(PAIRS), typical=-10.0) == [0.5, 1, 0.5]


@pytest.mark.parametrize(("scale", "offset"), [(1, -200), (0.001, -1), (1000, -1e6), (1, -100)])
def test_skip_teacher_skips_lowest_tenth_when_typical_return_is_not_positive(scale, offset):
    returns = np.random.default_rng(0).permutation(200).reshape(100, 2)
    typical = 100 * scale + offset
    labels = answers(teachers.Skip(), returns[..., None] * scale + offset, typical)
    expected = (returns[:, 0] > returns[:, 1]).astype(float)
    expected[np.argsort(returns.max(axis=1))[:10]] = np.nan
    np.testing.assert_array_equal(labels, expected)


def test_skip_teacher_with_constant_step_cost_skips_pairs_of_two_failures():
    pairs = [[[-1, -1], [-1, -1]]] * 5 + [[[0, -1], [-1, -1]]]
    np.testing.assert_array_equal(answers(teachers.Skip(), pairs, -2.0), [np.nan] * 5 + [1])
    assert answers(teachers.Skip(), pairs[-1:], -2.0) == [1]


@pytest.mark.parametrize("name", ["Oracle", "Mistake", "Skip", "Equal", "Myopic", "Random"])
@pytest.mark.parametrize("sign", [1, -1])
def test_teacher_answers_do_not_depend_on_reward_scale(name, sign):
    rewards = sign * np.random.default_rng(0).exponential(size=(100, 2, 2)) ** 3
    small, large = (
        answers(getattr(teachers, name)(), rewards * scale, rewards.sum(axis=2).mean() * scale)
        for scale in (2.0**-10, 2.0**10)
    )
    np.testing.assert_array_equal(small, large)
    assert np.isnan(small).any() == (name == "Skip")


def history_of(done, capacity, chunk):
    """Each step's `judged` is its place in `done` [T, B], counted from 1."""
    time = np.zeros(done.shape, np.int32)
    for t in range(1, len(done)):
        time[t] = np.where(done[t - 1], 0, time[t - 1] + 1)
    places = np.arange(1, done.size + 1, dtype=np.float32).reshape(done.shape)
    steps = Steps(transition=None, judged=places, picture=None, time=time, done=done)
    history = History.over(jax.tree.map(lambda x: jnp.zeros_like(x[:capacity]), steps))
    for start in range(0, len(done), chunk):
        history = jax.jit(History.extended)(history, kit.take(steps, slice(start, start + chunk)))
    return history, places


@given(st.lists(st.sampled_from([False, False, False, True]), min_size=40, max_size=40))
def test_fragments_are_just_the_windows_inside_held_episodes(flags):
    done = np.reshape(flags, (20, 2))
    history, places = history_of(done, capacity=12, chunk=4)
    expected, returns = set(), {}
    for lane in range(2):
        for episode in np.split(np.arange(20), np.flatnonzero(done[:, lane]) + 1):
            windows = [episode[start : start + 3] for start in range(len(episode) - 2)]
            if len(episode) and done[episode[-1], lane]:
                windows = windows or [episode]
                returns[episode[-1], lane] = places[episode, lane].sum()
            expected |= {tuple(places[window, lane]) for window in windows if window[0] >= 8}

    drawn = jax.jit(lambda h: h.cut(h.draw(KEY, 3, (2000,), fresh=False), 3))(history)
    found = [
        tuple(steps[mask])
        for steps, mask in zip(*jax.device_get((drawn.steps.judged, drawn.mask)), strict=True)
    ]
    assert set(found) == expected
    assert all(0.55 < found.count(fragment) * len(expected) / 2000 < 1.5 for fragment in expected)
    latest = [returns[end] for end in sorted(returns)[-10:]] or [7 * places[8:].mean()]
    assert history.typical_reward(7) == pytest.approx(np.mean(latest) / 7, rel=1e-5)


def test_novelty_is_the_distance_to_the_fifth_nearest_landmark_over_its_spread():
    random = np.random.default_rng(0)
    landmarks, points = random.normal(size=(50, 3)), random.normal(size=(4, 2, 3))
    moments = ladle.replace(Moments.blank(), variance=jnp.float32(4))
    distances = np.sort(np.linalg.norm(points[..., None, :] - landmarks, axis=-1))
    found = Warmup(landmarks=jnp.asarray(landmarks), moments=moments).reward(jnp.asarray(points), 2)
    np.testing.assert_allclose(found, distances[..., 4] / 2, rtol=1e-4)
