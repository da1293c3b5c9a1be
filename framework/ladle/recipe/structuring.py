"""Turns a document into objects, collecting every fault on the way."""

import datetime
import json
import numbers
import os
import re
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal

import attrs

from ladle.errors import InputError, Problem, canonical, dotted, explain, suggest
from ladle.recipe.documents import Node
from ladle.registry import Registry
from ladle.settings import Bounds, schema

MISSING: Any = object()
"""Stands for a value that was faulty or was not looked at."""

CONTROL = re.compile(r"[\x00-\x1f]")
LARGEST_FLOAT = 3.4e38
LARGEST_INT = 2**31 - 1


class Structurer:
    """Reads nodes against attrs classes.

    A component is imported only if `should_load` accepts its table. Otherwise just its name is
    checked, which needs no JAX.
    """

    def __init__(self, registry: Registry, should_load: Callable[[Node], bool]) -> None:
        self.registry = registry
        self.should_load = should_load
        self.problems: list[Problem] = []
        self.origins: dict[str, str] = {}

    def table(self, cls: type, node: Node, key: str) -> Any:
        """An instance of `cls` with the table's settings."""
        if not isinstance(node.value, dict):
            return self._mismatch(node, key, "a table")
        self.origins.setdefault(key, node.where)
        fields = {canonical(field.name): field for field in schema(cls)}
        values: dict[str, Any] = {}
        for spelling, member in node.value.items():
            field = fields.get(canonical(spelling))
            if field is None:
                hint = suggest(spelling, (field.name for field in fields.values()))
                self._refuse(member, dotted(key, spelling), f"unknown key. {hint}")
            elif field.name in values:
                self._refuse(member, dotted(key, spelling), "is set twice. Remove one.")
            else:
                values[field.name] = self.setting(field, member, dotted(key, field.name))
        for field in fields.values():
            if field.default is attrs.NOTHING and field.name not in values:
                message = f"is missing. Set it to {describe_type(field.type, field)}."
                values[field.name] = self._refuse(node, dotted(key, field.name), message)
        if any(value is MISSING for value in values.values()):
            return MISSING
        try:
            return cls(**values)
        except Exception as error:
            return self._refuse(
                node, key, str(error) if isinstance(error, InputError) else explain(error)
            )

    def setting(self, field: "attrs.Attribute[Any]", node: Node, key: str) -> Any:
        self.origins[key] = node.where
        value = self._value(field.type, field, node, key)
        bounds = field.metadata.get("bounds", Bounds())
        if not bounds.admits(value):
            return self._refuse(node, key, f"{_show(node)} is out of range. It must be {bounds}.")
        if type(value) is int and bounds.maximum is None and abs(value) > LARGEST_INT:
            message = f"{_show(node)} is out of range. It must be at most {LARGEST_INT:,}."
            return self._refuse(node, key, message)
        return value

    def component(self, kind: str, default: Any, node: Node, key: str) -> Any:
        """The component that a name or a table stands for. A table may omit the default's name."""
        self.origins[key] = node.where
        table = node.as_table()
        if not isinstance(table.value, dict):
            return self._mismatch(node, key, f"the name of a {kind}, or a table")
        name = table.get("name")
        if name and not isinstance(name.value, str):
            return self._mismatch(name, dotted(key, "name"), f"the name of a {kind}")
        settings, wanted = table.without("name"), name.value if name else None
        default_name = self.registry.name_of(kind, type(default))
        if not name and default_name:
            return self.table(type(default), settings, key)
        try:
            entry = self.registry.find(kind, wanted)
            if not (entry.name == default_name if default_name else entry.default):
                own = {k: member for k, member in settings.value.items() if not member.for_default}
                settings = attrs.evolve(settings, value=own)
            if not self.should_load(settings):
                return MISSING
            cls = self.registry.load(kind, wanted)
        except LookupError as error:
            return self._refuse(name or node, key, str(error))
        return self.table(cls, settings, key)

    def _value(self, annotation: Any, field: "attrs.Attribute[Any]", node: Node, key: str) -> Any:
        origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
        options = arguments if origin in (UnionType, typing.Union) else (annotation,)
        if NoneType in options and node.is_none:
            return None
        options = tuple(option for option in options if option is not NoneType)
        if len(options) == 1 and options[0] is not annotation:
            return self._value(options[0], field, node, key)
        if origin is tuple and isinstance(node.value, list):
            types = arguments[:1] * len(node.value) if arguments[-1] is ... else arguments
            if len(types) == len(node.value):
                pairs = enumerate(zip(types, node.value, strict=True))
                items = tuple(self._value(t, field, item, f"{key}[{i}]") for i, (t, item) in pairs)
                return MISSING if any(item is MISSING for item in items) else items
        elif origin in (dict, Mapping) and isinstance(node.value, dict):
            members = {
                label: self._value(
                    arguments[1], field, self._named(field, label, item), dotted(key, label)
                )
                for label, item in node.value.items()
                if not item.is_none
            }
            return MISSING if any(item is MISSING for item in members.values()) else members
        elif origin not in (tuple, dict, Mapping):
            if "kind" in field.metadata:
                return self.component(field.metadata["kind"], field.default, node, key)
            if attrs.has(annotation):
                return self.table(annotation, node, key)
            # In `int | float`, 1 stays an integer and 1.0 a float.
            for option in sorted(options, key=lambda x: x is not float or type(node.value) is int):
                value = _scalar(option, node)
                # A setting that takes a path or a name has a name unless the path exists.
                is_name = isinstance(value, Path) and str in options and not os.path.lexists(value)
                if value is not MISSING and not is_name:
                    return value
        choices = [c for o in options if typing.get_origin(o) is Literal for c in o.__args__]
        if choices and len(options) == 1 and isinstance(node.value, str):
            return self._refuse(node, key, f"unknown {_show(node)}. {suggest(node.value, choices)}")
        return self._mismatch(node, key, describe_type(annotation, field))

    def _named(self, field: "attrs.Attribute[Any]", label: str, node: Node) -> Node:
        """Where a kind has no default, a table without a name is named by its label."""
        offered = self.registry.of_kind(field.metadata.get("kind", ""))
        if not offered or not isinstance(node.value, dict) or node.get("name"):
            return node
        has_default = any(entry.default for entry, _ in offered)
        return node if has_default else node.replace("name", attrs.evolve(node, value=label))

    def _mismatch(self, node: Node, key: str, expected: str) -> Any:
        return self._refuse(node, key, f"found {_show(node)}, but expected {expected}.")

    def _refuse(self, node: Node, key: str, message: str) -> Any:
        self.problems.append(Problem(key, message, node.where))
        return MISSING


