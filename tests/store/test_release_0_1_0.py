"""Runs, sweeps and labels that release 0.1.0 stored open, evaluate and resume."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.numpy

import ladle
from ladle.store import checkpoints

DATA = Path(__file__).parents[1] / "data" / "release_0_1_0"
LANGUAGE_FILES = {
    "env.model": "toy",
    "env.prompts": "train.jsonl",
    "eval.suites.default.path": "test.jsonl",
}
# The release named files by absolute path, so a run that has moved must be told where they are.
MOVED_FILES = {
    "accel": {},
    "sfl": {},
    "local_files": {"plugins": ["quickness.py"], "sampler.levels.path": "levels"},
    "preferences_sac": {},
    "language_ppo": LANGUAGE_FILES,
    "language_plr": LANGUAGE_FILES,
    "shaping": {},
}


@pytest.fixture(autouse=True)
def release_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(DATA, tmp_path / "project"))


@pytest.mark.slow
@pytest.mark.parametrize("name", MOVED_FILES)
def test_run_opens_evaluates_and_resumes(name, command):
    directory = Path("runs", name)
    logged = json.loads((directory / "summary.json").read_text())["final"]
    recipe = directory / "recipe.toml"
    recipe.write_text(recipe.read_text().replace("/srv/project", str(Path.cwd())))
    for label, suite in json.loads(command("eval", directory, "--json").stdout)["suites"].items():
        assert suite["return"] == pytest.approx(logged[f"eval/{label}/return"], rel=1e-3)
    assert command("report", directory).exit_code == 0

    stored = safetensors.numpy.load_file(directory / "checkpoints" / "0000000004.safetensors")
    restored = checkpoints.convert_to_arrays(ladle.load_run(directory)[1])
    assert all(array.tobytes() == restored[key].tobytes() for key, array in stored.items())

    shutil.copy(DATA / recipe, recipe)
    result = ladle.resume(directory, MOVED_FILES[name] | {"run.iterations": 6})
    assert [row["iteration"] for row in result.metrics] == [1, 2, 3, 4, 5, 6]
    assert ladle.load_recipe(recipe).run.earlier_lengths == ((4, 4),)


@pytest.mark.slow
def test_sweep_reports_and_resumes(command):
    assert command("report", "runs/sweep").exit_code == 0
    result = ladle.resume("runs/sweep", {"run.iterations": 5})
    assert [run.summary["iterations"] for run in result.runs.values()] == [5, 5]
    # The release trained on the first 6 of the default suite's 8 levels.
    assert all(run.final["eval/default/training_overlap"] == 0.75 for run in result.runs.values())


@pytest.mark.slow
def test_waiting_run_takes_its_stored_labels():
    with pytest.raises(ladle.Waiting, match="Waiting for 3 labels"):
        ladle.resume("runs/preferences_human")
    labels = Path("runs/preferences_human/labels")
    queries = (DATA / labels / "queries.jsonl").read_text().splitlines()
    with (labels / "answers.jsonl").open("a") as file:
        for query in map(json.loads, queries[3:]):
            file.write(json.dumps({"id": query["id"], "answer": "left"}) + "\n")
    assert ladle.resume("runs/preferences_human").summary["iterations"] == 4
