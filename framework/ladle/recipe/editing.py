"""Recipes that were built or edited in Python get the checks that a TOML file gets."""

import typing
from collections.abc import Mapping
from pathlib import Path
from types import NoneType
from typing import Any, Literal

import attrs

from ladle.errors import InputError, Problem, dotted
from ladle.recipe.documents import build_node
from ladle.recipe.sections import Recipe, Variant
from ladle.recipe.structuring import MISSING, Structurer
from ladle.registry import Registry
from ladle.settings import rebuilt, schema

SCALAR_TYPES = (bool, int, float, str, Path, NoneType, ...)


def coerce_settings(recipe: Recipe) -> Recipe:
    """Convert each setting to its declared type, or raise `InputError` if it has another."""
    structurer = Structurer(Registry(installed=False), should_load=lambda settings: False)

    def coerce_part(part: Any, path: str) -> Any:
        changes: dict[str, Any] = {}
        for field in schema(type(part)):
            value = getattr(part, field.name)
            # A string that `Path | str` has left a name must not be looked up as a path again.
            is_name = isinstance(value, str) and str in typing.get_args(field.type)
            is_checked = is_name or value is field.default or _is_traced(value)
            if _is_plain_type(field.type) and not is_checked:
                key = dotted(path, field.name)
                value = structurer.setting(field, build_node(value), key)
                changes |= {} if value is MISSING else {field.name: value}
        return attrs.evolve(part, **changes)

    recipe = rebuilt(recipe, coerce_part)
    if structurer.problems:
        raise InputError(*structurer.problems)
    return recipe


def expand_sweep(recipe: Recipe) -> list[Variant]:
    """The runs of a sweep, each with the changes that `ladle.replace` made to `recipe` itself."""
    original, edited = recipe.sweep[0].recipe, attrs.evolve(recipe, sweep=())
    return [
        attrs.evolve(variant, recipe=_apply_edits(original, edited, variant.recipe, ""))
        for variant in recipe.sweep
    ]


def _apply_edits(original: Any, edited: Any, target: Any, key: str) -> Any:
    """A three-way merge: `target` with whatever differs between `original` and `edited`."""
    if edited == original:
        return target
    if target == original and key:
        return edited
    versions = (original, edited, target)
    if type(original) is type(edited) is type(target) and attrs.has(type(target)):
        names = [field.name for field in schema(type(target))]
        changes = {
            name: _apply_edits(*(getattr(x, name) for x in versions), dotted(key, name))  # type: ignore[call-arg]
            for name in names
        }
        return attrs.evolve(target, **changes)
    if all(isinstance(version, Mapping) for version in versions):
        members = {
            label: _apply_edits(
                original.get(label), edited.get(label), target.get(label), dotted(key, label)
            )
            for label in {**target, **edited}
        }
        return {label: member for label, member in members.items() if member is not None}
    message = "was replaced, but the sweep varies it. Pass it as an override to load_recipe."
    raise InputError(Problem(key, message))


def _is_plain_type(annotation: Any) -> bool:
    """Whether the annotation describes TOML values alone, with no component in it."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        return all(isinstance(argument, str) for argument in arguments)
    return all(map(_is_plain_type, arguments)) if arguments else annotation in SCALAR_TYPES


def _is_traced(value: Any) -> bool:
    """Whether it holds a JAX array or tracer, which may stand in for a float."""
    if isinstance(value, tuple | Mapping):
        return any(map(_is_traced, value.values() if isinstance(value, Mapping) else value))
    return hasattr(value, "aval")
