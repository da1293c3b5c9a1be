"""Fields of a component, which are also its recipe schema."""

import functools
import numbers
import operator
import typing
from collections.abc import Callable, Iterator, Mapping
from types import UnionType
from typing import Any

import attrs

from ladle.errors import InputError, Problem, dotted


@attrs.frozen
class Bounds:
    """The range of a numeric setting, or of each number in a list."""

    minimum: float | None = None
    above: float | None = None
    maximum: float | None = None

    def admits(self, value: object) -> bool:
        """Anything but a Python or NumPy number passes, so a tracer may stand in for a float."""
        if isinstance(value, tuple):
            return all(map(self.admits, value))
        number: Any = value
        return not isinstance(value, numbers.Real) or (
            (self.minimum is None or number >= self.minimum)
            and (self.above is None or number > self.above)
            and (self.maximum is None or number <= self.maximum)
        )

    def __str__(self) -> str:
        limits = {"at least": self.minimum, "above": self.above, "at most": self.maximum}
        return " and ".join(f"{word} {n:,}" for word, n in limits.items() if n is not None)

    def __call__(self, owner: object, field: "attrs.Attribute[Any]", value: object) -> None:
        if not self.admits(value):
            key = dotted(type(owner).__name__, field.name)
            raise InputError(Problem(key, f"{value} is out of range. It must be {self}."))


def setting(
    *,
    default: Any = attrs.NOTHING,
    doc: str = "",
    minimum: float | None = None,
    above: float | None = None,
    maximum: float | None = None,
    static: bool = False,
) -> Any:
    """A value that a recipe may set. `ladle describe` prints `doc` and the range.

    A `static` setting is never traced, even if it holds floats.
    """
    bounds = Bounds(minimum, above, maximum)
    metadata = {"doc": doc, "bounds": bounds} | ({"static": True} if static else {})
    return attrs.field(default=default, converter=_freeze, validator=bounds, metadata=metadata)


def slot(kind: str, *, default: Any = attrs.NOTHING, doc: str = "", sealed: bool = False) -> Any:
    """A place for components of the given kind: one, a tuple of them, or a dict by label.

    What is in a `sealed` slot is wired and checked by its owner, as for an `Apprentice`.
    """
    metadata = {"doc": doc, "kind": kind, "sealed": sealed}
    return attrs.field(default=default, converter=_freeze, metadata=metadata)


def wired() -> Any:
    """A field that `ladle.build` fills with the run's `Spec`. Recipes cannot set it."""
    return attrs.field(default=None, repr=False, eq=False, metadata={"wired": True})


def loaded(*, pinned: bool = True, static: bool = False, private: bool = False) -> Any:
    """A field for what a component's `with_data` reads from files. Recipes cannot set it.

    Checkpoints hold only a digest of `pinned` arrays, and a run refuses to go on with others.
    Do not pin what the component copies into its state. A `static` field holds a hashable object
    instead of arrays. If an environment has `private` arrays, such as prompts, checkpoints encrypt
    the state that may hold copies of them, with a key that is derived from those arrays.
    """
    metadata = {"static": True} if static else {"pinned": pinned, "private": private}
    return attrs.field(default=None, repr=False, eq=False, metadata={"hidden": True} | metadata)


def expand_type_aliases(annotation: Any) -> Any:
    """`annotation` with each alias of a `type` statement replaced by its value, at any depth."""
    if isinstance(annotation, typing.TypeAliasType):
        return expand_type_aliases(annotation.__value__)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    expanded = tuple(map(expand_type_aliases, arguments))
    if expanded == arguments:
        return annotation
    if origin in (UnionType, typing.Union):
        return functools.reduce(operator.or_, expanded)
    return origin[expanded]


@functools.cache
def resolve_fields(cls: type) -> tuple["attrs.Attribute[Any]", ...]:
    """The fields of an attrs class, with string annotations and type aliases resolved."""
    fields = attrs.fields(attrs.resolve_types(cls))
    return tuple(field.evolve(type=expand_type_aliases(field.type)) for field in fields)


def schema(cls: type) -> list["attrs.Attribute[Any]"]:
    """The fields of a class that a recipe may set."""
    return [f for f in resolve_fields(cls) if not f.metadata.keys() & {"wired", "hidden"}]


def nested(owner: object, key: str = "", sealed: bool = False) -> Iterator[tuple[str, str, Any]]:
    """The recipe path, kind and object of every component below `owner`, parents first."""
    for field in schema(type(owner)) if sealed else _open_fields(owner):
        value, path = getattr(owner, field.name), dotted(key, field.name)
        for member_path, member in entries(value, path).items():
            if "kind" in field.metadata and member is not None:
                yield member_path, field.metadata["kind"], member
            if attrs.has(type(member)):
                yield from nested(member, member_path, sealed)


def rebuilt(owner: Any, change: Callable[[Any, str], Any], key: str = "") -> Any:
    """A copy with `change(part, path)` for `owner` and each table below it, children first."""
    if not attrs.has(type(owner)):
        return owner
    changes: dict[str, Any] = {}
    for field in _open_fields(owner):
        value, path = getattr(owner, field.name), dotted(key, field.name)
        new = [rebuilt(member, change, place) for place, member in entries(value, path).items()]
        if isinstance(value, Mapping):
            changes[field.name] = dict(zip(value, new, strict=True))
        else:
            changes[field.name] = tuple(new) if isinstance(value, tuple) else new[0]
    return change(attrs.evolve(owner, **changes), key)


def entries(value: Any, path: str) -> dict[str, Any]:
    """What a field holds by recipe path: one value, a tuple's items or a dict's."""
    if isinstance(value, Mapping):
        return {dotted(path, label): item for label, item in value.items()}
    if isinstance(value, tuple):
        return {f"{path}[{index}]": item for index, item in enumerate(value)}
    return {path: value}


def _open_fields(owner: object) -> list["attrs.Attribute[Any]"]:
    return [field for field in schema(type(owner)) if not field.metadata.get("sealed")]


def _freeze(value: Any) -> Any:
    if isinstance(value, numbers.Real) and hasattr(value, "item"):
        return value.item()
    return tuple(value) if isinstance(value, list) else value
