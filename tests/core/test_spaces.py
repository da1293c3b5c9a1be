import jax.numpy as jnp
import numpy as np
import pytest

import ladle
from ladle import kit

NOISE = (jnp.arange(120) + 0.5) / 120


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, np.float32])
def test_masks_of_any_dtype_give_uniform_legal_actions(dtype):
    mask = jnp.array([0, 2, 0, 1], dtype)
    assert kit.action_mask({"action_mask": mask}).tolist() == [False, True, False, True]
    actions = ladle.Discrete(4).uniform(NOISE, jnp.tile(mask, (120, 1)))
    assert np.bincount(actions).tolist() == [0, 60, 0, 60]

    masks, noise = jnp.tile(mask, (120, 2, 1)), jnp.stack([NOISE, NOISE], axis=1)
    first, second = ladle.MultiDiscrete((2, 4)).uniform(noise, masks).T
    assert np.bincount(first).tolist() == [0, 120]
    assert np.bincount(second).tolist() == [0, 60, 0, 60]


def test_an_empty_mask_allows_every_existing_action():
    actions = ladle.MultiDiscrete((2, 3)).uniform(
        jnp.stack([NOISE, NOISE], axis=1), jnp.zeros((120, 2, 3), bool)
    )
    assert [np.bincount(column).tolist() for column in actions.T] == [[60, 60], [40, 40, 40]]
