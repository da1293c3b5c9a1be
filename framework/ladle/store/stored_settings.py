"""The settings that a run stores, and how a recipe differs from them."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs
import tomli
import tomli_w

from ladle.errors import Problem, dotted
from ladle.graph.wiring import resolve_settings
from ladle.recipe.inputs import REFERENCE
from ladle.recipe.sections import Recipe
from ladle.recipe.writing import as_data
from ladle.settings import schema
from ladle.store.inputs import Input, capture_input

NOT_DEBUGGING: dict[str, Any] = {"jit": True, "debug_nans": False}

# What a resumed run may change, the seed excepted. None of it alters what has been learned so far.
ADJUSTABLE = ("run", "eval", "plugins", "sinks")


def serialize_recipe(recipe: Recipe, inputs: Mapping[str, Input]) -> str:
    """The text of `recipe.toml`. Debugging is requested for one launch, and is not stored."""

    def substitute_references(value: Any, key: str) -> Any:
        if key in inputs:
            return inputs[key].reference
        if isinstance(value, dict):
            return {name: substitute_references(x, dotted(key, name)) for name, x in value.items()}
        if isinstance(value, list):
            return [substitute_references(x, f"{key}[{index}]") for index, x in enumerate(value)]
        return value

    data = as_data(attrs.evolve(recipe, run=attrs.evolve(recipe.run, **NOT_DEBUGGING)))
    return tomli_w.dumps(substitute_references(data, ""))


def diff_settings(
    recipe: Recipe, inputs: Mapping[str, Input], stored_text: str
) -> dict[str, tuple[Any, Any]]:
    """The stored and the present value of each setting that differs, by path. None is unset.

    Inputs are compared by content. A setting that `stored_text` lacks counts as at its default,
    so one that a newer version of a component has added is no difference.
    """
    stored = tomli.loads(stored_text)
    defaults = as_data(resolve_settings(_reset_unstored(recipe, stored)))
    old, new = _flatten(_merge(defaults, stored)), _flatten(as_data(recipe))

    def is_same(key: str) -> bool:
        if key not in inputs or not isinstance(old.get(key), str):
            return old.get(key) == new.get(key)
        if reference := REFERENCE.fullmatch(old[key]):
            return reference[1] == inputs[key].digest
        # The run kept no copy. If the file has moved, the checkpoint's digests check its data.
        if old[key] == new[key] or not Path(old[key]).exists():
            return Path(old[key]).is_absolute()
        original = capture_input(Path(old[key]), inputs[key].owner)
        return original is not None and original.digest == inputs[key].digest

    return {key: (old.get(key), new.get(key)) for key in sorted(old | new) if not is_same(key)}


def find_fixed_changes(changes: Mapping[str, tuple[Any, Any]]) -> Iterator[Problem]:
    """A problem for each result of `diff_settings` that a run may not change."""
    for key, (old, new) in changes.items():
        if key == "run.seed" or get_section(key) not in ADJUSTABLE:
            if isinstance(old, str) and REFERENCE.fullmatch(old):
                message = f"{new} has other content than the run's {old}, which cannot change"
            else:
                old, new = ("unset" if value is None else value for value in (old, new))
                message = f"was {old}, and cannot change to {new}"
            yield Problem(key, f"{message} in a run. Restore it, or start a new run.")


def get_section(key: str) -> str:
    return key.partition(".")[0].partition("[")[0]


def _reset_unstored(value: Any, stored: Any) -> Any:
    """`value` with the default for each field that the TOML data `stored` lacks, at any depth."""
    if isinstance(value, tuple) and isinstance(stored, list) and len(value) == len(stored):
        return tuple(map(_reset_unstored, value, stored))
    if not isinstance(stored, dict):
        return value
    if isinstance(value, Mapping):
        return {
            label: _reset_unstored(value[label], stored[label]) for label in value.keys() & stored
        }
    if not attrs.has(type(value)):
        return value
    changes = {}
    for field in schema(type(value)):
        default: Any = field.default
        if field.name in stored:
            changes[field.name] = _reset_unstored(getattr(value, field.name), stored[field.name])
        elif default is not attrs.NOTHING:
            changes[field.name] = default.factory() if hasattr(default, "factory") else default
    return attrs.evolve(value, **changes)


def _merge(defaults: Any, stored: Any) -> Any:
    if isinstance(defaults, list) and isinstance(stored, list) and len(defaults) == len(stored):
        return list(map(_merge, defaults, stored))
    if not isinstance(defaults, dict) or not isinstance(stored, dict):
        return stored
    return defaults | {key: _merge(defaults.get(key), value) for key, value in stored.items()}


def _flatten(value: Any, key: str = "") -> dict[str, Any]:
    """TOML data by recipe path. A list of numbers is one value."""
    if isinstance(value, dict):
        members = {dotted(key, name): member for name, member in value.items()}
    elif isinstance(value, list) and any(isinstance(member, dict | str) for member in value):
        members = {f"{key}[{index}]": member for index, member in enumerate(value)}
    else:
        return {key: value}
    return {k: x for path, member in members.items() for k, x in _flatten(member, path).items()}
