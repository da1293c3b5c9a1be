"""The copies of plugin and data files that a run keeps, which its recipe names by content.

`recipe.toml` names each as `inputs/DIGEST/NAME`. Beside that directory, `inputs/DIGEST.source`
holds the path from which it was copied.
"""

import ast
import functools
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import attrs

from ladle.recipe.documents import Node

DIGEST_LENGTH = 16
REFERENCE = re.compile(rf"inputs/([0-9a-f]{{{DIGEST_LENGTH}}})/[^/]+")


def parse_stored_digest(path: Path) -> str | None:
    """The digest in the path of a stored copy, or None for any other path."""
    match = REFERENCE.fullmatch("/".join(path.parts[-3:]))
    return match and match[1]


def read_source_path(copy: Path) -> Path | None:
    """The path from which a stored copy was made, if that is recorded."""
    record = copy.parent.with_suffix(".source")
    return Path(os.fsdecode(record.read_bytes())) if record.is_file() else None


def list_files(path: Path) -> Iterator[Path]:
    """The files below a directory, or else a file and the modules that it imports locally.

    Hidden files, runs and virtual environments inside the directory are not part of it.
    """
    if not path.is_dir():
        yield from _list_imported_files(path) if path.suffix == ".py" else [path]
        return
    for directory, subdirectories, names in os.walk(path, followlinks=True):
        subdirectories[:] = [name for name in subdirectories if _holds_data(Path(directory, name))]
        files = (Path(directory, name) for name in names if not name.startswith("."))
        yield from filter(Path.is_file, files)


def compute_digest(path: Path, files: Iterable[Path]) -> str:
    """A hash of the `files` of the input at `path`, which does not depend on its name."""
    entries = []
    for file in files:
        name = file.relative_to(path if file.is_relative_to(path) else path.parent).as_posix()
        entries.append(os.fsencode(name) + b"\0" + hash_file(file))
    return hashlib.sha256(b"".join(sorted(entries))).hexdigest()[:DIGEST_LENGTH]


def hash_file(file: Path) -> bytes:
    status = file.stat()
    return _hash_file_version(file, status.st_ino, status.st_size, status.st_mtime_ns)


def resolve_references(node: Node) -> Node:
    """A document in which each reference to a stored copy is the path to read."""
    value = node.value
    if isinstance(value, dict):
        value = {key: resolve_references(member) for key, member in value.items()}
    elif isinstance(value, list):
        value = list(map(resolve_references, value))
    elif isinstance(value, str) and REFERENCE.fullmatch(value):
        value = _locate_input(node.folder, value)
    return attrs.evolve(node, value=value)


def _locate_input(run_directory: Path, reference: str) -> Path:
    # The runs of a sweep read one copy, so that they can share a compilation.
    shared = run_directory.parent / reference
    is_shared = (run_directory.parent / "sweep.json").exists() and shared.exists()
    copy = shared if is_shared else run_directory / reference
    # An unchanged file is read at its source, where the files that it refers to also are.
    source = read_source_path(copy)
    if source and os.access(source, os.R_OK) and source.is_file():
        # A modified copy is returned too, so that it is refused while its source can restore it.
        digests = {compute_digest(x, list_files(x)) for x in (source, copy) if x.exists()}
        return source if digests == {parse_stored_digest(copy)} else copy
    return copy


def _holds_data(directory: Path) -> bool:
    is_run = (directory / "recipe.toml").exists() and (directory / "summary.json").exists()
    is_other = is_run or any((directory / name).exists() for name in ("sweep.json", "pyvenv.cfg"))
    return not (is_other or directory.name.startswith(".") or directory.name == "__pycache__")


@functools.lru_cache(maxsize=1 << 18)
def _hash_file_version(file: Path, inode: int, size: int, modification_time: int) -> bytes:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def _list_imported_files(script: Path) -> list[Path]:
    """`script`, and the modules and packages in its directory that it imports, recursively."""
    files = [script]
    for file in files:
        for name in _list_imported_names(file.read_bytes()):
            module, package = script.with_name(f"{name}.py"), script.with_name(name)
            found = [module] if module.is_file() else []
            if (package / "__init__.py").is_file():
                found = sorted(package.rglob("*.py"))
            files += [path for path in found if path not in files]
    return files


@functools.lru_cache(maxsize=1024)
def _list_imported_names(source: bytes) -> tuple[str, ...]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:
        return ()
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    return tuple(name.partition(".")[0] for name in names)
