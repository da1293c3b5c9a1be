import shutil

import chex
import pytest

import ladle
from helpers import saved_arrays, untimed


def test_a_whole_state_with_the_same_settings_goes_on_as_the_other_run_did(
    small_maze, finished_run, tmp_path
):
    halfway = min((finished_run.folder / "checkpoints").iterdir())
    start = {"start": {"path": halfway, "take": "state"}}
    same = ladle.run(small_maze, start, out=tmp_path / "same")
    assert untimed(same.metrics) == untimed(finished_run.metrics)[2:]
    assert saved_arrays(same.folder) == saved_arrays(finished_run.folder)
    other = ladle.run(small_maze, start | {"run.seed": 1}, out=tmp_path / "other")
    assert other.final["learner/loss"] != same.final["learner/loss"]


@pytest.mark.slow
def test_parameters_alone_begin_a_new_run_which_outlives_the_other(
    small_maze, finished_run, tmp_path
):
    source = shutil.copytree(finished_run.folder, tmp_path / "source")
    settings = {"start.path": source, "learner.learning_rate": 0, "run.iterations": 1}
    result = ladle.run(small_maze, settings, out=tmp_path / "next")
    shutil.rmtree(source)
    assert (result.final["updates"], result.final["sampler/size"]) == (1, 8)
    ladle.resume(result.folder, {"run.iterations": 2})
    agents = [ladle.load_agent(run.folder).variables for run in (result, finished_run)]
    chex.assert_trees_all_equal(*agents)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"policy.memory.size": 4}, "does not fit the recipe.*Give the policy that run's settings"),
        (
            {"start.take": "state", "sampler.capacity": 8, "run.iterations": 7},
            'set take = "parameters"',
        ),
        ({"start.take": "state"}, "6 is not beyond iteration 6, where the start is"),
        ({"start.path": "nowhere"}, "nowhere: has no checkpoint"),
        ({"start.path": __file__}, "is no whole checkpoint"),
    ],
)
def test_a_start_that_cannot_serve_is_refused_before_a_folder_is_made(
    small_maze, finished_run, tmp_path, overrides, message
):
    with pytest.raises(ladle.InputError, match=message):
        ladle.run(small_maze, {"start.path": finished_run.folder} | overrides, out=tmp_path / "x")
    assert not (tmp_path / "x").exists()
