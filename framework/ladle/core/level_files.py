"""Levels as text files, in the environment's format or else as JSON."""

import json
from pathlib import Path

import attrs
import jax
import jax.numpy as jnp
import numpy as np

from ladle.core.abilities import Listed, Written, offers
from ladle.core.protocols import Env
from ladle.core.records import LevelSet
from ladle.core.trees import Tree, is_prng_key, named_leaves, take, unwrap_keys
from ladle.errors import InputError, Problem, canonical, read_text

MAX_FILES = 100_000
MAX_LEVEL_BYTES = 1 << 24


@attrs.frozen
class Fields:
    """The format of last resort: a JSON object with each array of a level under its path."""

    shapes: Tree
    level_suffix = ".json"

    def format_level(self, level: Tree) -> str:
        leaves = named_leaves(unwrap_keys(level))
        return json.dumps({name or "level": x.tolist() for name, x in leaves.items()}) + "\n"

    def parse_level(self, text: str) -> Tree:
        try:
            given = {canonical(key): value for key, value in json.loads(text).items()}
        except (ValueError, AttributeError, RecursionError) as error:
            where = f"line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
            raise InputError(Problem("", "is not a JSON object. Correct it.", where)) from error
        wanted = {name or "level": shape for name, shape in named_leaves(self.shapes).items()}
        leaves = [_array(name, given.pop(canonical(name), None), x) for name, x in wanted.items()]
        if given:
            raise InputError(Problem(min(given), f"is not among the fields: {', '.join(wanted)}."))
        return jax.tree.unflatten(jax.tree.structure(self.shapes), leaves)


def format_levels(env: Env, stock: LevelSet) -> dict[str, str]:
    """The text of each file by its name, such that `read_levels` gives the levels back."""
    if offers(env, Listed):
        return env.format_levels(stock.levels)
    form = _format_of(env)
    return {
        name + form.level_suffix: form.format_level(take(stock.levels, index))
        for index, name in enumerate(stock.names)
    }


def read_levels(env: Env, path: Path) -> LevelSet:
    """Read one level from a file, or one from each level file in a folder.

    Levels are named after their files. The faults of all the files are raised together.
    """

    def refuse(message: str) -> InputError:
        return InputError(Problem("", message, str(path)))

    if offers(env, Listed):
        return env.read_levels(path)
    form = _format_of(env)
    if isinstance(form, Fields) and not jax.tree.leaves(form.shapes):
        raise refuse("this environment has no levels. Leave the file out.")
    files = list_level_files(env, path)
    if not files:
        raise refuse(f"holds no level files. Their names must end in {form.level_suffix}.")
    if len(files) > MAX_FILES:
        raise refuse(f"holds more than the limit of {MAX_FILES:,} level files. Split the folder.")

    levels, problems = [], list[Problem]()
    for file in files:
        try:
            levels.append(_read_level(form, file))
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*problems)
    stems = [file.stem for file in files]
    names = stems if len(set(stems)) == len(stems) else [file.name for file in files]
    return LevelSet(names=tuple(names), levels=jax.tree.map(_stack_leaves, *levels))


def list_level_files(env: Env, path: Path) -> list[Path]:
    """The files that `read_levels` reads from `path`, or for a `Listed` environment may read."""
    if not path.is_dir():
        return [path]
    if offers(env, Listed):
        return sorted(file for file in path.rglob("*") if file.is_file())
    suffix = _format_of(env).level_suffix
    return sorted(file for file in path.glob("[!.]*") if file.suffix.lower() == suffix)


def _stack_leaves(*leaves: Tree) -> Tree:
    return jnp.stack(leaves) if is_prng_key(leaves[0]) else np.stack(leaves)


def _format_of(env: Env) -> Written:
    if offers(env, Written):
        return env
    return Fields(jax.eval_shape(lambda: env.sample_level(jax.random.key(0))))


def _array(name: str, value: object, shape: jax.ShapeDtypeStruct) -> Tree:
    """Nothing is rounded to a whole number, wrapped or reshaped."""
    if is_prng_key(shape):
        key_data = _array(name, value, jax.eval_shape(jax.random.key_data, shape))
        return jax.random.wrap_key_data(key_data, dtype=shape.dtype)
    try:
        with np.errstate(all="raise", under="ignore"):
            given = np.array(value, float)
            # float64 cannot hold every 64-bit integer, so the values are converted directly.
            array = np.array(value, shape.dtype)
        exact = np.isfinite(array) if array.dtype.kind == "f" else array == given
        if array.shape == shape.shape and exact.all():
            return array
    except (ArithmeticError, TypeError, ValueError):
        pass
    raise InputError(Problem(name, f"must be {shape.dtype} numbers of shape {list(shape.shape)}."))


def _read_level(form: Written, file: Path) -> object:
    text = read_text(file, MAX_LEVEL_BYTES)
    try:
        return form.parse_level(text)
    except InputError as error:
        placed = [
            attrs.evolve(p, where=f"{file}, {p.where}" if p.where else str(file))
            for p in error.problems
        ]
        raise InputError(*placed) from None
