"""Decides what a recipe leaves open: empty slots, the rollout's mode, and the length."""

from collections.abc import Iterator
from typing import Any

from ladle.core.abilities import Examined, offers
from ladle.core.spec import num_seats
from ladle.core.trees import replace
from ladle.errors import InputError, Problem
from ladle.graph import checks
from ladle.graph.wiring import resolve_settings
from ladle.recipe.sections import MAX_ITERATIONS, AgentSlots, Recipe
from ladle.registry import Registry


def settle(recipe: Recipe, registry: Registry) -> Recipe:
    def filled(kind: str, *choices: Any, name: str | None = None) -> Any:
        try:
            return next((c for c in choices if c is not None), None) or registry.load(kind, name)()
        except LookupError as error:
            raise InputError(Problem(kind, str(error))) from error

    def complete(own: AgentSlots) -> dict[str, Any]:
        slots = {k: filled(k, getattr(own, k), getattr(recipe, k)) for k in ("policy", "learner")}
        opponents = own.opponents or recipe.opponents
        is_game = num_seats(recipe.env) > 1
        return slots | {"opponents": filled("opponents", opponents) if is_game else opponents}

    if recipe.agents:
        agents = {name: AgentSlots(**complete(own)) for name, own in recipe.agents.items()}
        recipe = replace(recipe, agents=agents, policy=None, learner=None, opponents=None)
    else:
        recipe = replace(recipe, **complete(AgentSlots()))
    suites, rivals = dict(recipe.eval.suites), list(recipe.agents)[1:]
    if recipe.eval.usual_suites and offers(recipe.env, Examined):
        checks.refuse(_check_suite_collisions(recipe.env, rivals))
        suites = {**recipe.env.default_suites(rivals), **suites}
    suites = suites or {"default": filled("levels")}
    if recipe.eval.usual_suites and num_seats(recipe.env) > 1:
        # A suite that has an agent's name and no opponents is played against that agent.
        suites |= {name: filled("levels") for name in rivals if name not in suites}
    settings = replace(recipe.eval, suites=suites, usual_suites=False)
    recipe = replace(recipe, eval=settings, sampler=filled("sampler", recipe.sampler))
    checks.refuse(checks.protocols(recipe))
    checks.refuse(_check_metric_collisions(recipe, rivals))
    recipe = resolve_settings(recipe)

    if recipe.sampler.uses_scores:
        name = getattr(recipe.sampler, "default_scorer", None)
        recipe = replace(recipe, scorer=filled("scorer", recipe.scorer, name=name))
    return _with_length(_with_mode(recipe))


def _check_suite_collisions(env: Examined, rivals: list[str]) -> Iterator[Problem]:
    """Each of the `rivals` gets a suite of its name, which must not replace one of `env`."""
    labels = env.default_suites([])
    for name in rivals:
        if name in labels:
            message = (
                f'got the name "{name}", expected none of the environment\'s suites '
                f"({', '.join(labels)}), because eval/{name}/return would be against this agent. "
                "Rename the agent."
            )
            yield Problem(f"agents.{name}", message)


def _check_metric_collisions(recipe: Recipe, rivals: list[str]) -> Iterator[Problem]:
    """Agents after the first, level origins and baselines all log `train/NAME/return`."""
    origins, baselines = getattr(recipe.sampler, "origins", ()), list[str](recipe.eval.baselines)
    owners = dict.fromkeys(origins, "the sampler's levels of that origin")
    for name in baselines:
        if name in origins:
            message = f'"{name}" would log train/{name}/return, as do {owners[name]}. Remove it.'
            yield Problem("eval.baselines", message)
    owners |= dict.fromkeys(baselines, "that entry of eval.baselines")
    for name in rivals:
        if name in owners:
            message = (
                f'got the name "{name}", expected none of {", ".join(owners)}, because '
                f"train/{name}/return is logged for {owners[name]}. Rename the agent."
            )
            yield Problem(f"agents.{name}", message)


def _with_mode(recipe: Recipe) -> Recipe:
    rollout = recipe.rollout
    if rollout.mode == "auto":
        usual = "replay" if recipe.scorer else "stream"
        rollout = replace(rollout, mode="once" if checks.wanting_once(recipe) else usual)
    if rollout.mode == "once":
        rollout = replace(rollout, num_steps=recipe.env.max_steps)
    return replace(recipe, rollout=rollout)


def _with_length(recipe: Recipe) -> Recipe:
    if recipe.run.steps is None:
        return recipe
    iterations = -(-recipe.run.steps // recipe.steps_per_iteration)
    if iterations > MAX_ITERATIONS:
        message = f"makes more than {MAX_ITERATIONS:,} iterations. Lower it."
        raise InputError(Problem("run.steps", message))
    # Padding is not counted, so there the run's steps decide, and `iterations` is a lower bound.
    is_padded = recipe.rollout.mode == "once" and getattr(recipe.env, "ends_early", True)
    steps = recipe.run.steps if is_padded else None
    return replace(recipe, run=replace(recipe.run, iterations=iterations, steps=steps))
