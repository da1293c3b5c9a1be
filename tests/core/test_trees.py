import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ladle
from ladle.core.devices import Devices
from ladle.core.metrics import Tally
from ladle_plugins.ppo.learner import PPO


def test_floats_are_traced_and_sizes_are_static():
    traces = []

    @jax.jit
    def rate(ppo):
        traces.append(ppo.num_epochs)
        return ppo.learning_rate

    assert [rate(PPO(learning_rate=x)) for x in (0.5, 0.25)] == [0.5, 0.25]
    rate(PPO(num_epochs=9))
    assert traces == [4, 9]


def test_ranges_hold_in_python_too_but_let_tracers_pass():
    with pytest.raises(ladle.InputError, match=r"PPO\.discount: 2\.0 is out of range"):
        PPO(discount=2)
    assert jax.jit(lambda x: PPO(discount=x).discount)(0.5) == 0.5


def test_masked_values_never_reach_a_mean():
    values, mask = jnp.array([1, jnp.nan, 4]), jnp.array([True, False, True])
    metrics = {
        "some": ladle.Mean(values, mask),
        "none": ladle.Mean(values, False),
        "bare": 3 * mask,
    }
    means = Tally.of(metrics).means()
    assert (means["some"], means["bare"]) == (2.5, 2)
    assert np.isnan(means["none"])


def test_splitting_over_devices_changes_neither_results_nor_gradients():
    def loss(weight, x):
        return ((weight * x) ** 2).mean()

    x, two = jnp.arange(12.0).reshape(3, 4), Devices(tuple(jax.devices("cpu")[:2]))
    np.testing.assert_allclose(two.mean(jax.grad(loss), 0.5, x), (x**2).mean(), rtol=1e-6)
    np.testing.assert_array_equal(two.map(jnp.multiply, 2.0, x), 2 * x)
    np.testing.assert_array_equal(two.map(jnp.multiply, 2.0, x[:, :3]), 2 * x[:, :3])


@pytest.mark.parametrize(
    ("steps", "lanes", "parts", "width"),
    [(64, 128, "auto", 32), (64, 70, "auto", 35), (1, 4000, "auto", 4000), (2, 6, 4, 3)],
)
def test_a_mean_taken_in_parts_is_the_mean_of_the_whole(steps, lanes, parts, width):
    x, one = (
        np.random.default_rng(0).normal(size=(steps, lanes, 2)),
        Devices((jax.devices("cpu")[0],)),
    )
    found = one.mean(lambda w, x: ((w * x**2).mean(axis=1), float(x.shape[1])), 3.0, x, parts)
    np.testing.assert_allclose(found[0], (3 * x**2).mean(axis=1), rtol=1e-4)
    assert found[1] == pytest.approx(width)
