"""`ladle.testing.check`."""

import os
import warnings
from collections.abc import Callable
from typing import Any

import attrs

from ladle.core.abilities import members, missing_members
from ladle.core.protocols import PROTOCOLS
from ladle.core.trees import replace
from ladle.errors import InputError
from ladle.graph.building import draft
from ladle.recipe.loading import load_recipe
from ladle.recipe.sections import AgentSlots, Eval, Recipe, Rollout
from ladle.registry import NO_COMPONENT
from ladle.testing import protocols
from ladle.testing.fakes import Corridor, Duel
from ladle.testing.trial import Trial

SMALL = Rollout(num_envs=8, num_steps=16, lanes_per_level=2, levels_per_lane=2)


def check(
    component: Any, recipe: str | os.PathLike[str] | Recipe | None = None, **slots: Any
) -> None:
    """Raise an `AssertionError` that says what to fix, unless a component keeps its protocol.

    It is tried in its slot of a small run on `Corridor`, or for opponents on `Duel`. If it needs
    other company, give a small `recipe`, or `slots` such as `env=...` and `rollout=...`.
    """
    kind = _kind_of(component)
    if recipe is None:
        recipe = Recipe(env=Duel() if kind == "opponents" else Corridor(), rollout=SMALL)
    recipe = _with(kind, component, replace(_loaded(recipe), **slots))
    name = type(component).__name__
    try:
        trial = Trial(draft(recipe))
        getattr(protocols, kind)(trial)
        padding: Callable[[Trial], None] | None = getattr(protocols, f"{kind}_padding", None)
        if padding and (padded := _in_once_mode(trial, recipe)):
            padding(padded)
    except (AssertionError, InputError) as error:
        raise AssertionError(f"{name}: {error}") from error.__cause__


def _kind_of(component: Any) -> str:
    if isinstance(component, type):
        raise AssertionError(f"Pass an instance: check({component.__name__}()).")
    if not attrs.has(type(component)):
        raise AssertionError(f"{component!r} {NO_COMPONENT}")

    def lacking(kind: str) -> list[str]:
        return missing_members(component, PROTOCOLS[kind])

    def likeness(kind: str) -> tuple[bool, int, int]:
        count = len(lacking(kind))
        return count == 0, len(members(PROTOCOLS[kind])) - count, -count

    kind = max(PROTOCOLS, key=likeness)
    if missing := lacking(kind):
        raise AssertionError(
            f"{type(component).__name__} meets no protocol. As a {PROTOCOLS[kind].__name__} it "
            f"needs {', '.join(missing)}. If it nests in another component, check that one."
        )
    return kind


def _loaded(recipe: str | os.PathLike[str] | Recipe) -> Recipe:
    return recipe if isinstance(recipe, Recipe) else load_recipe(recipe)


def _with(kind: str, component: Any, recipe: Recipe) -> Recipe:
    special: dict[str, dict[str, Any]] = {
        "levels": {"eval": Eval(suites={"default": component}, usual_suites=False)},
        "sink": {"sinks": {"default": component}},
    }
    if recipe.agents and kind in attrs.fields_dict(AgentSlots):
        name, first = next(iter(recipe.agents.items()))
        special[kind] = {"agents": {**recipe.agents, name: replace(first, **{kind: component})}}
    run = replace(recipe.run, devices=1)
    return replace(recipe, run=run, sweep=(), **special.get(kind, {kind: component}))


def _in_once_mode(trial: Trial, recipe: Recipe) -> Trial | None:
    """None if the recipe refuses that mode, and so never meets padding."""
    if trial.parts.spec.rollout.mode == "once":
        return trial
    try:
        return Trial(
            draft(replace(recipe, rollout=replace(recipe.rollout, mode="once", num_updates=1)))
        )
    except InputError as error:
        if error.__cause__:
            raise
        warnings.warn(f"Padding was not checked, as `once` mode is refused: {error}", stacklevel=3)
        return None
