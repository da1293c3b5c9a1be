"""`loqa_gradients.json` has one episode's gradients by the code of Aghajohari et al. (2024)."""

import json
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.lax import stop_gradient
from scipy.special import softmax

import ladle
from ladle.registry import Registry
from ladle_plugins.ppo.clipped import with_extras
from ladle_plugins.shaping.learner import PolicyGradient
from ladle_plugins.shaping.shapers import LOQA, Alignment, LoadedAA, NStep

PUBLISHED = json.loads(Path(__file__).with_name("loqa_gradients.json").read_text())
GAMMA, DECAY, T = 0.96, 0.9, 6


def seat(reward, action, value, **extras):
    """Lanes [T, B] that end by time-out, with T + 1 values."""
    time = jnp.broadcast_to(jnp.arange(len(reward))[:, None], reward.shape)
    return ladle.Trajectory(
        **dict.fromkeys(("obs", "next_obs", "log_prob")),
        action=action,
        reward=reward,
        time=time,
        terminated=time < 0,
        truncated=time == len(reward) - 1,
        extras={"value": value[:-1], "next_value": value[1:], **extras},
    )


def published_episode(advantage):
    given = {name: np.array(values)[:, None] for name, values in PUBLISHED["episode"].items()}
    # A second lane, where nothing is gained, brings the batch's mean reward to the baseline −0.1.
    twice = {name: values.repeat(2, axis=1) for name, values in given.items()}
    twice["opponent_rewards"][:, 1] = -0.2 - given["opponent_rewards"].mean()
    own, other = (
        seat(*(twice[f"{who}_{name}"] for name in ("rewards", "actions", "values")))
        for who in ("agent", "opponent")
    )
    own = with_extras(own, **PolicyGradient(advantage=advantage).annotate(own))
    return ladle.replace(own, opponent=with_extras(other, q=twice["opponent_q"][:T]))


def gradient(advantages):
    """Of −mean(advantage × log-probability) in the first lane, by the logits."""
    logits, actions = (np.array(PUBLISHED["episode"][f"agent_{k}"]) for k in ("logits", "actions"))
    return -advantages[:, :1] * (np.eye(4)[actions] - softmax(logits[:T], axis=-1)) / T


@pytest.mark.parametrize("advantage", ["td0", "monte_carlo"])
def test_the_own_gradient_matches_the_authors(advantage):
    found = gradient(published_episode(advantage).extras["advantage"])
    np.testing.assert_allclose(found, PUBLISHED["own"][advantage], atol=1e-5)


@pytest.mark.parametrize(
    "case",
    PUBLISHED["shaping"],
    ids=lambda c: "-".join([c["shaper"], c["advantage"], *c["settings"]]),
)
def test_shaping_gradients_match_the_authors(case):
    steps = published_episode(case["advantage"])
    if (case["shaper"], case["advantage"]) == ("n_step", "td0"):
        # Their last term takes 0 for the next value, which ours does not.
        quirk = GAMMA * steps.extras["next_value"] * (steps.time == T - 3)
        steps = with_extras(steps, advantage=steps.extras["advantage"] - quirk)
    _, shaping = Registry().load("shaper", case["shaper"])(**case["settings"])(steps, GAMMA)
    np.testing.assert_allclose(gradient(shaping), case["gradient"], atol=1e-5)


def generated(seed):
    normal = partial(np.random.default_rng(seed).normal, 0, 1)
    actions = np.random.default_rng(seed).integers(0, 3, (T, 2))
    other = seat(
        normal((T, 2)), actions, normal((T + 1, 2)), q=normal((T, 2, 3)), advantage=normal((T, 2))
    )
    own = seat(normal((T, 2)), actions, normal((T + 1, 2)), advantage=normal((T, 2)))
    return ladle.replace(own, opponent=other)


def box(x):
    """DiCE's operator (Foerster et al., 2018): 1 in value, with the gradient of x."""
    return jnp.exp(x - stop_gradient(x))


def dice_loss(log_probs, shaper, steps):
    """The loss as the papers write it, with a differentiable estimate of the opponent's return."""
    other, terms = steps.opponent, []
    reward, value, after = other.reward, other.extras["value"], other.extras["next_value"]
    end = 0 if getattr(shaper, "opponent_return", "") == "episode" else after[-1]
    returns = [
        sum(GAMMA ** (k - t) * reward[k] for k in range(t, T)) + GAMMA ** (T - t) * end
        for t in range(T)
    ]
    for t in range(T - getattr(shaper, "n", 1) + 1):
        if isinstance(shaper, NStep):
            estimate, mean = GAMMA**shaper.n * after[t + shaper.n - 1], reward.mean()
            for j in range(t, t + shaper.n):
                causes = box(log_probs[t + 1 : j + 1].sum(axis=0))
                estimate += GAMMA ** (j - t) * (causes * (reward[j] - mean) + mean)
        else:
            estimate, start = returns[t], t + (not shaper.current_reward)
            for k in range(start, T):
                share = GAMMA ** (k - t) * DECAY ** (k - start)
                estimate += share * (box(log_probs[k]) - 1) * (returns[k] - value[k])
        if not isinstance(shaper, LoadedAA):
            scores = other.extras["q"][t].at[np.arange(2), other.action[t]].set(estimate)
            total = jax.nn.logsumexp(scores / shaper.temperature, axis=-1)
            fixed = getattr(shaper, "fixed_normalizer", False)
            estimate = estimate / shaper.temperature - (stop_gradient(total) if fixed else total)
        terms.append(-steps.extras["advantage"][t] * estimate)
    return jnp.mean(jnp.array(terms))


@jax.jit
def both_ways(shaper, steps):
    direct = jax.grad(dice_loss)(-jnp.ones((T, 2)), shaper, steps)
    return -shaper(steps, GAMMA)[1] / (2 * T), direct


@pytest.mark.parametrize(
    "shaper",
    [
        LOQA(temperature=0.7),
        LOQA(current_reward=True, opponent_return="bootstrapped"),
        LOQA(fixed_normalizer=True, temperature=2.0, opponent_return="gae", gae_lambda=1.0),
        LoadedAA(),
        NStep(n=4, temperature=1.5),
    ],
    ids=["loqa", "current", "fixed", "aa", "n_step"],
)
@settings(max_examples=15)
@given(seed=st.integers(0, 2**31))
def test_a_changed_advantage_gives_the_gradient_of_direct_dice(shaper, seed):
    np.testing.assert_allclose(*both_ways(shaper, generated(seed)), atol=1e-5)


@settings(max_examples=10)
@given(st.integers(0, 2**31))
def test_alignment_matches_loops_in_both_weightings(seed):
    steps, call = generated(seed), jax.jit(Alignment.__call__)
    both = own, theirs = np.array([s.extras["advantage"] for s in (steps, steps.opponent)])
    expected = [
        GAMMA * sum(GAMMA ** (t - k) * own[k] for k in range(t)) * theirs[t] for t in range(T)
    ]
    np.testing.assert_allclose(call(Alignment(), steps, GAMMA), [own, expected], atol=1e-5)
    own, theirs = (both - both.mean()) / both.std()
    expected = [own[:t].sum(axis=0) / max(t, 1) * theirs[t] for t in range(T)]
    np.testing.assert_allclose(
        call(Alignment(weighting="mean"), steps, GAMMA), [own, expected], atol=2e-4
    )
