import os
import runpy
import subprocess
import sys

import pytest
import tomli

from ladle.scaffold.package import KINDS


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_plugin_passes_its_own_test_and_its_recipe_is_valid(
    kind, tmp_path, monkeypatch, command
):
    monkeypatch.chdir(tmp_path)
    name = f"My-{kind}"
    assert command("new-plugin", name, "--kind", kind.upper()).exit_code == 0
    package, folder = f"ladle_my_{kind}", tmp_path / name
    project = tomli.loads((folder / "pyproject.toml").read_text())["project"]
    assert project["entry-points"]["ladle"] == {f"my_{kind}": package}
    monkeypatch.syspath_prepend(folder / "src")
    runpy.run_path(folder / f"tests/test_{package}.py")["test_it_keeps_its_protocol"]()
    hook = f'plugins=["{folder}/src/{package}/__init__.py"]'
    result = command("check", folder / "recipe.toml", "--set", hook)
    assert f"my_{kind}" in result.stdout, result.stderr


def test_an_installed_plugin_is_listed(tmp_path, command):
    """Its wheel is built and unpacked by hand, which spares the test an index."""
    command("new-plugin", tmp_path / "jnp")
    build = (
        "import hatchling.build as b, zipfile as z; z.ZipFile(b.build_wheel('.')).extractall('s')"
    )
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path / "jnp", check=True)
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "jnp/s")}

    def output(*words):
        return subprocess.check_output(
            [sys.executable, "-m", "ladle", *words], env=environment, text=True
        )

    assert "jnp (ladle-jnp)" in output("list", "scorer")
    assert "power = 2.0" in output("describe", "scorer", "jnp")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["PVL"], "is taken"),
        (["plugins"], "is taken"),
        (["9lives"], "is no name"),
        (["class"], "is no name"),
        (['a"b'], "is no name"),
        (["fine", "--kind", "scorre"], 'Did you mean "scorer"'),
        (["full"], "is in use"),
    ],
)
def test_a_bad_name_is_refused_and_nothing_is_written(
    words, message, write, tmp_path, monkeypatch, command
):
    monkeypatch.chdir(tmp_path)
    kept = write("mine", "full/notes.txt")
    result = command("new-plugin", *words)
    assert (result.exit_code, message in result.stderr) == (2, True)
    assert sorted(tmp_path.rglob("*")) == [kept.parent, kept]
