import base64
import io
import json
import re
import shutil
from pathlib import Path

import pytest
from PIL import Image

import ladle

RELEASED_RUNS = Path(__file__).parents[1] / "data/release_0_1_0/runs"


def test_the_report_is_self_contained_with_curves_levels_and_episodes(finished_run):
    page = (finished_run.folder / "report.html").read_text()
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert all(source.startswith("data:") for source in sources)
    assert page.count("<svg") > 15
    for title in (
        "Top of the buffer",
        "Best new",
        "Worst replayed",
        "Best mutated",
        "over training",
    ):
        assert title in page
    films = [source.partition(",")[2] for source in sources if source.startswith("data:image/gif")]
    assert max(Image.open(io.BytesIO(base64.b64decode(film))).n_frames for film in films) > 1


def test_users_text_stays_text(small_maze, write, tmp_path):
    name = "<img onerror=x> $\\y$"
    suite = {"name": "files", "path": write(">.G", f"{name}.txt")}
    result = ladle.run(small_maze, {"eval.suites.mine": suite}, out=tmp_path / name)
    page = (result.folder / "report.html").read_text()
    assert "<img onerror" not in page
    assert page.count("&lt;img onerror=x&gt;") == 3


def test_a_faulty_picture_costs_only_the_pictures(toy_recipe, command, tmp_path):
    recipe = toy_recipe('env = "smudged"\nrun.iterations = 1\nrollout.num_steps = 4')
    result = command("run", recipe, "--out", tmp_path / "run")
    assert (result.exit_code, (tmp_path / "run/report.html").exists()) == (0, True)
    assert "env: render gives float32[4, 4, 3]. Return uint8" in result.stderr


def add_plugin(run_directory, plugin):
    """Make a run's recipe name a plugin file that creates a marker file when it is imported."""
    marker = plugin.with_suffix(".imported")
    plugin.write_text(f"open({str(marker)!r}, 'w').close()")
    recipe = run_directory / "recipe.toml"
    settings = re.sub(r"plugins = \[[^]]*\]", "", recipe.read_text())
    recipe.write_text(f"plugins = [{json.dumps(str(plugin))}]\n{settings}")
    return marker


def test_a_report_is_written_again_without_plugins_or_checkpoints(finished_run, tmp_path, command):
    run = shutil.copytree(finished_run.folder, tmp_path / finished_run.folder.name)
    marker = add_plugin(run, tmp_path / "plugin.py")
    shutil.rmtree(run / "checkpoints")
    (run / "report.html").unlink()
    assert command("report", run).exit_code == 0
    assert not marker.exists()
    pages = [(x / "report.html").read_text() for x in (finished_run.folder, run)]
    assert len({page.partition("<h2>Recipe")[0] for page in pages}) == 1


def test_a_comparison_of_games_imports_no_plugin(tmp_path, command):
    runs = [shutil.copytree(RELEASED_RUNS / "shaping", tmp_path / name) for name in "ab"]
    marker = add_plugin(runs[0], tmp_path / "plugin.py")
    recipe = runs[1] / "recipe.toml"
    recipe.write_text(recipe.read_text().replace("seed = 0", "seed = 1", 1))
    result = command("report", *runs, "--out", tmp_path / "both.html")
    assert (result.exit_code, marker.exists()) == (0, False)
    assert "`ladle league`" in result.stderr


def test_a_released_run_with_missing_data_has_a_report(tmp_path, command):
    run = shutil.copytree(RELEASED_RUNS / "language_ppo", tmp_path / "run")
    recipe = run / "recipe.toml"
    recipe.write_text(recipe.read_text().replace("/srv/project", str(tmp_path / "missing")))
    assert command("report", run).exit_code == 0
    page = (run / "report.html").read_text()
    assert "Samples of" in page
    assert "held-out" not in page.lower()


@pytest.mark.parametrize(
    ("overlap", "expected"), [(0.0, "Held-out results"), (0.25, "25% training levels")]
)
def test_only_suites_without_training_levels_are_held_out(
    finished_run, tmp_path, command, overlap, expected
):
    run = shutil.copytree(finished_run.folder, tmp_path / "run")
    summary = json.loads((run / "summary.json").read_text())
    summary["final"]["eval/perfect/training_overlap"] = 0.0
    summary["final"]["eval/default/training_overlap"] = overlap
    (run / "summary.json").write_text(json.dumps(summary))
    assert command("report", run).exit_code == 0
    page = (run / "report.html").read_text()
    assert expected in page
    assert ("Held-out results" in page) == (overlap == 0)


def test_the_baseline_of_a_fine_tuned_run_is_its_starting_policy(finished_run, tmp_path, command):
    run = shutil.copytree(finished_run.folder, tmp_path / "run")
    with (run / "recipe.toml").open("a") as recipe:
        recipe.write('\n[start]\nname = "folder"\npath = "parent"\n')
    assert command("report", run).exit_code == 0
    assert "The starting policy's results" in (run / "report.html").read_text()


def test_an_unfinished_run_dates_its_last_evaluation(finished_run, tmp_path, command):
    directory = shutil.copytree(finished_run.folder, tmp_path / "run")
    summary = finished_run.summary | {"status": "failed", "error": "<disk>", "iterations": 8}
    (directory / "summary.json").write_text(json.dumps(summary))
    assert command("report", directory).exit_code == 0
    page = (directory / "report.html").read_text()
    assert "results at iteration 6" in page
    assert "&lt;disk&gt;" in page
