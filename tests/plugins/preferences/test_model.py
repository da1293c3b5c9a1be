import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ladle
from helpers import train
from ladle import kit
from ladle_plugins.networks.encoders import Tokens
from ladle_plugins.ppo.learner import PPO
from ladle_plugins.preferences.ensemble import Ensemble
from ladle_plugins.preferences.model import Preference
from ladle_plugins.preferences.teachers import Oracle, Skip
from ladle_plugins.wrappers.fixed_horizon import FixedHorizon
from toys import Countdown, Steady

RETURN = "eval/default/return"


def countdown(env=None, **settings):
    """An iteration is 64 steps. Rounds follow iterations 2, 4 and 6."""
    small = {"fragment_length": 3, "num_queries": 50, "first_queries": 25, "num_rounds": 3}
    timing = {"random_steps": 100, "round_steps": 128, "allow_early_endings": True}
    return ladle.Recipe(
        env=env or Countdown(),
        reward=Preference(**small | timing | settings),
        learner=PPO(learning_rate=3e-3),
        rollout=ladle.Rollout(num_envs=8, num_steps=8),
    )


def test_rounds_follow_the_random_phase_and_spend_the_budget_exactly():
    _, state, metrics = train(countdown(teacher=Skip(skip_below=1.5)), 9)
    assert metrics["reward/queries"].tolist() == [0, 25, 25, 42, 42, 50, 50, 50, 50]
    assert np.isnan(metrics["learner/loss"]).tolist() == [True] * 2 + [False] * 7
    assert np.isnan(metrics["reward/accuracy"]).tolist() == [True] * 3 + [False] * 6
    assert metrics["reward/correlation"][-1] > 0.7

    data = jax.device_get(state.reward.labelled.data)
    returns = (data.transition.action * data.mask).sum(axis=-1)
    np.testing.assert_array_equal(data.valid, returns.max(axis=-1) > 1.5)
    expected = (np.sign(returns[:, 0] - returns[:, 1]) + 1) / 2
    np.testing.assert_array_equal(data.label[data.valid], expected[data.valid])
    assert 0 < metrics["reward/labels"][-1] == data.valid.sum() < 50
    assert not data.mask[:50].all()


def test_labels_come_from_the_true_reward_whatever_the_model_says():
    def labels(rate):
        recipe = countdown(query="uniform", network=Ensemble(learning_rate=rate))
        state = train(ladle.replace(recipe, learner=PPO(learning_rate=0)), 6)[1]
        return state.reward.labelled.data

    chex.assert_trees_all_equal(labels(0), labels(0.01))


@ladle.component
class Idleness:
    def __call__(self, steps):
        return 1 - steps.action


@pytest.mark.parametrize(("judge", "share"), [(None, 1), (Idleness(), 0)], ids=["reward", "judge"])
def test_the_agent_does_what_the_teacher_likes(judge, share):
    _, _, metrics = train(countdown(teacher=Oracle(judge=judge)), 40)
    assert metrics["train/return"][-1] / metrics["train/length"][-1] == pytest.approx(
        share, abs=0.2
    )


@ladle.component
class Clock(Steady):
    """Shows how many steps have been taken, as a token."""

    def reset(self, key, level):
        return jnp.int32(0), jnp.zeros(1, int)

    def step(self, state, key, action):
        return state + 1, ladle.Outcome(obs=state[None] + 1, reward=state % 2, terminated=False)


@pytest.mark.parametrize("cap", [0, 0.25])
def test_old_fragments_stay_under_their_cap(cap):
    settings = {
        "max_old_share": cap,
        "query": "entropy",
        "query_schedule": "constant",
        "num_queries": 65,
    }
    state = train(countdown(Clock(max_steps=99), **settings), 6)[1]
    last_round = state.reward.labelled.data.transition.obs[45:65, :, -1, 0]
    assert cap - 1 / 40 <= (last_round < 32).mean() <= cap


