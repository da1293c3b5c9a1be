import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ladle
from ladle_plugins.networks.distributions import Categorical
from ladle_plugins.ppo.groups import GRPO, RLOO
from ladle_plugins.ppo.objectives import group_relative, leave_one_out

LENGTHS = np.array([3, 1, 2, 3])


@given(st.lists(st.floats(-9, 9, width=32), min_size=4, max_size=4))
def test_advantages_follow_their_formulas(returns):
    x = np.array(returns)
    expected = (x - x.mean()) / (x.std(ddof=1) + 1e-4)
    np.testing.assert_allclose(group_relative(jnp.array(x), True), expected, atol=1e-4)
    others = [value - np.delete(x, n).mean() for n, value in enumerate(x)]
    np.testing.assert_allclose(leave_one_out(jnp.array(x)), others, atol=1e-5)


def test_equal_returns_teach_nothing():
    assert not group_relative(jnp.full((2, 7), 1234.567), True).any()


def loss_and_parts(learner):
    random, valid = np.random.default_rng(0), np.arange(3)[:, None] < LENGTHS
    new, old, reference = np.log(random.uniform(0.3, 0.7, (3, 3, 4)))
    advantage = np.array([1.0, -2, 0.5, -0.3])
    steps = ladle.Trajectory(
        **dict.fromkeys(("obs", "next_obs", "reward", "terminated", "truncated")),
        action=np.zeros((3, 4), int),
        log_prob=old,
        time=np.zeros((3, 4)),
        padding=jnp.array(~valid),
        extras={"advantage": jnp.tile(advantage, (3, 1)), "reference_log_prob": reference},
    )
    logits = np.stack([new, np.log1p(-np.exp(new))], axis=-1)
    decision = ladle.Decision(
        distribution=Categorical(logits=np.where(valid[..., None], logits, np.nan)),
        extras={"log_mass": np.full((3, 4), -0.1)},
    )
    terms = jax.jit(lambda: learner.terms(decision, steps))()
    loss = (terms["loss"] * learner.minibatch(steps).extras["weight"]).mean()
    texts = [
        (new[:n, b], old[:n, b], reference[:n, b], advantage[b]) for b, n in enumerate(LENGTHS)
    ]
    return float(loss), texts


def surrogate(ratio, advantage):
    return -np.minimum(ratio * advantage, np.clip(ratio, 0.8, 1.2) * advantage)


@pytest.mark.parametrize("average", ["token", "sequence", "constant"])
def test_grpo_matches_a_loop_over_texts_and_ignores_nan_after_their_ends(average):
    found, texts = loss_and_parts(GRPO(kl_weight=0.3, average=average))
    losses = []
    for new, old, reference, advantage in texts:
        gap = reference - new
        losses.append(surrogate(np.exp(new - old), advantage) + 0.3 * (np.exp(gap) - gap - 1))
    expected = {
        "token": np.concatenate(losses).mean(),
        "sequence": np.mean([loss.mean() for loss in losses]),
        "constant": np.concatenate(losses).sum() / 12,
    }
    assert found == pytest.approx(expected[average], abs=1e-6)


def test_rloo_has_one_ratio_for_each_text():
    found, texts = loss_and_parts(RLOO())
    expected = np.mean([surrogate(np.exp((new - old).sum()), a) for new, old, _, a in texts])
    assert found == pytest.approx(expected, abs=1e-6)
