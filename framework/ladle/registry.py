"""Finds components by kind and name, and imports each only when it is asked for."""

import functools
import hashlib
import importlib.metadata
import pkgutil
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import attrs
import pluggy

from ladle.errors import InputError, Problem, canonical, explain, read_text, suggest
from ladle.recipe.inputs import hash_file, list_files

NO_COMPONENT = (
    "is not a component. Decorate a class with @ladle.component, or a function with @ladle.scorer."
)

# The version of each module beside a plugin file that `sys.modules` holds.
_imported_digests: dict[Path, bytes] = {}

hookimpl = pluggy.HookimplMarker("ladle")


@attrs.frozen
class Entry:
    """A component that a plugin offers.

    `target` is the class, or "module:Class" to put off importing it. The `default` entry of a
    kind fills a slot that needs one and names none.
    """

    kind: str
    name: str
    target: str | type
    default: bool = False


class Hooks:
    @pluggy.HookspecMarker("ladle")
    def ladle_components(self) -> Iterable[Entry]:
        """Return or yield the plugin's entries."""
        return ()

    @pluggy.HookspecMarker("ladle")
    def ladle_commands(self) -> Iterable[Any]:
        """Return or yield `click` commands to add to `ladle`."""
        return ()


class Registry:
    """The entries of every installed plugin, and of a recipe's local plugin files."""

    def __init__(self, files: Sequence[Path] = (), installed: bool = True) -> None:
        self.entries: list[tuple[Entry, str]] = []
        self.commands: list[Any] = []
        self.failures: list[str] = []
        for point in _entry_points() if installed else ():
            owner = f"{point.name} ({point.dist.name})" if point.dist else point.name
            try:
                self._add(owner, point.load)
            except (Exception, SystemExit) as error:
                self.failures.append(f"The plugin {owner} failed to load: {explain(error)}.")
        for file in dict.fromkeys(file.expanduser() for file in files):
            source = read_text(file)
            try:
                digests = tuple((path, hash_file(path)) for path in list_files(file))
                self._add(str(file), functools.partial(_import_file, file, source, digests))
            except (Exception, SystemExit) as error:
                message = f"failed to load: {explain(error)}"
                raise InputError(Problem("", message, str(file))) from error

    def _add(self, owner: str, load: Callable[[], object]) -> None:
        # A manager for each plugin keeps one faulty hook from losing the others' results.
        manager = pluggy.PluginManager("ladle")
        manager.add_hookspecs(Hooks)
        manager.register(load(), name=owner)
        manager.check_pending()
        results = manager.hook.ladle_components()
        if not results:
            raise LookupError("it needs a function ladle_components marked @ladle.hookimpl")
        entries = list(results[0])
        if not all(isinstance(entry, Entry) for entry in entries):
            raise TypeError("ladle_components must give ladle.Entry objects")
        self.entries += [(entry, owner) for entry in entries]
        self.commands += [command for given in manager.hook.ladle_commands() for command in given]

    @property
    def kinds(self) -> list[str]:
        return sorted({entry.kind for entry, _ in self.entries})

    def of_kind(self, kind: str) -> list[tuple[Entry, str]]:
        """The entries of a kind by name, each with the plugin that owns it."""
        found = [(entry, owner) for entry, owner in self.entries if entry.kind == kind]
        return sorted(found, key=lambda pair: pair[0].name)

    def find(self, kind: str, name: str | None) -> Entry:
        """The entry of that name, or the kind's default. A LookupError says why there is none."""
        offered = self.of_kind(kind)
        found = [
            (entry, owner)
            for entry, owner in offered
            if (entry.default if name is None else canonical(entry.name) == canonical(name))
        ]
        if len(found) == 1:
            return found[0][0]
        wanted = f"the default {kind}" if name is None else f'the {kind} "{name}"'
        if found:
            owners = " and ".join(owner for _, owner in found)
            raise LookupError(f"{owners} both offer {wanted}. Rename or remove one.")
        fault = "needs a name." if name is None else f'no {kind} is called "{name}".'
        hint = suggest(name or "", (entry.name for entry, _ in offered))
        raise LookupError(" ".join([fault, hint, *self.failures]))

    def load(self, kind: str, name: str | None) -> type:
        """Import the class that `find` finds."""
        entry = self.find(kind, name)
        try:
            target = entry.target
            cls = pkgutil.resolve_name(target) if isinstance(target, str) else target
        except (Exception, SystemExit) as error:
            raise LookupError(f'"{entry.name}" failed to import: {explain(error)}') from error
        if not isinstance(cls, type) or not attrs.has(cls):
            raise LookupError(f'"{entry.name}" {NO_COMPONENT}')
        return cls

    def name_of(self, kind: str, cls: type) -> str | None:
        """The name under which a class is registered. Imports nothing."""
        for entry, _ in self.of_kind(kind):
            target: object = entry.target
            if isinstance(target, str):
                module, _, attribute = target.partition(":")
                target = getattr(sys.modules.get(module), attribute, target)
            if target is cls:
                return entry.name
        return None


@functools.cache
def _entry_points() -> list[importlib.metadata.EntryPoint]:
    return sorted(importlib.metadata.entry_points(group="ladle"), key=lambda point: point.name)


@functools.cache
def _import_file(file: Path, source: str, digests: tuple[tuple[Path, bytes], ...]) -> ModuleType:
    """Run a plugin file once for each version of it and of the modules that it imports locally."""
    for path, digest in digests:
        relative_path = path.relative_to(file.parent)
        if _imported_digests.get(relative_path, digest) != digest:
            package = relative_path.parts[0].removesuffix(".py")
            for stale in [name for name in sys.modules if name.partition(".")[0] == package]:
                del sys.modules[stale]
        if path != file:
            _imported_digests[relative_path] = digest
    name = "ladle_local_" + hashlib.sha256(f"{file}{digests}".encode()).hexdigest()[:12]
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(file)
    # As a script can, it may import the modules beside it.
    sys.path.append(str(file.parent))
    try:
        exec(compile(source, file, "exec"), vars(module))
    finally:
        sys.path.remove(str(file.parent))
    return module
