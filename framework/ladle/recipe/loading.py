"""From a file or a shipped name, through `extends` and overrides, to a `Recipe`."""

import functools
import importlib.resources
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs

from ladle import machine
from ladle.errors import InputError, Problem, canonical, suggest, within
from ladle.recipe import sweeps
from ladle.recipe.documents import Node, merge_tables, override, read_document
from ladle.recipe.inputs import resolve_references
from ladle.recipe.sections import Hosts, Recipe, Run, Variant
from ladle.recipe.structuring import Structurer
from ladle.registry import Registry

MAX_EXTENDS = 32
SHIPPED = Path(str(importlib.resources.files("ladle_recipes"))).resolve()

type Overrides = Mapping[str, Any] | Iterable[tuple[str, Any]]


def shipped_recipes() -> dict[str, Path]:
    return {f"{file.parent.name}/{file.stem}": file for file in sorted(SHIPPED.glob("*/*.toml"))}


def load_recipe(
    source: str | os.PathLike[str], overrides: Overrides = (), *, join_hosts: bool = False
) -> Recipe:
    """Read a recipe file or a shipped recipe. `overrides` maps dotted paths to values.

    With `join_hosts`, a recipe for several hosts waits for the others. That must come before its
    components are imported, as some start JAX.
    """
    document, late = _read(os.fspath(source), Path(), Problem("", ""), ()), list[Node]()
    for path, value in overrides.items() if isinstance(overrides, Mapping) else overrides:
        layer = override(path, value, "--set")
        document = _lay_over(document, layer)
        if not layer.get("sweep"):
            late.append(layer)

    # Overrides are laid on again, or a sweep over components would drop their settings.
    again = [layer for layer in late if not sweeps.is_overruled(layer, document)]
    sweep, document = sweeps.combinations(document), document.without("sweep")
    start_jax = functools.partial(_start_jax, document, bool(sweep), join_hosts)
    registry = _registry(document, start_jax)
    if not sweep:
        return _structured(document, os.fspath(source), registry, start_jax)
    variants = []
    for choices in sweep:
        own = functools.reduce(_lay_over, [*(choice.layer for choice in choices), *again], document)
        recipe = _structured(own, os.fspath(source), registry, start_jax)
        variants.append(Variant({choice.path: choice.label for choice in choices}, recipe))
    return attrs.evolve(variants[0].recipe, sweep=tuple(variants))


def _structured(
    document: Node, source: str, registry: Registry, start_jax: Callable[[], None]
) -> Recipe:
    quick = Structurer(registry, should_load=lambda settings: False)
    quick.table(Recipe, document, "")
    if not quick.problems:
        start_jax()

    # Once there is a fault, JAX is worth waiting for only where the user may have made another.
    full = Structurer(registry, lambda settings: not quick.problems or _by_user(settings))
    recipe = full.table(Recipe, document, "")
    if full.problems:
        raise InputError(*full.problems)
    return attrs.evolve(recipe, origins=full.origins | {"": source})


def _read(name: str, folder: Path, asker: Problem, chain: tuple[Path, ...]) -> Node:
    """A recipe's document, laid over those that it extends."""

    def refuse(message: str) -> InputError:
        return InputError(attrs.evolve(asker, message=message))

    file = folder / os.path.expanduser(name)  # noqa: PTH111 (it must not raise for an unknown user)
    label = os.path.normpath(file)
    if not os.path.isfile(file):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        shipped = shipped_recipes()
        same = [known for known in shipped if canonical(known) == canonical(name)]
        if not same:
            raise refuse(f'"{name}" is no file and no shipped recipe. {suggest(name, shipped)}')
        label, file = same[0], shipped[same[0]]
    if file.resolve() in chain:
        cycle = " -> ".join(link.name for link in (*chain, file))
        raise refuse(f"makes a cycle: {cycle}. Remove one of these `extends`.")
    if len(chain) > MAX_EXTENDS:
        raise refuse(f"goes through more than the limit of {MAX_EXTENDS} files. Merge some.")

    document = resolve_references(read_document(file, label))
    parent = document.get("extends")
    base = attrs.evolve(document, value={})
    if parent:
        asker = Problem("extends", "", parent.where)
        if not isinstance(parent.value, str):
            raise refuse('expected one name or path, such as "maze/plr".')
        base = _read(parent.value, file.parent, asker, (*chain, file.resolve()))
    old_plugins, plugins = base.get("plugins"), document.get("plugins")
    if old_plugins and plugins and type(old_plugins.value) is type(plugins.value) is list:
        both = attrs.evolve(plugins, value=old_plugins.value + plugins.value)
        document = document.replace("plugins", both)
    return _lay_over(base, document.without("extends"))


def _lay_over(base: Node, new: Node) -> Node:
    """Merge two documents. Either way of giving the length replaces the other."""
    base, new = sweeps.aligned(base, new)
    old_run, new_run = base.get("run"), new.get("run")
    lengths = [key for key in ("iterations", "steps") if new_run and new_run.get(key)]
    if new_run and len(lengths) == 2:
        raise InputError(Problem("run", "sets both iterations and steps. Keep one.", new_run.where))
    if lengths and old_run and isinstance(old_run.value, dict):
        base = base.replace("run", old_run.without("iterations").without("steps"))
    return merge_tables(base, new)


def _registry(document: Node, start_jax: Callable[[], None]) -> Registry:
    registry = Registry()
    plugins = document.get("plugins")
    if not plugins:
        return registry
    reader = Structurer(registry, should_load=lambda settings: False)
    files = reader.setting(attrs.fields(Recipe).plugins, plugins, "plugins")
    if reader.problems:
        raise InputError(*reader.problems)
    if not files:
        return registry
    start_jax()
    return Registry(files)


def _start_jax(document: Node, is_sweep: bool, join_hosts: bool) -> None:
    """Importing a plugin may start JAX, after which neither devices nor hosts can be chosen."""
    reader = Structurer(Registry(installed=False), should_load=lambda settings: False)
    run = reader.table(Run, node, "run") if (node := document.get("run")) else Run()
    hosts = reader.table(Hosts, node, "hosts") if (node := document.get("hosts")) else Hosts()
    if reader.problems:
        return
    problems = within("hosts", hosts.check())
    if is_sweep and hosts.count > 1:
        problems.append(Problem("hosts.count", "is for one run. Split a sweep with --shard."))
    if problems:
        where = reader.origins["hosts"]
        raise InputError(*(attrs.evolve(problem, where=where) for problem in problems))
    machine.claim_cores(run.devices)
    if join_hosts:
        machine.join_hosts(hosts)


def _by_user(settings: Node) -> bool:
    written = (node for member in settings.value.values() for node in member.walk())
    return any(not node.folder.is_relative_to(SHIPPED) for node in written)
