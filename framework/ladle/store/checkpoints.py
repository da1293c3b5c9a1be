"""Checkpoints: one safetensors file each, with leaves named by their paths in the state."""

import errno
import hashlib
import json
import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import jax
import numpy as np
import safetensors
import safetensors.numpy

from ladle.core.abilities import Migrating, offers
from ladle.core.trees import Tree, named_leaves
from ladle.errors import InputError, Problem
from ladle.graph.building import Blueprint
from ladle.graph.wiring import convert_to_numpy
from ladle.settings import nested
from ladle.store.encryption import decrypt_array, encrypt_array
from ladle.store.folder import RunFolder, replacing

FORMAT_VERSION = 2
START_FILE = "start.safetensors"
RESTORE = "Restore the recipe, plugins and level files that the run began with."
NEVER_PRIVATE = re.compile(r"seeds|env_steps|agents/\d+/(variables|opponents)/")

log = logging.getLogger("ladle")


class Damaged(Exception):
    pass


@attrs.frozen
class Checkpoint:
    """Named arrays, and `notes` on the host's side of the run."""

    path: Path
    arrays: Mapping[str, np.ndarray]
    notes: dict[str, Any]
    checksum: str
    format_version: int

    def adapt_to(self, blueprint: Blueprint) -> "Checkpoint":
        """With the arrays decrypted, and in the layout of the present format.

        An array that was encrypted with other private data than the blueprint's is left out.
        """
        arrays = dict(self.arrays)
        for name, nonce in self.notes.get("nonces", {}).items():
            plaintext = decrypt_array(blueprint.encryption_key, arrays.pop(name), nonce)
            arrays |= {} if plaintext is None else {name: plaintext}
        # A run in another rollout mode, or of format 1, has this count only in its logbook.
        step_count = np.array(divmod(self.notes["logbook"]["env_steps"], 2**32), np.uint32)
        arrays.setdefault("env_steps", step_count)
        if self.format_version < FORMAT_VERSION:
            for root in blueprint.roots.values():
                for part in [root, *(part for *_, part in nested(root, sealed=True))]:
                    if offers(type(part), Migrating):
                        arrays = dict(part.migrate_arrays(arrays, self.format_version))
        return attrs.evolve(self, arrays=arrays)

    def expect_data(self, digests: Mapping[str, str]) -> None:
        """Refuse weights, prompts or other data that differ from those the run was trained with."""
        message = "has read other weights or data than this run began with. Restore its files."
        known = self.notes["digests"]
        if changed := [path for path, digest in digests.items() if known.get(path) != digest]:
            raise InputError(*(Problem(path, message, str(self.path)) for path in changed))

    def restore(self, template: Tree, fix: str = RESTORE) -> Tree:
        """The saved state, which must have the template's names, shapes and dtypes."""
        leaves: list[Any] = []
        for name, wanted in named_leaves(template).items():
            raw = jax.eval_shape(jax.random.key_data, wanted) if _is_key(wanted) else wanted
            found: Any = self.arrays.get(name)
            if found is None or (found.shape, found.dtype) != (raw.shape, raw.dtype):
                held = "missing" if found is None else f"{found.dtype}{list(found.shape)}"
                fault = f"{name} is {held}, not {raw.dtype}{list(raw.shape)}"
                if found is None and name in self.notes.get("nonces", {}):
                    fault = f"{name} is encrypted with other prompts or private data than env has"
                    fix = 'Give env that data, or start with take = "parameters".'
                message = f"does not fit the recipe: {fault}. {fix}"
                raise InputError(Problem("", message, str(self.path)))
            leaves.append(jax.random.wrap_key_data(found) if _is_key(wanted) else found)
        return jax.tree.unflatten(jax.tree.structure(template), leaves)

    def restore_agents(self, state: Tree, fix: str = RESTORE) -> tuple[list[Tree], int]:
        """Each agent's variables, shaped as in `state`, and their iteration."""
        agents = [{"variables": variables} for variables in state.variables]
        found = self.restore({"agents": agents, "iteration": state.iteration}, fix)
        return [agent["variables"] for agent in found["agents"]], int(found["iteration"])


