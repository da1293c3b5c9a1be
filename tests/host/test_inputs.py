"""A run keeps its code and data, and notices when they change."""

import json
import shutil
from pathlib import Path

import pytest

import ladle
from helpers import untimed

SCORER_BODY = "return scale * jnp.ones(())"


def edit_file(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


@pytest.mark.parametrize("overrides", [{}, {"sweep.run.seed": [0, 1]}], ids=["run", "sweep"])
def test_run_directory_works_alone_after_zipping(
    project, tmp_path, monkeypatch, command, overrides
):
    result = ladle.run("tiny.toml", overrides, out="a")
    result = list(result.runs.values())[-1] if overrides else result
    archive = shutil.make_archive(tmp_path / "archive", "zip", result.folder)
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(project)
    shutil.unpack_archive(archive, "received")
    evaluation = json.loads(command("eval", "received", "--json").stdout)
    assert evaluation["return"] == pytest.approx(result.final["eval/default/return"])
    assert ladle.resume("received", {"run.iterations": 5}).final["train/length"] == 1
    again = ladle.run("received/recipe.toml", out="again")
    assert untimed(again.metrics) == untimed(ladle.resume("received").metrics)


def test_moved_data_is_accepted_and_other_data_is_refused(project):
    ladle.run("tiny.toml", out="a")
    Path("levels").rename("moved")
    with pytest.raises(
        ladle.InputError, match=r"sampler.levels.path: .*long_levels has other content"
    ):
        ladle.resume("a", {"sampler.levels.path": "long_levels"})
    result = ladle.resume("a", {"sampler.levels.path": "moved", "run.iterations": 5})
    assert result.summary["iterations"] == 5


def test_edited_data_is_reported_and_not_used(project, command):
    ladle.run("tiny.toml", out="a")
    shutil.copy("long_levels/2.json", "levels")
    assert "levels/2.json has changed since the run began" in command("resume", "a").stderr
    (stored,) = Path("a/inputs").glob("*/levels/0.json")
    stored.write_text('{"level": 2}')
    assert "was modified after the run stored it" in command("resume", "a").stderr


def test_edited_plugin_is_used_only_on_request(project, command):
    original = ladle.run("tiny.toml", out="a")
    edit_file("plugin.py", SCORER_BODY, "return -scale * jnp.ones(())")
    outcome = command("resume", "a", "--set=run.iterations=5")
    assert "plugin.py has changed since the run began" in outcome.stderr
    assert ladle.resume("a").final["score/constant"] == 1
    edited = ladle.resume("a", {"plugins": ["plugin.py"], "run.iterations": 6})
    assert edited.final["score/constant"] == -1
    assert edited.summary["code"].keys() == {"plugin.py", "plugin.py from iteration 5"}
    assert edited.summary["code"]["plugin.py"] == original.summary["code"]["plugin.py"]


@pytest.mark.slow
def test_new_setting_with_a_default_does_not_block_resuming(project):
    ladle.run("tiny.toml", out="a")
    edit_file("plugin.py", "scale=1.0):", "scale=1.0, offset=0.0):")
    overrides = {"plugins": ["plugin.py"]}
    ladle.resume("a", overrides)
    assert ladle.resume("a", {"run.iterations": 5}).summary["iterations"] == 5
    with pytest.raises(ladle.InputError, match=r"offset: was 0.0, and cannot change to 1.0"):
        ladle.resume("a", {"logged_scorers": [{"name": "constant", "offset": 1.0}]})


@pytest.mark.slow
def test_modules_beside_a_plugin_are_stored_with_it(project, command):
    Path("settings_module.py").write_text("SIGN = 1\n")
    edit_file("plugin.py", SCORER_BODY, "return SIGN * jnp.ones(())")
    edit_file("plugin.py", "import ladle\n", "import ladle\nfrom settings_module import SIGN\n")
    ladle.run("tiny.toml", out="a")
    Path("settings_module.py").write_text("SIGN = -1.0\n")
    assert ladle.run("tiny.toml", out="b").final["score/constant"] == -1
    assert "settings_module.py has changed" in command("resume", "a").stderr
    assert ladle.resume("a", {"run.iterations": 5}).final["score/constant"] == 1
    (stored,) = Path("b/inputs").glob("*/settings_module.py")
    stored.write_text("SIGN = 2\n")
    assert "was modified after the run stored it" in command("eval", "b").stderr


@pytest.mark.parametrize(
    ("old", "new"),
    [("max_steps = 4", "max_steps = 3"), ('head_activation = "tanh"', 'head_activation = "relu"')],
)
def test_evaluation_refuses_an_edited_recipe(project, command, old, new):
    ladle.run("tiny.toml", out="a")
    edit_file("a/recipe.toml", old, new)
    outcome = command("eval", "a")
    assert outcome.exit_code == 2
    assert f"{old.split()[0]}: was" in outcome.stderr
    with pytest.raises(ladle.InputError, match="cannot change"):
        ladle.load_agent("a")


def test_path_may_contain_an_ideographic_space(project, monkeypatch):
    monkeypatch.chdir(project.rename(project.with_name("実験\u3000一")))
    ladle.run("tiny.toml", out="a")
    assert ladle.resume("a", {"plugins": [Path("plugin.py").absolute()]}).summary["iterations"] == 4


def test_component_does_not_import_the_plugins_of_another_run(project, command):
    edit_file("plugin.py", "import os\n", 'import os\n\nopen("imported", "w").close()\n')
    shutil.copytree(ladle.run("tiny.toml", out="a").folder, "shared")
    Path("imported").unlink()
    # A changed source is imported anew, which the marker file would show.
    edit_file("plugin.py", "import os\n", "import os  # edited\n")
    Path("other.toml").write_text(
        'env = "maze"\nreward = { name = "frozen", run = "shared", allow_early_endings = true }'
    )
    outcome = command("check", "other.toml")
    assert outcome.exit_code == 2
    assert "add them to `plugins`" in outcome.stderr
    assert not Path("imported").exists()


def test_data_directory_excludes_the_runs_inside_it(project):
    from ladle.store.inputs import capture_input

    before = capture_input(Path())
    ladle.run("tiny.toml", out="runs/a")
    Path(".env").write_text("TOKEN=secret")
    assert capture_input(Path()) == before
