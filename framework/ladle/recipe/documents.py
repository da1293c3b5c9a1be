"""TOML text as a tree of values that remember where they were written."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs
import tomli

from ladle.errors import InputError, Problem, canonical, read_text

MAX_DEPTH = 24

_KEY = r"""(?:[\w-]+|"[^"]*"|'[^']*')"""
_DEFINITION = re.compile(rf"\s*(\[*)\s*({_KEY}(?:\s*\.\s*{_KEY})*)\s*[=\]]")


@attrs.frozen
class Node:
    """A scalar, a list of nodes or a dict of nodes. Paths in it are relative to `folder`.

    A setting is `for_default` if it was written for a slot's default component, and the slot was
    given a name afterwards.
    """

    value: Any
    where: str
    folder: Path
    for_default: bool = False

    def get(self, key: str) -> "Node | None":
        """A table's member, however its key is spelt."""
        spelling = self.spelling(key)
        return None if spelling is None else self.value[spelling]

    def spelling(self, key: str) -> str | None:
        keys = self.value if isinstance(self.value, dict) else {}
        if key in keys:
            return key
        return next((k for k in keys if canonical(k) == canonical(key)), None)

    def without(self, key: str) -> "Node":
        spelling = self.spelling(key)
        return attrs.evolve(self, value={k: v for k, v in self.value.items() if k != spelling})

    def replace(self, key: str, member: "Node") -> "Node":
        return attrs.evolve(self, value=self.without(key).value | {key: member})

    def as_table(self) -> "Node":
        """Expand the short form of a component: `"pvl"` is `{ name = "pvl" }`."""
        return attrs.evolve(self, value={"name": self}) if isinstance(self.value, str) else self

    def at(self, path: str) -> "Node":
        """The document that sets one dotted path to this."""
        keys = [key.strip(" \t\"'") for key in path.split(".")]
        if not all(keys) or len(keys) > MAX_DEPTH:
            message = f'"{path[:80]}" is no path. Write it like run.seed.'
            raise InputError(Problem("", message, self.where))
        node = self
        for key in reversed(keys):
            node = attrs.evolve(self, value={key: node})
        return node

    @property
    def is_none(self) -> bool:
        value = self.value
        return value is None or (isinstance(value, str) and canonical(value) == "none")

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: member.plain() for key, member in self.value.items()}
        return [x.plain() for x in self.value] if isinstance(self.value, list) else self.value

    def walk(self) -> Iterator["Node"]:
        yield self
        members = self.value.values() if isinstance(self.value, dict) else self.value
        for member in members if isinstance(self.value, dict | list) else ():
            yield from member.walk()


def read_document(file: Path, label: str) -> Node:
    """Parse a recipe file, which messages will call `label`."""
    text = read_text(file)
    try:
        table = tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        line = "".join(text.split("\n")[error.lineno - 1 : error.lineno]).strip()
        # A no-break space from a web page would look like any other.
        line = line if line.replace("\t", " ").isprintable() else ascii(line)[1:-1]
        message = f"broken TOML at column {error.colno}: {error.msg}. Correct `{line[:80]}`."
        raise InputError(Problem("", message, f"{label}, line {error.lineno}")) from error
    except (RecursionError, ValueError) as error:
        raise InputError(Problem("", f"broken TOML: {error}", label)) from error
    return _tree(table, (), label, file.resolve().parent, _lines(text))


def override(path: str, value: Any, label: str) -> Node:
    """The document that sets one dotted path."""
    return _tree(value, tuple(path.split(".")), label, Path.cwd(), {}).at(path)


def build_node(value: Any) -> Node:
    """A Python value as a node, in which paths are relative to the working directory."""
    return _tree(value, (), "", Path.cwd(), {})


def parse_value(text: str) -> Any:
    """A command-line value: TOML if it is that, or else a bare string."""
    try:
        return tomli.loads(f"value = {text}")["value"]
    except (RecursionError, ValueError):
        return text


def merge(base: Node, new: Node) -> Node:
    """Lay `new` over `base`. Naming another component drops the old one's settings."""
    if not isinstance(base.value, dict) and not isinstance(new.value, dict):
        return new
    old, table = base.as_table(), new.as_table()
    if not isinstance(old.value, dict) or not isinstance(table.value, dict):
        return new
    old_name, new_name = old.get("name"), table.get("name")
    if old_name and new_name and canonical(str(old_name.value)) != canonical(str(new_name.value)):
        return new
    if new_name and not old_name:
        if new.is_none:
            return new
        marked = {key: attrs.evolve(node, for_default=True) for key, node in old.value.items()}
        old = attrs.evolve(old, value=marked)
    return merge_tables(old, table)


def merge_tables(base: Node, new: Node) -> Node:
    members = dict(base.value)
    inherited = {canonical(key): key for key in members}
    for key, member in new.value.items():
        # An inherited key is claimed once, so a file's second spelling survives to be refused.
        earlier = inherited.pop(canonical(key), None)
        members[key] = member if earlier is None else merge(members[earlier], member)
        if earlier not in (None, key):
            del members[earlier]
    return attrs.evolve(new, value=members)


def _tree(
    value: Any, path: tuple[str, ...], where: str, folder: Path, lines: dict[tuple[str, ...], int]
) -> Node:
    line = next((lines[path[:n]] for n in range(len(path), 0, -1) if path[:n] in lines), None)
    place = where if line is None else f"{where}, line {line}"
    if len(path) > MAX_DEPTH:
        message = f"is nested deeper than the limit of {MAX_DEPTH}. Flatten it."
        raise InputError(Problem(path[0], message, place))
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        value = {str(k): _tree(v, (*path, str(k)), where, folder, lines) for k, v in value.items()}
    elif isinstance(value, list | tuple | range):
        value = [_tree(item, (*path, ""), where, folder, lines) for item in value]
    return Node(value, place, folder)


def _lines(text: str) -> dict[tuple[str, ...], int]:
    """The first line that names each path. tomli keeps no positions."""
    lines: dict[tuple[str, ...], int] = {}
    table: tuple[str, ...] = ()
    for number, line in enumerate(text.split("\n"), 1):
        if match := _DEFINITION.match(line.strip()):
            keys = tuple(key.strip("\"'") for key in re.findall(_KEY, match[2]))
            table = keys if match[1] else table
            path = keys if match[1] else table + keys
            for length in range(1, min(len(path), MAX_DEPTH) + 1):
                lines.setdefault(path[:length], number)
    return lines
