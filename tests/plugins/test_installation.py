import importlib.util
import os
import re
import shutil
import subprocess
from pathlib import Path

from ladle_plugins.kinetix.env import Kinetix

ROOT = Path(__file__).parents[2]


def run_make(directory, *arguments):
    for name in ("Makefile", ".python-version", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, directory)
    # An enclosing `make test` passes its own variables in MAKEFLAGS.
    env = os.environ | {"MAKEFLAGS": ""}
    return subprocess.run(
        ["make", *arguments], cwd=directory, env=env, capture_output=True, text=True
    )


def test_make_names_the_required_python_if_it_is_missing(tmp_path):
    result = run_make(tmp_path, "demo", f"PYTHON={tmp_path}/missing")
    assert result.returncode
    assert "ladle requires Python 3.14" in result.stderr
    assert not (tmp_path / ".venv").exists()


def test_make_demo_selects_the_required_python_and_installs_no_extra(tmp_path):
    commands = run_make(tmp_path, "--dry-run", "demo").stdout
    assert "python3.14 -m venv" in commands
    assert "--constraint constraints.txt --editable .\n" in commands


def test_missing_kinetix_prints_the_documented_command(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    (problem,) = Kinetix().check()
    command = problem.message.partition("Run: ")[2]
    documentation = re.sub(r"\\\n\s*", "", (ROOT / "docs/environments.md").read_text())
    assert f"\n{command}\n" in documentation
    assert command.partition("&& pip install")[2] in (ROOT / "Makefile").read_text()
