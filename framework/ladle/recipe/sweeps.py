"""`[sweep]`: the settings that vary, and every combination of them."""

import itertools
import json
import math
from collections.abc import Iterator

import attrs

from ladle.errors import InputError, Problem, canonical, dotted
from ladle.recipe.documents import Node

MAX_RUNS = 10_000
CASES = "cases"
LENGTHS = ("run.iterations", "run.steps")
FIXED = ("extends", "plugins", "sweep", "hosts")


@attrs.frozen
class Choice:
    """One value of the setting `path`, as text and as the document that sets it."""

    path: str
    label: str
    layer: Node


def aligned(base: Node, new: Node) -> tuple[Node, Node]:
    """Two documents that are ready to merge. What `new` sets, `base` no longer sweeps."""
    old, fresh = base.get("sweep"), new.get("sweep")
    if old:
        kept = {path: axis for path, axis in old.value.items() if not _sets(new, path)}
        if (cases := kept.get(CASES)) and isinstance(cases.value, dict):
            trimmed = {name: _yielding(case, new) for name, case in cases.value.items()}
            kept[CASES] = attrs.evolve(cases, value=trimmed)
        base = base.replace("sweep", attrs.evolve(old, value=kept))
    if not fresh:
        return base, new
    if fresh.is_none:
        return base.without("sweep"), new.without("sweep")
    if not isinstance(fresh.value, dict):
        message = 'must be a table of lists, as in "run.seed" = [0, 1, 2].'
        raise InputError(Problem("sweep", message, fresh.where))
    axes: dict[str, Node] = {}
    for path, axis in _flattened(fresh):
        if canonical(path) in map(canonical, axes):
            raise InputError(Problem(f"sweep.{path}", "is set twice. Remove one.", axis.where))
        axes[path] = axis
    return base, new.replace("sweep", attrs.evolve(fresh, value=axes))


def combinations(document: Node) -> list[tuple[Choice, ...]]:
    """The choices of each run, in the order to apply them. Seeds vary fastest."""
    sweep = document.get("sweep")
    if not sweep:
        return []
    axes = [_choices(path, axis) for path, axis in sweep.value.items() if not axis.is_none]
    if (count := math.prod(map(len, axes))) > MAX_RUNS:
        longest = max(axes, key=len)[0].path
        message = f"makes {count:,} runs, past the limit of {MAX_RUNS:,}. Shorten {longest}."
        raise InputError(Problem("sweep", message, sweep.where))

    def order(choices: list[Choice]) -> tuple[bool, bool, int]:
        path = choices[0].path
        return path != CASES, is_seed(path), path.count(".")

    return list(itertools.product(*sorted(axes, key=order))) if axes else []


def is_overruled(layer: Node, document: Node) -> bool:
    """Whether the document sweeps what an earlier layer set."""
    sweep = document.get("sweep")
    return sweep is not None and any(_sets(layer, path) for path in sweep.value)


def is_seed(path: str) -> bool:
    return canonical(path) == "run.seed"


def _flattened(table: Node, key: str = "") -> Iterator[tuple[str, Node]]:
    """`run.seed = [0]` and `"run.seed" = [0]` are the same."""
    for name, member in table.value.items():
        if not key and canonical(name) == CASES:
            yield CASES, member
        elif isinstance(member.value, dict):
            yield from _flattened(member, dotted(key, name))
        else:
            yield dotted(key, name), member


def _sets(document: Node, path: str) -> bool:
    """A table that names no component only adjusts whichever is swept."""

    def has(path: str) -> bool:
        node: Node | None = document
        for key in path.split("."):
            node = node and node.get(key)
        return node is not None and (not isinstance(node.value, dict) or bool(node.get("name")))

    return any(map(has, LENGTHS)) if canonical(path) in LENGTHS else has(path)


def _yielding(case: Node, new: Node, key: str = "") -> Node:
    """A case without what a later document sets."""
    if not isinstance(case.value, dict):
        return case
    paths = {name: dotted(key, name) for name in case.value}
    kept = {n: _yielding(case.value[n], new, p) for n, p in paths.items() if not _sets(new, p)}
    return attrs.evolve(case, value=kept)


def _choices(path: str, axis: Node) -> list[Choice]:
    def refuse(message: str) -> InputError:
        return InputError(Problem(dotted("sweep", path), message, axis.where))

    if path == CASES:
        cases = axis.value if isinstance(axis.value, dict) else {}
        choices = [Choice(path, name, case) for name, case in cases.items() if not case.is_none]
        if not choices or not all(isinstance(choice.layer.value, dict) for choice in choices):
            raise refuse("must hold tables of settings, as in [sweep.cases.NAME].")
    elif isinstance(axis.value, list) and axis.value:
        choices = [Choice(path, _label(item), item.at(path)) for item in axis.value]
    else:
        raise refuse("must be a list of at least one value.")
    if fixed := [key for key in FIXED for choice in choices if choice.layer.get(key)]:
        raise refuse(f"{fixed[0]} is the same for every run. Set it outside the sweep.")
    if len({choice.label for choice in choices}) < len(choices):
        raise refuse("lists a value twice, which would count one run as two. Remove one.")
    return choices


def _label(node: Node) -> str:
    value = node.plain()
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)
