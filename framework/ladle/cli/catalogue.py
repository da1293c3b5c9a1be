"""`ladle list` and `ladle describe`."""

import inspect
import json
import logging
import textwrap
from typing import Any

import attrs

from ladle.cli.tables import aligned
from ladle.errors import InputError, Problem, canonical, read_text, suggest
from ladle.recipe.loading import shipped_recipes
from ladle.recipe.sections import Eval, Hosts, Rollout, Run
from ladle.recipe.structuring import describe_type
from ladle.recipe.writing import plain
from ladle.registry import Registry
from ladle.settings import schema

TABLES = {"run": Run, "rollout": Rollout, "eval": Eval, "hosts": Hosts}

log = logging.getLogger("ladle")


def listing(kind: str | None, registry: Registry) -> str:
    kinds = [_choose(kind, [*registry.kinds, "recipes"])] if kind else registry.kinds
    if kinds == ["recipes"]:
        openings = {name: read_text(file) for name, file in shipped_recipes().items()}
        return aligned((name, text.splitlines()[0].lstrip("# ")) for name, text in openings.items())
    for failure in registry.failures:
        log.warning("%s", failure)
    rows = [(k, entry.name, owner) for k in kinds for entry, owner in registry.of_kind(k)]
    return aligned([("KIND", "NAME", "PLUGIN"), *rows])


def description(kind: str, name: str | None, registry: Registry) -> str:
    kind = _choose(kind, [*registry.kinds, *TABLES])
    try:
        cls = TABLES.get(kind) or registry.load(kind, name)
    except LookupError as error:
        raise InputError(Problem(kind, str(error))) from error
    blocks = [inspect.cleandoc(cls.__doc__ or "Its author gave no description.")]
    blocks += [_setting(field, registry) for field in schema(cls)] or ["It has no settings."]
    return "\n\n".join(blocks)


def loadable(kind: str, registry: Registry) -> dict[str, type]:
    """A kind's classes by name. Those that cannot be imported are left out with a warning."""
    classes = {}
    for entry, _ in registry.of_kind(kind):
        try:
            classes[entry.name] = registry.load(kind, entry.name)
        except LookupError as error:
            log.warning("%s", error)
    return classes


def is_required(field: "attrs.Attribute[Any]") -> bool:
    return field.default is attrs.NOTHING


def default_of(field: "attrs.Attribute[Any]", registry: Registry) -> Any:
    """As TOML data, with a component by its name."""
    default: Any = field.default
    value = plain(
        default.factory() if hasattr(default, "factory") else default,
        registry,
        field.metadata.get("kind"),
    )
    return value.get("name", value) if isinstance(value, dict) else value


def accepted(field: "attrs.Attribute[Any]") -> str:
    words = [describe_type(field.type, field), str(field.metadata.get("bounds", ""))]
    return ", ".join(filter(None, words))


def _setting(field: "attrs.Attribute[Any]", registry: Registry) -> str:
    default = "(required)" if is_required(field) else f"= {json.dumps(default_of(field, registry))}"
    body = f"{field.metadata.get('doc', '')} Takes {accepted(field)}.".strip()
    return f"{field.name} {default}\n{textwrap.indent(textwrap.fill(body, 92), '    ')}"


def _choose(word: str, kinds: list[str]) -> str:
    for kind in kinds:
        if canonical(word).removesuffix("s") == canonical(kind).removesuffix("s"):
            return kind
    raise InputError(Problem("", f'"{word}" is no kind of component. {suggest(word, kinds)}'))
