"""Families in one recipe."""

import json

import numpy as np
import pytest

import ladle
from helpers import train
from ladle_plugins.preferences.desk import Desk
from ladle_plugins.preferences.server import Training, create_app

FEW = {"num_queries": 6, "first_queries": 4, "num_rounds": 2, "random_steps": 0, "round_steps": 1}


@pytest.mark.slow
def test_a_prompt_curriculum_replays_prompts_of_middling_success():
    _, _, metrics = train(ladle.load_recipe("mixed/prompt_curriculum", {"run.devices": 1}), 250)
    replayed, new = (np.nanmean(metrics[f"train/{x}/score"][100:]) for x in ("replayed", "new"))
    assert replayed > 1.5 * new > 0


@pytest.mark.slow
def test_a_language_model_learns_from_preferences_and_unlearns_from_reversed_ones():
    def gain(mistakes):
        settings = {"reward.task": {"teacher": {"mistakes": mistakes}, "num_queries": 1000}}
        settings["reward.task"] |= {"first_queries": 800, "num_rounds": 2, "first_epochs": 20}
        recipe = ladle.load_recipe("mixed/language_preferences", settings | {"run.devices": 1})
        task = np.array(train(recipe, 150)[2]["reward/task"])
        return task[-10:].mean() - task[:10].mean()

    assert gain(0.0) > 0.2 > 0 > gain(1.0)


@pytest.mark.slow
def test_a_person_compares_two_texts_for_one_prompt(tmp_path):
    settings = {"reward.task": FEW | {"teacher": "human", "history_steps": 256}}
    settings |= {"rollout.num_envs": 8, "run.iterations": 2, "eval.episodes": 1}
    with pytest.raises(ladle.Waiting, match="6 labels"):
        ladle.run("mixed/language_preferences", settings, out=tmp_path)
    desk = Desk(tmp_path)
    page = create_app(desk, Training(tmp_path), "t").test_client()
    for query in desk.queries():
        left, right = (page.get(f"/films/{query[x]}?token=t").text for x in ("left", "right"))
        assert left != right
        assert left.partition("OUTPUT")[0] == right.partition("OUTPUT")[0] != left
        desk.record({"id": query["id"], "answer": "left"})
    final = ladle.resume(tmp_path).final
    assert (final["reward/labels"], final["updates"]) == (6, 1)
    assert json.loads((tmp_path / "summary.json").read_text())["status"] == "finished"


def test_true_success_guides_no_curriculum_under_a_learned_reward_unless_asked(write):
    spy = write(SPY, "spy.py")
    for scorer, message in {
        "learnability": "would leak the task",
        "spy": 'needs "success"',
    }.items():
        settings = {"plugins": [spy], "scorer": scorer, "rollout.lanes_per_level": 2}
        with pytest.raises(ladle.InputError, match=message):
            ladle.build(ladle.load_recipe("mixed/maze_plr_preferences", settings))
    asked = settings | {"reward.hides_truth": False, "logged_scorers": ["learnability"]}
    assert ladle.build(ladle.load_recipe("mixed/maze_plr_preferences", asked)).parts.scorers


SPY = """
import ladle

@ladle.hookimpl
def ladle_components():
    yield ladle.Entry("scorer", "spy", ladle.scorer(lambda e: e.mean_at_end(e["success"])))
"""
