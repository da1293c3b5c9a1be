"""ladle modifies only files that it wrote, and validates before it writes."""

import errno
import os
import shutil
from pathlib import Path

import jax
import pytest

import ladle


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def test_copies_of_checkpoints_are_neither_deleted_nor_resumed(project, command):
    ladle.run("tiny.toml", {"run.keep_checkpoints": 2}, out="a")
    names = ("0000000002-best.safetensors", "2-best.safetensors", ".tmp-notes")
    copies = [
        shutil.copy("a/checkpoints/0000000002.safetensors", f"a/checkpoints/{n}") for n in names
    ]
    assert "from iteration 4" in command("resume", "a", "--set=run.iterations=8").stderr
    assert all(map(os.path.exists, copies))


def test_invalid_override_leaves_a_finished_sweep_unchanged(project, command):
    ladle.run("tiny.toml", {"sweep.run.seed": [0, 1]}, out="sweep")
    before = read_files("sweep")
    outcome = command("resume", "sweep", '--set=eval.suites.default={name="files", path="typo"}')
    assert outcome.exit_code == 2
    assert read_files("sweep") == before


def test_tilde_is_the_home_directory(project, monkeypatch, command):
    monkeypatch.setenv("HOME", str(project))
    assert command("run", "~/tiny.toml", "--out=~/runs/a").exit_code == 0
    assert ladle.resume("~/runs/a").folder == project / "runs/a"
    assert not Path("~").exists()


def test_recipe_in_the_output_directory_trains_and_is_backed_up(project):
    text = "# My notes.\nextends = '../tiny.toml'\n"
    Path("a").mkdir()
    Path("a/recipe.toml").write_text(text)
    with pytest.raises(ladle.InputError, match=r"holds recipe.toml, which a run writes"):
        ladle.run("tiny.toml", out="a")
    assert ladle.run("a/recipe.toml", out="a").summary["iterations"] == 4
    assert Path("a/recipe.original.toml").read_text() == text


def test_full_disk_at_launch_advises_a_command_that_works(project, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with (
        monkeypatch.context() as patch,
        pytest.raises(ladle.RunError, match="run the command again"),
    ):
        patch.setattr("os.fsync", raise_disk_full)
        ladle.run("tiny.toml", out="a")
    assert ladle.run("tiny.toml", out="a").summary["iterations"] == 4


def test_result_survives_a_change_of_directory(project, monkeypatch):
    result = ladle.run("tiny.toml", out="a")
    monkeypatch.chdir("..")
    assert len(result.metrics) == 4


def test_run_restores_the_jax_configuration(project):
    recipe = ladle.load_recipe("tiny.toml")
    cache_directory = jax.config.values["jax_compilation_cache_dir"]
    jax.config.update("jax_compilation_cache_dir", None)
    try:
        before = dict(jax.config.values)
        ladle.load_agent(ladle.run(recipe, out="a").folder)
        assert dict(jax.config.values) == before
    finally:
        jax.config.update("jax_compilation_cache_dir", cache_directory)
