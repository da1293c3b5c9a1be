import pytest

import ladle


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('env = "countdown"\nscorer = "learnability"', 'line 3: scorer: needs "success"'),
        ('env = "steady"\nsampler = "plr"', "line 3: sampler: this environment has no levels"),
        (
            'env = "countdown"\nsampler = { name = "plr", mutator = "maze_edits" }',
            "sampler.mutator: works only on mazes",
        ),
        ('env = "steady"\neval.suites.a = "rooms"', "eval.suites.a: works only on mazes"),
        ('env = "steady"\npolicy.encoder = "conv"', "policy.encoder: needs an image"),
        ('env = "steady"\nscorer = "hollow"', "Hollow is no Scorer. Give it blank_memo, score."),
        ('env = "steady"\nscorer = "per_step"', "scorer: a level's score must have shape ()"),
        ('env = "steady"\nreward = "whole"', "reward: its rewards must be of a floating dtype"),
        ('env = "steady"\nreward = "wordy"', 'reward: its metric "mood" must be an array'),
        ('env = "countdown"\nsampler = "choosy"', "sampler: a plan's `learn` must have shape ()"),
        ('env = "steady"\npolicy = "hedging"', "policy: its actions must be of a"),
        ('env = "hesitant"', "Arrays and float settings are traced: use jnp.where"),
        ('env = "wide_reward"', "line 2: env: its reward must have shape (), not (1,)."),
        (
            'env = "steady"\nreward = "drifting"',
            "reward: its state must keep its form, but it is float32",
        ),
        (
            'env = "steady"\neval.suites.a = { name = "files", path = "." }',
            "this environment has no levels",
        ),
    ],
)
def test_impossible_pairings_and_faulty_components_are_refused_by_path(toy_recipe, text, message):
    with pytest.raises(ladle.InputError) as caught:
        ladle.build(ladle.load_recipe(toy_recipe(text)))
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"rollout.mode": "stream"}, "rollout.mode: scorers need each lane to stay on one level"),
        ({"rollout.num_steps": 64}, "less than an episode's 250.*Raise it to 250"),
        ({"rollout.lanes_per_level": 5}, "5 must divide rollout.num_envs, 32"),
        ({"learner.num_minibatches": 5}, "learner.num_minibatches: 5 must divide the 32 lanes"),
        ({"env.num_walls": 168}, "env.num_walls: 168 may leave no room"),
        ({"env.view_size": 4}, "env.view_size: 4 leaves the agent off centre"),
        ({"policy.encoder.kernel": 6}, "span 6 pixels, but an image has 5"),
        ({"sampler.replay_probability": 0}, "so nothing is learned"),
        ({"scorer": {"name": "mix", "scorers": ["pvl"], "weights": []}}, "has 0 for 1 scorers"),
        ({"eval.suites": {"a/b": "rooms"}}, "label becomes part of metric names"),
        ({"run.platform": "tpu"}, "JAX finds no tpu here"),
        ({"rollout.num_steps": 9, "learner.num_minibatches": 5}, "(?s)num_steps.*num_minibatches"),
        ({"env.view_size": 4, "learner.num_minibatches": 5}, "(?s)view_size.*num_minibatches"),
    ],
)
def test_settings_that_cannot_work_together_are_refused(overrides, message):
    with pytest.raises(ladle.InputError, match=f"{message}") as caught:
        ladle.build(ladle.load_recipe("maze/robust_plr", overrides))
    assert str(caught.value).startswith("--set: ")


def test_learnability_warns_when_a_slow_level_gets_one_episode(command):
    arguments = ("check", "maze/plr", "--set", "scorer=learnability")
    warned, content = command(*arguments), command(*arguments, "--set", "rollout.lanes_per_level=2")
    assert (warned.exit_code, content.exit_code) == (0, 0)
    assert "plays on to at least 500 steps" in warned.stderr
    assert not content.stderr


@pytest.mark.parametrize(
    ("recipe", "overrides", "key"),
    [
        ("maze/plr", {"sampler.capacity": 10**7}, "sampler.capacity"),
        ("maze/plr", {"policy.memory.size": 20_000}, "policy.memory.size"),
        ("maze/plr", {"rollout.num_envs": 2**16}, "rollout.num_envs"),
        ("control/pendulum_sac", {"learner.capacity": 10**8 - 1}, "learner.capacity"),
        ("preferences/pendulum_sac", {"reward.history_steps": 10**8}, "reward.history_steps"),
    ],
)
def test_what_cannot_fit_in_memory_is_refused_with_the_figure_and_the_setting(
    monkeypatch, recipe, overrides, key
):
    monkeypatch.setattr("ladle.machine.memory_bytes", lambda: 10**9)
    with pytest.raises(ladle.InputError, match=rf"{key}: .* takes [\d.]+ GB, but there is only"):
        ladle.build(ladle.load_recipe(recipe, overrides))
