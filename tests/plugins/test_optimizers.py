import jax.numpy as jnp
import numpy as np
import pytest

from ladle_plugins.optimizers import rules, schedules


@pytest.mark.parametrize(
    ("optimizer", "step"),
    [
        (rules.SGD(), [-0.3, 0.4]),
        (rules.Adam(), [-0.1, 0.1]),
        (rules.AdamW(weight_decay=0.5), [-0.15, 0.05]),
        (rules.Lion(), [-0.1, 0.1]),
        (rules.RMSProp(), [-1, 1]),
    ],
)
def test_the_first_step_of_each_rule_after_clipping(optimizer, step):
    rule, params = optimizer.at(0.1), jnp.ones(2)
    _, after, norm = rules.descend(
        rule, rule.init(params), params, jnp.array([6.0, -8]), max_norm=5
    )
    np.testing.assert_allclose(after - params, step, rtol=1e-3)
    assert norm == 10


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        (schedules.Constant(), [1, 1, 1, 1]),
        (schedules.Constant(warmup=0.5), [0, 0.5, 1, 1]),
        (schedules.Linear(end=0.2), [1, 0.8, 0.6, 0.2]),
        (schedules.Cosine(), [1, 0.853553, 0.5, 0]),
        (schedules.Exponential(end=1e-4), [1, 0.1, 0.01, 1e-4]),
    ],
)
def test_schedules(schedule, factors):
    np.testing.assert_allclose(schedule(jnp.array([0, 0.25, 0.5, 1])), factors, atol=1e-6)
