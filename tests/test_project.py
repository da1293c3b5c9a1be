import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ladle
import tiny_models
from ladle.recipe.loading import shipped_recipes
from ladle.recipe.writing import to_toml

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def imported_modules(folder):
    for file in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module or ""


def test_the_core_imports_no_plugin():
    assert not [name for name in imported_modules("framework") if name.startswith("ladle_plugins")]


def test_plugins_use_only_public_names():
    assert not [name for name in imported_modules("plugins") if re.match(r"ladle\.(?!kit$)", name)]


LAYERS = [
    "recipe",
    "core",
    "graph",
    "store",
    "evaluation",
    "report",
    "host",
    "testing",
    "scaffold",
    "cli",
]


@pytest.mark.parametrize("layer", LAYERS)
def test_each_folder_of_the_core_uses_only_those_below_it(layer):
    used = {
        name.split(".")[1]
        for name in imported_modules(f"framework/ladle/{layer}")
        if "ladle." in name
    }
    assert not used & set(LAYERS[LAYERS.index(layer) + 1 :])


@pytest.mark.parametrize("name", shipped_recipes())
def test_shipped_recipes_build_and_survive_being_written(name, write, tmp_path):
    from ladle.graph.building import draft
    from ladle.host.sweeps import drafts

    if name.startswith("kinetix/"):
        pytest.skip("`make test-kinetix` builds these")
    loaded = ladle.load_recipe(name, tiny_models.stand_ins(name, tmp_path))
    for blueprint in drafts(loaded) if loaded.sweep else [draft(loaded)]:
        assert ladle.load_recipe(write(to_toml(blueprint.recipe))) == blueprint.recipe
    assert re.match(r"# .+\n# .+\n# Expect \w", shipped_recipes()[name].read_text())


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name == "python.md"))
        for page in PAGES
    ],
)
def test_documented_examples_run(page, tmp_path, monkeypatch, command):
    """A block that opens with a file's name is saved. Recipes are checked and scripts are run."""
    monkeypatch.chdir(tmp_path)
    text = page.read_text()
    for link in re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", text):
        assert (page.parent / link).exists()
    for link, anchor in re.findall(r"\]\(([^):#]*)#([^)]*)\)", text):
        headings = re.findall(r"^#+ (.*)", (page.parent / (link or page.name)).read_text(), re.M)
        assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]
    script = ""
    for language, block in re.findall(r"```(toml|python)\n(.*?)```", text, re.DOTALL):
        named = re.match(r"# (\S+\.(?:py|toml))\n", block)
        name = named[1] if named else "example.toml"
        if language == "python" and not named:
            script += block
            continue
        Path(name).write_text(block)
        if language == "toml" and name != "pyproject.toml":
            result = command("check", name)
            assert result.exit_code == 0, result.stderr
    # These are compiled as a user's would be.
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"XLA_FLAGS": ""})