@pytest.mark.slow
def test_a_network_of_tokens_with_every_option_fits_and_members_differ():
    network = Ensemble(
        encoder=Tokens(num_tokens=9),
        reads=["obs"],
        norm="layer",
        dropout=0.1,
        squash="tanh",
        smoothing=0.01,
        rater_noise=0.01,
        learning_rate=0.01,
        stop_accuracy=0.999,
        std_weight=-0.5,
    )
    pipeline, state, metrics = train(
        countdown(Clock(max_steps=8), network=network, query="uniform"), 8
    )
    assert metrics["reward/accuracy"][-1] == 1
    network, labelled = pipeline.parts.reward.network, state.reward.labelled
    members = network.members(labelled.fitted, labelled.data.transition)
    assert np.abs(members).max() <= 1
    assert (members[0] != members[1]).all()
    paid = network.reward(labelled.fitted, labelled.data.transition)[labelled.data.mask]
    raw = (members.mean(axis=0) - 0.5 * members.std(axis=0))[labelled.data.mask]
    np.testing.assert_allclose(paid, raw / raw.std(), atol=1e-3)
    even = ladle.replace(network.spec, env=FixedHorizon(env=network.spec.env))
    centred = ladle.replace(network, spec=even).reward(labelled.fitted, labelled.data.transition)
    np.testing.assert_allclose(centred[labelled.data.mask], paid - paid.mean(), atol=1e-3)


@pytest.mark.slow
def test_disagreement_picks_pairs_that_the_members_dispute():
    def dispute(query):
        pipeline, before, _ = train(countdown(query=query), 3)
        data = kit.take(pipeline.train(before, 1)[0].reward.labelled.data, slice(25, 42))
        margins = pipeline.parts.reward.network.margins(
            before.reward.labelled.fitted, data.transition, data.mask
        )
        return jax.nn.sigmoid(margins).std(axis=0).mean()

    assert dispute("disagreement") > 1.5 * dispute("uniform")


@pytest.mark.slow
def test_the_warm_up_trains_without_labels_and_ends_an_era():
    pipeline, state, metrics = train(countdown(warmup_steps=128), 3)
    assert (metrics["reward/queries"][-1], pipeline.parts.reward.stage(state.reward).era) == (0, 0)
    assert metrics["learner/value_loss"][-1] > 0.1
    state, metrics = pipeline.train(state, 1)
    assert (metrics["reward/queries"][-1], pipeline.parts.reward.stage(state.reward).era) == (25, 1)


@pytest.mark.slow
def test_images_and_a_curriculum_whose_memos_lapse_with_the_reward(small_maze):
    reward = {
        "name": "preference",
        "allow_early_endings": True,
        "fragment_length": 12,
        "num_queries": 20,
        "num_rounds": 2,
        "random_steps": 0,
        "round_steps": 600,
        "network": {"encoder": "conv"},
    }
    pipeline, state, _ = train(
        ladle.load_recipe(small_maze, {"reward": reward, "sampler.replay_probability": 1}), 5
    )
    memo = state.sampler.buffer.memo
    inflated = memo | {"scorers": {"scorer": memo["scorers"]["scorer"] + 1e6}}
    for versions, stale in [(memo["version"], True), (jnp.full(16, 3), False)]:
        buffer = ladle.replace(state.sampler.buffer, memo=inflated | {"version": versions})
        tampered = ladle.replace(state, sampler=ladle.replace(state.sampler, buffer=buffer))
        assert (pipeline.train(tampered, 5)[1]["score/max_mc"].max() < 1e5) == stale


