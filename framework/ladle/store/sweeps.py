"""The folder of a sweep: a folder for each run, and `sweep.json`, which lists them."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import attrs
import filelock

from ladle.errors import InputError, Problem, read_text
from ladle.recipe.sweeps import CASES, is_seed
from ladle.store.folder import MAX_SUMMARY_BYTES, RunFolder, write_atomically

FORMAT_VERSION = 1
MAX_NAME = 100

type Settings = dict[str, str]
"""What a sweep chose for one run, as text by path."""


@attrs.frozen
class Shard:
    """Every `count`th run. Shard 0 is shard `count`, so job arrays may count from 0 or 1."""

    index: int = 0
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
        if not match or not max(int(match[1]), 1) <= int(match[2]):
            message = f'"{text}" is no shard. Write I/N, with I from 0 to N.'
            raise InputError(Problem("--shard", message))
        return cls(int(match[1]) % int(match[2]), int(match[2]))

    def of(self, runs: Sequence["Member"]) -> Sequence["Member"]:
        return runs[self.index :: self.count]


@attrs.frozen
class Member:
    folder: RunFolder
    settings: Settings

    @property
    def name(self) -> str:
        return self.folder.path.name

    @property
    def treatment(self) -> Settings:
        """What sets it apart, other than its seed."""
        return {path: text for path, text in self.settings.items() if not is_seed(path)}


def describe(settings: Settings) -> str:
    return ", ".join(text if path == CASES else f"{path}={text}" for path, text in settings.items())


def read(root: RunFolder) -> list[Member]:
    try:
        listing = json.loads(read_text(root.sweep, MAX_SUMMARY_BYTES))
        if listing["format_version"] != FORMAT_VERSION:
            raise root.refusal(f"has format version {listing['format_version']}. Upgrade ladle.")
        runs = listing["runs"].items()
        return [Member(RunFolder(root.path / _safe(name)), dict(own)) for name, own in runs]
    except (json.JSONDecodeError, LookupError, TypeError, AttributeError) as error:
        message = "is damaged. Restore it, or give the folders of the runs instead."
        raise InputError(Problem("", message, str(root.sweep))) from error


def lay_out(
    root: RunFolder,
    runs: Sequence[tuple[Settings, str]],
    shard: Shard | None,
    write_inputs: Callable[[RunFolder, str], None],
    recipe_file: Path | None,
) -> None:
    """Write each run's recipe, after `write_inputs(run, recipe)` has copied its files.

    Shards of one sweep may do so at once, and the first one does.
    """
    named = {
        _name(index, len(runs), settings): settings for index, (settings, _) in enumerate(runs)
    }
    digest = hashlib.sha256(json.dumps(runs).encode()).hexdigest()
    listing = {"format_version": FORMAT_VERSION, "digest": digest, "runs": named}
    text = json.dumps(listing, indent=2) + "\n"
    with root.writing(), filelock.FileLock(root.path / ".layout.lock"):
        if shard and root.sweep.exists() and read_text(root.sweep, MAX_SUMMARY_BYTES) == text:
            if any(member.folder.summary.exists() for member in shard.of(read(root))):
                raise root.refusal("has begun this shard. Continue it with `ladle resume --shard`.")
            return
        root.expect_vacant(recipe_file)
        for name, (_, recipe) in zip(named, runs, strict=True):
            folder = RunFolder(root.path / name)
            # A start that was cut short leaves only recipes, and these very ones.
            if not os.path.lexists(folder.recipe) or read_text(folder.recipe) != recipe:
                folder.expect_vacant()
                folder.path.mkdir(exist_ok=True)
                write_inputs(folder, recipe)
                write_atomically(folder.recipe, recipe.encode())
        write_atomically(root.sweep, text.encode())


def _name(index: int, count: int, settings: Settings) -> str:
    short = {path.rpartition(".")[2]: text for path, text in settings.items()}
    return _safe(f"{index:0{len(str(count - 1))}}-{describe(short)}"[:MAX_NAME])


def _safe(name: str) -> str:
    return re.sub(r"[^\w=.+]+", "-", name, flags=re.ASCII).strip("-.")
