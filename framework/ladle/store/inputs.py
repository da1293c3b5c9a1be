"""Copying a run's plugin and data files into its directory, and identifying its code."""

import contextlib
import itertools
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from ladle.core.abilities import FileBacked, offers
from ladle.errors import InputError, Problem, dotted
from ladle.graph.building import Blueprint
from ladle.graph.wiring import wire
from ladle.recipe.inputs import (
    compute_digest,
    hash_file,
    list_files,
    parse_stored_digest,
    read_source_path,
)
from ladle.recipe.sections import Recipe
from ladle.settings import entries, nested, schema
from ladle.store.folder import RunFolder, replacing, write_atomically

# A larger input is not copied, and the recipe names it by its absolute path.
MAX_INPUT_BYTES, MAX_INPUT_FILES = 16 << 30, 100_000

# The paths of these kinds are no data of the run: a sink writes, and a start is read once.
UNCOPIED_KINDS = ("sink", "start")
OWN_PACKAGES = ("ladle", "ladle_plugins")


@attrs.frozen
class Input:
    """The file or directory at `path`, with the `files` that `owner` reads and their digest."""

    path: Path
    files: tuple[Path, ...]
    digest: str
    owner: object

    @property
    def reference(self) -> str:
        """The path of its copy, relative to a run's directory."""
        return f"inputs/{self.digest}/{self.path.name}"


def capture_inputs(blueprint: Blueprint) -> dict[str, Input]:
    """The inputs that the recipe's settings name, by recipe path."""
    inputs = {}
    recipe = wire(blueprint.recipe, blueprint.pipeline.parts.spec)
    for key, part, path in _list_path_settings(recipe):
        if found := capture_input(path, part):
            inputs[key] = found
            if parse_stored_digest(path) not in (None, found.digest):
                message = f"{path.parent} was modified after the run stored it. Restore its files."
                raise InputError(Problem(key, message))
    return inputs


def capture_input(path: Path, part: object = None) -> Input | None:
    """What the component `part` reads at `path`, or None if that is missing or too large."""
    if not _is_readable(path := path.absolute()):
        return None
    if path.is_dir() and offers(part, FileBacked) and not parse_stored_digest(path):
        candidates: Iterable[Path] = dict.fromkeys(part.list_input_files(path))
    else:
        candidates = list_files(path)
    files = tuple(itertools.islice(candidates, MAX_INPUT_FILES + 1))
    byte_count = sum(file.stat().st_size for file in files)
    if not 0 < len(files) <= MAX_INPUT_FILES or byte_count > MAX_INPUT_BYTES:
        return None
    return Input(path, files, compute_digest(path, files), part)


def store_inputs(run: RunFolder, inputs: Iterable[Input], sweep: RunFolder | None = None) -> None:
    """Copy what the run lacks. A run of a sweep gets hard links to the `sweep`'s copies."""
    for item in inputs:
        copy = run.path / item.reference
        record = copy.parent.with_suffix(".source")
        for file in item.files:
            name = copy.parent.relative_to(run.path) / file.relative_to(item.path.parent)
            if not (run.path / name).exists():
                _copy_file(sweep.path / name if sweep else file, run.path / name, bool(sweep))
        source = read_source_path(item.path) if parse_stored_digest(item.path) else item.path
        if source and source != read_source_path(copy):
            write_atomically(record, os.fsencode(source))


def find_changed_sources(recipe: Recipe) -> Iterator[Problem]:
    """A warning for each stored copy in use whose source has been edited since."""
    for key, _, copy in _list_path_settings(recipe):
        source = parse_stored_digest(copy) and copy.exists() and read_source_path(copy)
        if source and _is_readable(source) and (file := _find_changed_file(source, copy)):
            message = f"{file} has changed since the run began. The run uses its own copy."
            if key.startswith("plugins"):
                message += " To use the new code, resume with --set plugins=[...]."
            yield Problem(key.partition("[")[0], message, warning=True)


def identify_code(recipe: Recipe) -> dict[str, str]:
    """A digest of each plugin file, and of each third-party package that has a component in use."""
    code = {file.name: compute_digest(file, list_files(file)) for file in recipe.plugins}
    modules = {type(part).__module__ for *_, part in nested(recipe, sealed=True)}
    for name in sorted({module.partition(".")[0] for module in modules} - set(OWN_PACKAGES)):
        module = sys.modules.get(name)
        if (spec := module and module.__spec__) and spec.origin and spec.has_location:
            origin = Path(spec.origin)
            path = origin.parent if spec.submodule_search_locations else origin
            code[name] = compute_digest(path, path.rglob("*.py") if path.is_dir() else [path])
    return code


def find_changed_code(current: Mapping[str, str], trained: Mapping[str, str]) -> list[Problem]:
    """A warning for each entry of `identify_code` that differs from the code that trained a run."""
    message = "differs from the code that the run was last trained with."
    return [
        Problem(name, message, warning=True)
        for name, digest in current.items()
        if trained and digest not in trained.values()
    ]


def _list_path_settings(recipe: Recipe) -> Iterator[tuple[str, Any, Path]]:
    """The recipe path, component and value of each setting that is a `Path`."""
    parts = nested(recipe, sealed=True)
    owners = [(key, part) for key, kind, part in parts if kind not in UNCOPIED_KINDS]
    for owner_key, part in [("", recipe), *owners]:
        for field in schema(type(part)):
            values = entries(getattr(part, field.name), dotted(owner_key, field.name))
            yield from ((key, part, x) for key, x in values.items() if isinstance(x, Path))


def _is_readable(path: Path) -> bool:
    return os.access(path, os.R_OK) and (path.is_file() or path.is_dir())


def _find_changed_file(source: Path, copy: Path) -> Path | None:
    """The first file of the input at `source` that differs from its `copy`, or is new."""
    source_root, copy_root = (x if source.is_dir() else x.parent for x in (source, copy))
    stored = {
        source if file == copy else source_root / file.relative_to(copy_root): file
        for file in list_files(copy)
    }
    # Where a directory's files have one suffix, as levels have, a new one would have been read too.
    suffixes = {file.suffix for file in stored}
    similar = source.glob(f"[!.]*{min(suffixes)}") if len(suffixes) == 1 else ()
    for file in sorted({*stored, *similar}):
        if file not in stored or not file.is_file() or hash_file(file) != hash_file(stored[file]):
            return file
    return None


def _copy_file(source: Path, destination: Path, may_link: bool) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    # Not every file system has hard links.
    with contextlib.suppress(OSError):
        if may_link:
            destination.hardlink_to(source)
            return
    with replacing(destination, sync=False) as partial:
        shutil.copyfile(source, partial)
    # The copy grants no permission that the source does not.
    destination.chmod(destination.stat().st_mode & (source.stat().st_mode | 0o700))
