import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from ladle_plugins.language.kl import adapted
from ladle_plugins.language.nlpo import NLPO
from ladle_plugins.language.sampling import TokenDistribution

seeds = st.integers(0, 2**31)


def test_tokens_are_drawn_by_their_chances_and_forbidden_ones_never():
    chances = np.zeros(700)
    chances[[3, 255, 256, 300, 690]] = [0.1, 0.2, 0.3, 0.15, 0.25]
    logits = jnp.broadcast_to(np.log(chances + 1e-3 * (chances == 0)) + 5, (4000, 700))
    tokens = TokenDistribution(logits=logits).only(chances > 0)
    drawn = jax.jit(TokenDistribution.sample)(tokens, jnp.linspace(2**-24, 1 - 2**-24, 4000))
    np.testing.assert_allclose(np.bincount(drawn, minlength=700) / 4000, chances, rtol=5e-3)
    np.testing.assert_allclose(tokens.log_prob(drawn), np.log(chances[drawn]), rtol=1e-5)
    assert float(tokens.entropy()[0]) == pytest.approx(stats.entropy(chances), rel=1e-5)


@jax.jit
def masks(logits, mass):
    tokens = TokenDistribution(logits=logits)
    return tokens.top_p(mass), tokens.top_k(7), NLPO(top_p=mass, min_allowed=7).allowed(tokens, [0])


@given(seeds, st.floats(0, 1, width=32), st.sampled_from([0.1, 3, 40]))
def test_masks_keep_what_sorting_would(seed, mass, spread):
    logits = np.float32(np.random.default_rng(seed).normal(0, spread, 50))
    chances = special.softmax(np.float64(logits))
    before = np.array([chances[logits > x].sum() for x in logits])
    nucleus, best, both = map(np.asarray, masks(logits, mass))
    clear = np.abs(before - mass) > 1e-5
    assert (nucleus == (before <= mass))[clear].all()
    assert nucleus[logits.argmax()]
    assert nucleus.all() or mass < 1
    assert set(np.flatnonzero(best)) == set(np.argsort(logits)[-7:])
    assert (both == nucleus | best | (np.arange(50) == 0)).all()


def test_the_controller_follows_the_worked_example():
    coefficients = [0.1]
    for kl in (-0.2, 0.3, 0.4):
        coefficients.append(float(adapted(coefficients[-1], kl, 0.1, 0.1)))
    assert coefficients[1:] == pytest.approx([0.098, 0.09996, 0.1019592])
