import re

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import ladle
from ladle import kit
from ladle_plugins.networks.distributions import Categorical, Gaussian
from ladle_plugins.networks.encoders import banded_convolution
from ladle_plugins.networks.initializers import orthogonal, orthogonal_blocks
from ladle_plugins.networks.memory import GRU, LSTM
from ladle_plugins.networks.recurrence import Weights, advance, recur


def normal(seed, *shape):
    return jnp.asarray(np.random.default_rng(seed).normal(size=shape), jnp.float32)


def parts(cell):
    width = cell.num_gates * cell.size
    weights = Weights(normal(0, 3, width), normal(1, width), normal(2, cell.size, width) / 2)
    state = tuple(normal(3 + n, 4, cell.size) for n in range(cell.num_states))
    return weights, state, normal(5, 9, 4, 3)


@pytest.mark.parametrize("cell", [GRU(size=5), LSTM(size=5)], ids=["gru", "lstm"])
def test_the_custom_gradient_equals_plain_autodiff(cell):
    first = normal(6, 9, 4) > 0.5

    def plain(cell, weights, state, features, first):
        outputs = []
        for x, restart in zip(features, first, strict=True):
            state = advance(cell, weights, tuple(s * ~restart[:, None] for s in state), x)
            outputs.append(state[0])
        return jnp.stack(outputs)

    def gradients(unroll):
        def loss(*inputs):
            return (unroll(cell, *inputs, first) * normal(7, 9, 4, 5)).sum()

        return jax.jit(jax.value_and_grad(loss, (0, 1, 2)))(*parts(cell))

    assert first[0].any() and not first[0].all()
    chex.assert_trees_all_close(gradients(recur), gradients(plain), atol=2e-5, rtol=1e-4)


def test_the_cells_equal_flaxs():
    def split(weights, gates):
        return zip(gates, *(jnp.split(w, len(gates), -1) for w in weights), strict=True)

    weights, (h, c), features = parts(LSTM(size=5))
    params = {}
    for gate, kernel, bias, recurrent in split(weights, "ifgo"):
        params |= {f"i{gate}": {"kernel": kernel}, f"h{gate}": {"kernel": recurrent, "bias": bias}}
    expected, _ = nn.LSTMCell(5).apply({"params": params}, (c, h), features[0])
    chex.assert_trees_all_close(
        advance(LSTM(size=5), weights, (h, c), features[0]), expected[::-1], atol=1e-5
    )

    weights, (h,), features = parts(GRU(size=5))
    params = {}
    for gate, kernel, bias, recurrent in split(weights, "rzn"):
        params |= {f"i{gate}": {"kernel": kernel, "bias": bias}, f"h{gate}": {"kernel": recurrent}}
    params["hn"]["bias"] = jnp.zeros(5)
    expected, _ = nn.GRUCell(5).apply({"params": params}, h, features[0])
    np.testing.assert_allclose(
        advance(GRU(size=5), weights, (h,), features[0])[0], expected, atol=1e-5
    )


@pytest.mark.parametrize(
    ("height", "width", "span", "stride"), [(5, 5, 3, 1), (4, 7, 2, 2), (3, 3, 3, 1)]
)
def test_the_banded_product_is_a_convolution(height, width, span, stride):
    images, kernel = normal(0, 2, height, width, 3), normal(1, span, span, 3, 4)
    layout = ("NHWC", "HWIO", "NHWC")
    expected = jax.lax.conv_general_dilated(
        images, kernel, (stride,) * 2, "VALID", dimension_numbers=layout
    )
    np.testing.assert_allclose(
        banded_convolution(images, kernel, (stride,) * 2), expected, atol=1e-4
    )


@pytest.mark.parametrize("sampler", ["random", "plr"])
@pytest.mark.parametrize("memory", ["none", "gru", "lstm"])
@pytest.mark.parametrize("encoder", ["mlp", "conv"])
def test_every_policy_traces_with_every_sampler(encoder, memory, sampler):
    settings = {
        "policy.encoder": encoder,
        "policy.memory": memory,
        "sampler": sampler,
        "env.view_size": 7,
    }
    spec = ladle.build(ladle.load_recipe("maze/dr", settings)).parts.spec
    assert spec.recurrent == (memory != "none")


def test_the_categorical_distribution():
    chances = np.array([0, 0.2, 0.5, 0, 0.3, 0])
    distribution = Categorical(logits=jnp.where(chances > 0, jnp.log(chances) + 7, -1e9))
    noise = jnp.linspace(2**-24, 1 - 2**-24, 10_000)
    shares = np.bincount(distribution.sample(noise), minlength=6) / 10_000
    np.testing.assert_allclose(shares, chances, rtol=2e-3)
    assert distribution.log_prob(jnp.array(4)) == pytest.approx(np.log(0.3))
    assert distribution.entropy() == pytest.approx(stats.entropy(chances))
    assert distribution.mode() == 2


def test_the_gaussian_distribution():
    mean, spread, x = jnp.array([1.0, -2]), jnp.array([0.5, 3]), jnp.array([0.1, 0.8])
    distribution, expected = Gaussian(mean=mean, log_std=jnp.log(spread)), stats.norm(mean, spread)
    np.testing.assert_allclose(distribution.sample(x), expected.ppf(x), rtol=1e-5)
    assert distribution.log_prob(x) == pytest.approx(expected.logpdf(x).sum())
    assert distribution.entropy() == pytest.approx(expected.entropy().sum())
    assert jnp.isfinite(distribution.sample(jnp.array([2**-24, 1 - 2**-24]))).all()


def test_orthogonal_weights_are_jaxs_own_and_are_never_factorised_in_a_batch():
    def make(key):
        return orthogonal(2.0)(key, (5, 3)), orthogonal_blocks(key, 4, 3)

    keys = jax.random.split(jax.random.key(0))
    dense, blocks = kit.take(jax.jit(jax.vmap(make))(keys), 1)
    np.testing.assert_allclose(dense, nn.initializers.orthogonal(2.0)(keys[1], (5, 3)), atol=1e-6)
    np.testing.assert_allclose(
        blocks, np.hstack(jax.random.orthogonal(keys[1], 4, (3,))), atol=1e-6
    )
    program = jax.jit(jax.vmap(make)).lower(keys).as_text()
    assert set(re.findall(r'geqrf.*num_batch_dims = "(\d)"', program)) <= {"0"}
    assert "geqrf" in program or jax.default_backend() != "cpu"