@pytest.mark.slow
def test_ties_are_logged_and_warned_of(toy_recipe, command, tmp_path):
    recipe = toy_recipe(
        'env = { name = "fixed_horizon", env = "steady" }\n'
        "run = { iterations = 4, log_every = 1 }\n"
        'reward = { name = "preference", fragment_length = 4 }'
    )
    assert (
        command("run", recipe, "--out", tmp_path / "run").stderr.count("most labels are ties") == 1
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"reward.fragment_length": 201}, "201 is longer than any episode. Use at most 200"),
        ({"rollout.mode": "replay", "reward.fragment_length": 150}, "Use at most 100"),
        ({"env.id": "CartPole-v1"}, "can end early.*allow_early_endings"),
        ({"reward.network.num_members": 1}, "one network cannot disagree"),
        ({"env.id": "PointRobot-misc"}, "observations hold the true reward"),
        ({"env.id": "Catch-bsuite"}, "25 is longer than any episode. Use at most 9"),
        ({"reward.first_queries": 201}, "exceeds num_queries"),
        ({"reward.teacher.judge": "pole_cosine"}, "works only on CartPole"),
        ({"reward.teacher.judge": "running_speed"}, 'needs "speed"'),
        ({"reward.teacher": "human", "env.id": "Reacher-misc"}, "has no pictures"),
    ],
)
def test_impossible_settings_are_refused(overrides, message):
    with pytest.raises(ladle.InputError, match=message):
        ladle.build(ladle.load_recipe("preferences/pendulum_ppo", overrides))


@pytest.mark.parametrize("name", ["pendulum_sac", "pendulum_human"])
def test_recipe_builds_in_64_bit_mode(name):
    with jax.enable_x64():
        pipeline = ladle.build(ladle.load_recipe(f"preferences/{name}"))
        state = jax.eval_shape(pipeline.init, jax.random.key(0))
    assert state.reward.labelled.data.label.dtype == np.float64


@ladle.component
class ByteClock(Clock):
    def reset(self, key, level):
        return jnp.int32(0), jnp.zeros(1, jnp.uint8)

    def step(self, state, key, action):
        state, outcome = super().step(state, key, action)
        return state, ladle.replace(outcome, obs=outcome.obs.astype(jnp.uint8))


def test_reward_network_scales_uint8_observations():
    recipe = countdown(ByteClock(max_steps=8), network=Ensemble(normalize_input=False, sizes=[4]))
    network = ladle.build(recipe).parts.reward.network
    fitted = jax.jit(lambda key: network.init(key)[0])(jax.random.key(0))

    @jax.jit
    def compute_rewards(fitted, obs):
        steps = ladle.Transition(obs=obs, action=jnp.zeros(1, int), next_obs=obs)
        return network.members(fitted, steps)

    expected = compute_rewards(ladle.replace(fitted, inputs=[None]), np.ones((1, 1)))
    actual = compute_rewards(fitted, np.full((1, 1), 255, np.uint8))
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_a_person_cannot_teach_a_bare_pipeline():
    pipeline = ladle.build(ladle.load_recipe("preferences/pendulum_human"))
    with pytest.raises(ladle.InputError, match=r"Use ladle\.run"):
        pipeline.train(None, 1)


@pytest.mark.slow
def test_pendulum_is_learned_from_labels_not_coin_flips_and_its_reward_is_reused(
    tmp_path,
):
    """The median of three seeds counts, as now and then one learns slowly."""
    seeds = ladle.run("preferences/pendulum_ppo", {"sweep.run.seed": [0, 1, 2]}, out=tmp_path / "a")
    _, taught, _ = sorted(seeds.runs.values(), key=lambda run: run.final[RETURN])
    control = ladle.run(
        "preferences/pendulum_ppo", {"reward.teacher": "random"}, out=tmp_path / "control"
    )
    assert taught.final["reward/labels"] == 200
    assert taught.final[RETURN] > -300
    assert control.final[RETURN] < -700

    frozen = {"reward": {"name": "frozen", "run": taught.folder}}
    pupil = ladle.run("control/pendulum_sac", frozen, out=tmp_path / "pupil")
    assert pupil.final[RETURN] > -400
    kept, source = (ladle.load_run(run.folder)[1].reward for run in (pupil, taught))
    chex.assert_trees_all_equal(kept, source.labelled.fitted)
    with pytest.raises(ladle.InputError, match="had other observations"):
        ladle.build(ladle.load_recipe("control/pendulum_sac", frozen | {"env.id": "Reacher-misc"}))
    with pytest.raises(ladle.InputError, match="has not learned a reward"):
        ladle.build(
            ladle.load_recipe("control/pendulum_sac", frozen | {"reward.run": pupil.folder})
        )
