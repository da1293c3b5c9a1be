import json
from pathlib import Path

import jsonschema
import pytest
import tomli

import ladle
from ladle.cli import manual
from ladle.recipe.loading import shipped_recipes
from ladle.recipe.writing import as_data

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def validator():
    schema = json.loads((DOCS / "recipe.schema.json").read_text(encoding="utf-8"))
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def test_the_generated_pages_are_current(command):
    for name, text in manual.pages().items():
        assert (DOCS / name).read_text(encoding="utf-8") == text, "Run `make docs`."
    assert json.loads(command("schema").stdout) == json.loads(text)


def test_shipped_recipes_are_valid_as_written_and_as_filled_in(validator):
    for name, file in shipped_recipes().items():
        validator.validate(tomli.loads(file.read_text(encoding="utf-8")))
        validator.validate(as_data(ladle.load_recipe(name)))


@pytest.mark.parametrize(
    "text",
    [
        "run.seeed = 1",
        "rollout.mode = 'twice'",
        "sampler = { name = 'plr', capacity = 0 }",
        "sampler = { name = 'plr', mutator = { name = 'maze_edits', edits = 1 } }",
        "eval.suites.a = { name = 'rooms', count = 'many' }",
    ],
)
def test_an_editor_would_flag_a_mistake(validator, text):
    assert not validator.is_valid(tomli.loads(text))
