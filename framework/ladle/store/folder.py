"""The files of a run. Each is written whole or not at all."""

import errno
import itertools
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import attrs
import filelock
import tomli
import tomli_w

from ladle.errors import InputError, Problem, RunError, read_text

MAX_SUMMARY_BYTES = 1 << 27

type Row = dict[str, float]


def expand_path(path: str | os.PathLike[str]) -> Path:
    """`path` with `~` as the home directory. Unlike `Path.expanduser`, it never raises."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def replacing(path: Path, sync: bool = True) -> Iterator[Path]:
    """A file to write, which replaces `path` once it is complete and, with `sync`, on disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(b"")
        # A library may put a file there that only its owner can read.
        mode = partial.stat().st_mode
        yield partial
        partial.chmod(mode)
        if sync:
            with partial.open("ab") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A folder to fill, which appears at `path` once it is whole. Nothing is overwritten."""
    path = expand_path(path)
    if os.path.lexists(path) and (not path.is_dir() or any(path.iterdir())):
        raise InputError(Problem("", "is in use. Name a new folder.", str(path)))
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}") as scratch:
        (partial := Path(scratch, "partial")).mkdir()
        yield partial
        partial.replace(path)


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(data)


def _json_object(text: str, key: str) -> dict[str, Any] | None:
    try:
        found = json.loads(text)
    except ValueError:
        return None
    return found if isinstance(found, dict) and key in found else None


@attrs.frozen
class RunFolder:
    path: Path = attrs.field(converter=expand_path)

    @property
    def recipe(self) -> Path:
        return self.path / "recipe.toml"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def snapshots(self) -> Path:
        return self.path / "snapshots"

    @property
    def sweep(self) -> Path:
        return self.path / "sweep.json"

    def refusal(self, message: str) -> InputError:
        return InputError(Problem("", message, str(self.path)))

    def expect_vacant(self, recipe_file: Path | None = None) -> None:
        """Refuse a directory with files that a run writes. `recipe.toml` may be `recipe_file`."""
        files = [self.sweep, self.summary, self.checkpoints, self.metrics, self.report]
        files += [self.report.with_suffix(".csv"), self.path / "report_data.json", self.snapshots]
        if not recipe_file or recipe_file.resolve() != self.recipe.resolve():
            files.append(self.recipe)
        if not (held := [file.name for file in files if os.path.lexists(file)]):
            return
        if self.sweep.exists() or (self.summary.exists() and self.recipe.exists()):
            raise self.refusal(
                f"already holds a run ({held[0]}). Choose another folder, or continue it with "
                "`ladle resume`."
            )
        raise self.refusal(f"already holds {held[0]}, which a run writes. Choose another folder.")

    def back_up_recipe(self) -> Path | None:
        """If the user wrote `recipe.toml`, copy it to an unused name, and return that."""
        if self.summary.exists() or not self.recipe.exists():
            return None
        text = read_text(self.recipe)
        if tomli_w.dumps(tomli.loads(text)) == text:
            return None
        names = (f"recipe.original{count or ''}.toml" for count in itertools.count())
        backup = self.path / next(name for name in names if not os.path.lexists(self.path / name))
        write_atomically(backup, self.recipe.read_bytes())
        return backup

    def expect_run(self) -> None:
        if self.sweep.exists():
            raise self.refusal("holds a sweep. Name the folder of one of its runs.")
        if not os.path.lexists(self.recipe):
            raise self.refusal("holds no run, as it has no recipe.toml. Check the path.")

    def make(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise self.refusal(f"cannot be written ({error.strerror}). Choose another.") from error

    @contextmanager
    def writing(self, describe_checkpoint: Callable[[], str] = str) -> Iterator[None]:
        """Explain a disk that is full."""
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            has_begun = self.summary.exists() or self.sweep.exists()
            advice = f"Make room, and {'resume' if has_begun else 'run the command again'}."
            cause = f"{self.path} could not be written: {error.strerror}."
            raise RunError(
                " ".join(filter(None, [cause, describe_checkpoint(), advice]))
            ) from error

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Create the folder if need be, and keep other processes from writing to it."""
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        self.make()
        try:
            lock.acquire()
        except filelock.Timeout:
            raise self.refusal("is being written by another process. Wait, or stop it.") from None
        except OSError as error:
            raise self.refusal(f"cannot be written ({error.strerror}). Choose another.") from error
        try:
            yield
        finally:
            lock.release()

    def append(self, row: Row) -> None:
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row, allow_nan=False) + "\n")

    def sync_rows(self) -> None:
        """Put the rows on disk, so that no checkpoint is ever ahead of them."""
        with self.metrics.open("ab") as file:
            os.fsync(file.fileno())

    def rows(self) -> Iterator[Row]:
        """The logged rows, without a last one that was cut short."""
        if not self.metrics.exists():
            return
        with self.metrics.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if row := _json_object(line, "iteration"):
                    yield row
                elif line.strip() and line.endswith("\n"):
                    where = f"{self.metrics}, line {number}"
                    raise InputError(Problem("", "is no row of metrics. Remove it.", where))

    def find_row(self, iteration: int) -> Row | None:
        return next((row for row in self.rows() if row["iteration"] == iteration), None)

    def rewind(self, iteration: int) -> None:
        """Drop the rows after an iteration, which will be logged again, and unfinished saves."""
        for leftover in self.checkpoints.glob(".*"):
            if re.fullmatch(r"\.tmp[A-Za-z0-9]{6}|\.\w+\.safetensors\.partial", leftover.name):
                leftover.unlink()
        self._write_rows(row for row in self.rows() if row["iteration"] <= iteration)

    def replace_row(self, new: Row) -> None:
        self._write_rows(
            new if row["iteration"] == new["iteration"] else row for row in self.rows()
        )

    def _write_rows(self, rows: Iterable[Row]) -> None:
        write_atomically(self.metrics, "".join(json.dumps(row) + "\n" for row in rows).encode())

    def read_summary(self) -> dict[str, Any]:
        if summary := _json_object(read_text(self.summary, MAX_SUMMARY_BYTES), "status"):
            return summary
        message = "is damaged. Delete it, and `ladle resume` will write it again."
        raise InputError(Problem("", message, str(self.summary)))

    def write_summary(self, summary: dict[str, Any]) -> None:
        text = json.dumps(summary, indent=2, allow_nan=False)
        write_atomically(self.summary, f"{text}\n".encode())
