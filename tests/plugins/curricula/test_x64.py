"""The samplers and the maze with `JAX_ENABLE_X64=1`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ladle
from combinations import recipe
from ladle_plugins.curricula.buffer import fingerprints

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def x64_mode():
    with jax.enable_x64():
        yield


@pytest.mark.parametrize(
    ("sampler", "scorer", "overrides"),
    [
        ("plr", "max_mc", {"sampler.mutator": "maze_edits"}),
        ("parallel_plr", "novelty", {"sampler.mutator": "maze_detours", "rollout.num_envs": 12}),
        ("sfl", "learnability", {}),
        ("paired", "regret", {}),
        ("fixed", "effort", {"sampler.levels": {"name": "perfect_mazes", "count": 2}}),
    ],
    ids=["accel", "parallel_accel", "sfl", "paired", "fixed"],
)
def test_samplers_trace_on_the_maze(sampler, scorer, overrides):
    assert ladle.build(recipe("maze", sampler, scorer, **overrides)).parts.labels[0][1] == scorer


def test_fingerprints_use_all_64_bits_of_a_field():
    for levels in (jnp.array([1, 1 + 2**32]), jnp.array([1.0, 1 + 1e-12])):
        first, second = np.asarray(fingerprints(levels))
        assert first.dtype == np.uint32
        assert (first != second).any()
