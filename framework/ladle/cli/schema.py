"""A JSON Schema of recipes, from the installed components, for completion in editors."""

import inspect
import typing
from collections.abc import Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal

import attrs

from ladle.cli.catalogue import default_of, loadable
from ladle.recipe.sections import Recipe
from ladle.registry import Registry
from ladle.settings import Bounds, schema

SCALARS = {bool: "boolean", int: "integer", float: "number", str: "string", Path: "string"}
EXTRA = {
    "extends": {"type": "string", "description": "A shipped recipe, or a path from this file."},
    "sweep": {"type": ["object", "string"], "description": "Lists of values by dotted path."},
}


def recipe_schema(registry: Registry) -> dict[str, Any]:
    """Nothing is required, as a recipe may inherit it. A local plugin's names are let through."""
    root = _table(Recipe, registry)
    root["properties"] |= EXTRA
    kinds = {kind: _kind(kind, registry) for kind in registry.kinds}
    heading = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "A ladle recipe"}
    return heading | root | {"definitions": kinds}


def _kind(kind: str, registry: Registry) -> dict[str, Any]:
    classes = loadable(kind, registry)
    names = [{"const": name, "description": _summary(cls)} for name, cls in classes.items()]
    name = {"anyOf": [*names, {"type": "string"}]}

    def variant(label: str, cls: type) -> dict[str, Any]:
        table = _table(cls, registry)
        table["properties"]["name"] = {"const": label}
        return {
            "if": {"properties": {"name": {"const": label}}, "required": ["name"]},
            "then": table,
        }

    # Without a name the component is inherited, so any of the kind's settings may be meant.
    anyones = {
        f.name: {"description": f.metadata.get("doc", "")}
        for c in classes.values()
        for f in schema(c)
    }
    unnamed = {"if": {"not": {"required": ["name"]}}, "then": {"properties": anyones}}
    rules = [*(variant(*pair) for pair in classes.items()), unnamed]
    return {"anyOf": [name, {"type": "object", "properties": {"name": name}, "allOf": rules}]}


def _table(cls: type, registry: Registry) -> dict[str, Any]:
    properties = {}
    for field in schema(cls):
        properties[field.name] = _type(field.type, field, registry)
        if doc := field.metadata.get("doc"):
            properties[field.name]["description"] = doc
        if field.default is not attrs.NOTHING and not attrs.has(field.type or NoneType):
            properties[field.name]["default"] = default_of(field, registry)
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _type(annotation: Any, field: "attrs.Attribute[Any]", registry: Registry) -> dict[str, Any]:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is NoneType:
        return {"const": "none"}
    if origin in (UnionType, typing.Union):
        return {"anyOf": [_type(argument, field, registry) for argument in arguments]}
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin is tuple:
        return {"type": "array", "items": _type(arguments[0], field, registry)}
    if origin in (dict, Mapping):
        members = {"anyOf": [_type(arguments[1], field, registry), {"const": "none"}]}
        return {"type": "object", "additionalProperties": members}
    if kind := field.metadata.get("kind"):
        return {"allOf": [{"$ref": f"#/definitions/{kind}"}]} if kind in registry.kinds else {}
    if attrs.has(annotation):
        return _table(annotation, registry)
    bounds = field.metadata.get("bounds", Bounds())
    limits = {
        "minimum": bounds.minimum,
        "exclusiveMinimum": bounds.above,
        "maximum": bounds.maximum,
    }
    known = {"type": SCALARS.get(annotation)} | limits
    return {word: value for word, value in known.items() if value is not None}


def _summary(cls: type) -> str:
    return inspect.cleandoc(cls.__doc__ or "").partition("\n")[0]
