"""Each logged preference metric, against values that NumPy computes from its definition."""

import jax
import numpy as np
import pytest

import ladle
from ladle_plugins.preferences.ensemble import Ensemble
from ladle_plugins.preferences.model import Preference
from ladle_plugins.preferences.teachers import Oracle
from toys import Countdown

ENV_COUNT, STEP_COUNT = 8, 8


@pytest.fixture(scope="module")
def model():
    """Rounds of 21, 12 and 12 queries. They follow iterations 1, 2 and 3.

    The networks do not change, so their scores on the stored labels can be recomputed.
    """
    reward = Preference(
        teacher=Oracle(skip_below=0.5, mistakes=0.2),
        network=Ensemble(learning_rate=0, sizes=[4], batch_size=8, normalize_input=False),
        fragment_length=3,
        num_queries=45,
        first_queries=21,
        num_rounds=3,
        query_schedule="constant",
        query="uniform",
        random_steps=64,
        round_steps=64,
        history_steps=128,
        num_epochs=2,
        first_epochs=2,
        allow_early_endings=True,
    )
    rollout = ladle.Rollout(num_envs=ENV_COUNT, num_steps=STEP_COUNT)
    recipe = ladle.Recipe(env=Countdown(), reward=reward, rollout=rollout, run=ladle.Run(devices=1))
    return ladle.build(recipe).parts.reward


def make_trajectory(model, seed, reward_scale):
    """Episodes of 4 to 8 steps, followed by padding with a large reward."""
    random, shape = np.random.default_rng(seed), (STEP_COUNT, ENV_COUNT)
    time, last_time = np.indices(shape, np.int32)[0], random.integers(3, STEP_COUNT, ENV_COUNT)
    obs = jax.tree.map(lambda x: random.normal(size=x.shape), model.spec.obs.tree(*shape))
    action, padding = random.integers(2, size=shape), time > last_time
    return ladle.Trajectory(
        obs=obs,
        next_obs=obs,
        action=action,
        log_prob=None,
        reward=np.where(padding, 100, action + random.normal(size=shape)),
        env_reward=np.where(padding, 0, action * reward_scale + (1 - reward_scale)).astype(float),
        time=time,
        terminated=time == last_time,
        truncated=np.zeros(shape, bool),
        extras={},
        padding=padding,
    )


def run_updates(model, iteration_count, reward_scale=1):
    """The last state, the last trajectory, and each iteration's logged values."""
    state, rows = jax.jit(Preference.init)(model, jax.random.key(0)), []
    for index in range(iteration_count):
        steps = make_trajectory(model, index, reward_scale)
        state, metrics = jax.jit(Preference.update)(
            model, state, jax.random.key(index), steps, np.int32(index)
        )
        masked = {name: np.asarray(x)[np.asarray(mask)] for name, (x, mask) in metrics.items()}
        rows.append({name: values.mean() for name, values in masked.items() if values.size})
    return jax.device_get(state), steps, rows


@pytest.mark.parametrize("is_merged", [False, True], ids=["separate_rounds", "merged_rounds"])
def test_metrics_equal_their_definitions(model, is_merged):
    if is_merged:
        model = model.with_lengths([(1, 1000), (2**31, 2)])
    state, steps, rows = run_updates(model, 3)
    data, fitted = state.labelled.data, state.labelled.fitted
    returns = (np.asarray(model.network.members(fitted, data.transition)) * data.mask).sum(axis=-1)
    margins, label, valid = returns[..., 0] - returns[..., 1], data.label, data.valid
    true_returns = (data.transition.action * data.mask).sum(axis=-1)[:45]
    is_labelled = true_returns.max(axis=1) > 0.5
    is_decided = valid & (label != 0.5)
    is_held_out = is_decided & (np.arange(len(label)) >= (21 if is_merged else 33))
    losses = label * np.logaddexp(0, -margins) + (1 - label) * np.logaddexp(0, margins)
    expected = {
        "queries": 45,
        "labels": is_labelled.sum(),
        "ties": (true_returns[:, 0] == true_returns[:, 1])[is_labelled].mean(),
        "loss": losses[:, valid].mean(),
        "train_accuracy": ((margins > 0) == label)[:, is_decided].mean(),
        "accuracy": ((margins.mean(axis=0) > 0) == label)[is_held_out].mean(),
        "correlation": np.corrcoef(steps.reward[~steps.padding], steps.action[~steps.padding])[
            0, 1
        ],
    }
    assert rows[-1] == pytest.approx(expected, rel=1e-4)
    assert [row["queries"] for row in rows] == ([21, 45, 45] if is_merged else [21, 33, 45])
    assert not rows[0].keys() & {"accuracy", "correlation"}


def test_accuracies_are_not_logged_when_every_label_is_a_tie(model):
    rows = run_updates(model, 3, reward_scale=0)[2]
    assert rows[-1]["ties"] == 1
    assert not rows[-1].keys() & {"train_accuracy", "accuracy", "correlation"}
