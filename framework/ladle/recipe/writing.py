"""From a `Recipe` back to TOML, with every default filled in."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import tomli_w

from ladle.errors import InputError, Problem, dotted
from ladle.recipe.sections import Recipe
from ladle.registry import Registry
from ladle.settings import schema


def to_toml(recipe: Recipe) -> str:
    return tomli_w.dumps(as_data(recipe))


def as_data(recipe: Recipe) -> dict[str, Any]:
    """What a run's folder keeps, which leaves out the hosts."""
    data = plain(recipe, Registry(recipe.plugins))
    del data["hosts"]
    if recipe.run.steps is not None:
        del data["run"]["iterations"]
    return data


def flattened(table: Mapping[str, Any], key: str = "") -> dict[str, Any]:
    """TOML data by dotted paths."""
    flat: dict[str, Any] = {}
    for name, value in table.items():
        path = dotted(key, name)
        flat |= flattened(value, path) if isinstance(value, dict) else {path: value}
    return flat


def plain(value: Any, registry: Registry, kind: str | None = None) -> Any:
    """A setting as TOML data. `kind` is that of the components in it, if there are any."""
    if isinstance(value, tuple):
        return [plain(item, registry, kind) for item in value]
    if isinstance(value, Mapping):
        return {label: plain(item, registry, kind) for label, item in value.items()}
    if not attrs.has(type(value)):
        return "none" if value is None else str(value) if isinstance(value, Path) else value
    table = {"name": _name(value, registry, kind)} if kind else {}
    for field in schema(type(value)):
        setting = getattr(value, field.name)
        unset = setting is None and field.default is None
        if not unset and setting != {}:
            table[field.name] = plain(setting, registry, field.metadata.get("kind"))
    return table


def _name(component: object, registry: Registry, kind: str) -> str:
    if name := registry.name_of(kind, type(component)):
        return name
    message = "is not registered, so a run's folder could not name it. Offer it from a plugin."
    raise InputError(Problem(type(component).__name__, message))
