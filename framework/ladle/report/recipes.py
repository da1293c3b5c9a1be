"""Stored recipes as data. Nothing here imports a run's plugin files."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import tomli

from ladle.errors import InputError, Problem, canonical, dotted, read_text
from ladle.recipe.sections import AgentSlots, Recipe
from ladle.recipe.writing import flattened, plain
from ladle.registry import Registry
from ladle.settings import schema
from ladle.store.folder import RunFolder
from ladle.store.sweeps import Settings

INCIDENTAL = ("run.", "sinks.", "plugins")
SCHEDULE = ("run.iterations", "run.steps", "run.earlier_lengths", "run.earlier_steps")
STORED_INPUT = re.compile(r'(?:^|(?<="))inputs/([0-9a-f]{16})/([^"]*)')


def read_recipe_data(folder: RunFolder) -> dict[str, Any]:
    folder.expect_run()
    try:
        return tomli.loads(read_text(folder.recipe))
    except tomli.TOMLDecodeError as error:
        raise InputError(Problem("", f"broken TOML: {error}", str(folder.recipe))) from error


def may_import_files(recipe: Mapping[str, Any]) -> bool:
    """Whether loading `recipe` could import a plugin file, also by way of another recipe."""
    keys = ("plugins", "extends", "sweep")
    return any(canonical(key.partition(".")[0]) in keys for key, value in recipe.items() if value)


def normalize_settings(recipes: Sequence[Mapping[str, Any]]) -> list[Settings]:
    """What decides each run's results other than its seed, as text that is comparable among them.

    A stored input is identified by its digest, whatever its name. A key that some recipes lack is
    dropped if all the others have it at its default.
    """
    tables = [
        {
            key: value
            for key, value in flattened(recipe).items()
            if (key in SCHEDULE and value) or not key.startswith(INCIDENTAL)
        }
        for recipe in recipes
    ]
    for table in tables:
        # Seeds that change their length at the same step do so at different iterations.
        if phases := table.get("run.earlier_steps"):
            table["run.earlier_steps"] = [phase[1:] for phase in phases]
    registry, input_names = Registry(), dict[str, str]()

    def format_value(value: Any) -> str:
        text = value if isinstance(value, str) else json.dumps(value, default=str)
        return STORED_INPUT.sub(lambda m: f"{input_names.setdefault(m[1], m[2])}@{m[1]}", text)

    common = {key for table in tables[:1] for key in table if all(key in x for x in tables)}
    kept = common | set(SCHEDULE)
    for recipe, table in zip(recipes, tables, strict=True):
        if table.keys() - kept:
            defaults = _list_defaults(Recipe, recipe, registry)
            kept |= {key for key, value in table.items() if defaults.get(key) != value}
    return [{key: format_value(x) for key, x in table.items() if key in kept} for table in tables]


def _list_defaults(
    cls: type, table: Mapping[str, Any], registry: Registry, path: str = ""
) -> dict[str, Any]:
    """The default of each setting in `table` by dotted path, for the components installed here."""
    defaults: dict[str, Any] = {}
    for field in schema(cls):
        key, kind = dotted(path, field.name), field.metadata.get("kind")
        if field.default is not attrs.NOTHING and type(field.default) is not attrs.Factory:
            defaults |= flattened({key: plain(field.default, registry, kind)})
        if not isinstance(value := table.get(field.name), dict):
            continue
        is_section = not kind and attrs.has(type(field.default))
        is_single = is_section or isinstance(value.get("name"), str)
        members = {key: value} if is_single else {dotted(key, k): x for k, x in value.items()}
        for member_path, member in members.items():
            member_class: type | None = type(field.default) if is_section else None
            if kind:
                member_class = _find_component(registry, kind, member)
            elif key == "agents":
                member_class = AgentSlots
            if member_class:
                # The settings of a slot's default component take precedence over their class's.
                defaults = _list_defaults(member_class, member, registry, member_path) | defaults
    return defaults


def _find_component(registry: Registry, kind: str, table: Any) -> type | None:
    try:
        return registry.load(kind, table["name"])
    except (LookupError, TypeError):
        return None