def convert_to_arrays(state: Tree) -> dict[str, np.ndarray]:
    return {name: convert_to_numpy(leaf) for name, leaf in named_leaves(state).items()}


def save(
    folder: Path, iteration: int, state: Tree, notes: dict[str, Any], keep: int, key: bytes = b""
) -> Path:
    """Write a checkpoint, and only then remove all but the newest `keep`.

    With a `key`, the integer arrays that could hold tokens or text are encrypted.
    """
    arrays, nonces = convert_to_arrays(state), {}
    for name, array in arrays.items() if key else ():
        if array.dtype.kind in "iu" and array.ndim and not NEVER_PRIVATE.match(name):
            arrays[name], nonces[name] = encrypt_array(key, array)
    path = folder / f"{iteration:010d}.safetensors"
    _write(path, arrays, notes | ({"nonces": nonces} if nonces else {}))
    # Any file later than this one is damaged, or the run would have resumed from it.
    for old in [file for file in _files(folder) if file <= path][:-keep]:
        old.unlink()
    return path


def save_start(directory: Path, variables: Sequence[Tree]) -> None:
    """Keep the agents' variables before fine-tuning, which are the baseline of its results."""
    _write(directory / START_FILE, convert_to_arrays(list(variables)), {})


def load_start(directory: Path, template: Sequence[Tree]) -> list[Tree] | None:
    path = directory / START_FILE
    return find(path).restore(list(template)) if path.exists() else None


def find(path: Path) -> Checkpoint:
    """A checkpoint file, or the newest whole one of a run."""
    try:
        found = _load(path) if path.is_file() else newest(RunFolder(path).checkpoints)
    except (Damaged, safetensors.SafetensorError) as error:
        raise InputError(Problem("", f"is no whole checkpoint ({error}).", str(path))) from error
    if not found:
        message = "has no checkpoint. Check the path, or wait until its run has saved."
        raise InputError(Problem("", message, str(path)))
    return found


def newest(folder: Path) -> Checkpoint | None:
    """The newest whole checkpoint, or None if none was ever saved."""
    files = _files(folder)
    for path in reversed(files):
        try:
            return _load(path)
        except (Damaged, safetensors.SafetensorError) as error:
            log.warning("%s is damaged (%s), so it is passed over.", path, error)
    if files:
        message = "holds only damaged checkpoints. Restore one, or run recipe.toml in a new folder."
        raise InputError(Problem("", message, str(folder)))
    return None


def _load(path: Path) -> Checkpoint:
    with safetensors.safe_open(path, "numpy") as file:
        header = file.metadata() or {}
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    version = header.get("format_version", "")
    if not version.isdecimal():
        raise Damaged("it has no format version")
    if int(version) > FORMAT_VERSION:
        message = f"has format version {version}, not {FORMAT_VERSION} or lower. Upgrade ladle."
        raise InputError(Problem("", message, str(path)))
    if header.get("checksum") != _checksum(arrays, header.get("notes", "")):
        raise Damaged("its checksum does not match")
    notes = json.loads(header["notes"])
    if int(version) == 1:
        del notes["logbook"]["samples"]
    return Checkpoint(path, arrays, notes, header["checksum"], int(version))


def _write(path: Path, arrays: dict[str, np.ndarray], notes: dict[str, Any]) -> None:
    text = json.dumps(notes)
    header = {"format_version": str(FORMAT_VERSION), "notes": text}
    path.parent.mkdir(exist_ok=True)
    try:
        with replacing(path) as partial:
            safetensors.numpy.save_file(
                arrays, partial, header | {"checksum": _checksum(arrays, text)}
            )
    except safetensors.SafetensorError as error:
        number = re.search(r"os error (\d+)", str(error))
        code = int(number[1]) if number else errno.EIO
        raise OSError(code, os.strerror(code), str(path)) from error


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]" * 10 + ".safetensors"))


def _checksum(arrays: Mapping[str, np.ndarray], notes: str) -> str:
    digest = hashlib.sha256(notes.encode())
    for name in sorted(arrays):
        array = arrays[name]
        digest.update(f"{name}{array.dtype}{array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