def describe_type(annotation: Any, field: "attrs.Attribute[Any]") -> str:
    """A setting's type in words."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (UnionType, typing.Union):
        return " or ".join(describe_type(argument, field) for argument in arguments)
    if origin is Literal:
        return " or ".join(map(json.dumps, arguments))
    if origin is tuple:
        size = "" if arguments[-1] is ... else f" of {len(arguments)}"
        return f"a list{size} (each {describe_type(arguments[0], field)})"
    if origin in (dict, Mapping):
        return f"a table (each {describe_type(arguments[1], field)})"
    if "kind" in field.metadata and annotation is not NoneType:
        return f"a name from `ladle list {field.metadata['kind']}`"
    words = {
        bool: "true or false",
        int: "a whole number",
        float: "a finite number",
        str: "a string",
        Path: "a path",
        NoneType: '"none"',
    }
    return words.get(annotation, "a table")


def _scalar(annotation: Any, node: Node) -> Any:
    """The node's value as that type. Nothing is coerced but whole floats and integers."""
    value = node.value
    if typing.get_origin(annotation) is Literal and isinstance(value, str):
        same = (c for c in typing.get_args(annotation) if canonical(str(c)) == canonical(value))
        return next(same, MISSING)
    if annotation in (bool, str) and isinstance(value, annotation):
        return value
    if annotation is str and type(value) is datetime.date:
        return value.isoformat()
    if annotation is Path and isinstance(value, str | Path) and not CONTROL.search(str(value)):
        return Path(os.path.normpath(node.folder / os.path.expanduser(value)))  # noqa: PTH111
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and abs(value) <= LARGEST_FLOAT):
        return MISSING
    fits = annotation is float or (annotation is int and value == int(value))
    return annotation(value) if fits else MISSING


def _show(node: Node) -> str:
    if any(isinstance(member.value, dict) for member in node.walk()):
        return "a table" if isinstance(node.value, dict) else "a list of tables"
    text = json.dumps(node.plain(), default=str, ensure_ascii=False)
    return text if len(text) <= 60 else text[:57] + "..."
