"""Rules that a recipe must meet. They speak of capabilities, never of components' names."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ladle.core.abilities import (
    Graded,
    Summarized,
    Supplementing,
    Transcribed,
    missing_members,
    offers,
)
from ladle.core.protocols import PROTOCOLS
from ladle.core.spaces import Box
from ladle.core.spec import Spec, num_seats
from ladle.errors import InputError, Problem, blame, dotted, lacking, within
from ladle.graph.state import hides_truth
from ladle.recipe.sections import Recipe
from ladle.settings import nested

log = logging.getLogger("ladle")


def refuse(problems: Iterable[Problem]) -> None:
    """Raise whatever is more than a warning."""
    if faults := [problem for problem in problems if not problem.warning]:
        raise InputError(*faults)


@contextmanager
def explained_by(problems: Iterator[Problem]) -> Iterator[None]:
    """If tracing fails, give these problems instead, since they are its likely cause."""
    try:
        yield
    except InputError:
        refuse(problems)
        raise


def warn(problems: Iterable[Problem]) -> None:
    for problem in problems:
        log.warning("%s", problem)


def protocols(recipe: Recipe) -> Iterator[Problem]:
    """Each component has what its slot's protocol asks for."""
    for path, kind, part in nested(recipe, sealed=True):
        protocol = PROTOCOLS.get(kind, object)
        if missing := missing_members(part, protocol):
            message = f"{type(part).__name__} is no {protocol.__name__}. Give it"
            example = f"`ladle new-plugin NAME --kind {kind}` writes one that works."
            yield Problem(
                path, f"{message} {', '.join(missing)}. {example * (kind != 'start')}".strip()
            )


def wanting_once(recipe: Recipe) -> list[str]:
    """The paths of the components that work on whole episodes only."""
    abilities: dict[str, Any] = {
        "env": (Graded, Summarized, Transcribed),
        "policy": (Supplementing,),
    }

    def wants(kind: str, part: Any) -> bool:
        able = any(offers(part, ability) for ability in abilities.get(kind, ()))
        return able or num_seats(part) > 1 or getattr(part, "whole_episodes", False)

    return [path for path, kind, part in nested(recipe) if wants(kind, part)]


def lengths(root: Any, iterations: int, key: str = "") -> Iterator[Problem]:
    for path, _, part in nested(root, key):
        if hasattr(part, "check_length"):
            yield from within(path, part.check_length(iterations))


def overruled(given: Recipe, settled: Recipe) -> Iterator[Problem]:
    steps = settled.rollout.num_steps
    if "rollout.num_steps" in given.origins and given.rollout.num_steps != steps:
        message = f"is ignored, as each lane plays one episode of up to {steps} steps."
        yield Problem("rollout.num_steps", message, warning=True)


def _own(part: Any, path: str) -> list[Problem]:
    """What a component's own `check` finds, under its path."""
    try:
        with blame(""):
            problems = list(part.check()) if hasattr(part, "check") else []
    except InputError as error:
        problems = list(error.problems)
    return within(path, problems)


def components(root: Any, provided: frozenset[str], key: str = "") -> Iterator[Problem]:
    """The needs and checks of `root`, which is wired, and of every component in it."""
    below = [(path, part) for path, _, part in nested(root, key)]
    for path, part in [(key, root), *below]:
        for need in sorted(set(getattr(part, "needs", ())) - provided):
            yield Problem(path, lacking(need, provided))
        yield from _own(part, path)


def sizes(recipe: Recipe, spec: Spec) -> Iterator[Problem]:
    """The core's own rules."""
    rollout, devices, max_steps = recipe.rollout, recipe.run.devices, spec.env.max_steps
    if rollout.num_envs % rollout.lanes_per_level:
        message = f"{rollout.lanes_per_level} must divide rollout.num_envs, {rollout.num_envs}."
        yield Problem("rollout.lanes_per_level", message)
    if devices != "auto" and devices != spec.devices.per_host:
        message = (
            f"using {spec.devices.per_host}, not {devices}: the devices must exist and divide "
            "rollout.num_envs, and debugging uses one. Results may differ by rounding."
        )
        yield Problem("run.devices", message, warning=True)
    if rollout.epsilon and isinstance(spec.env.action_space, Box):
        yield Problem("rollout.epsilon", "needs discrete actions. Set it to 0.")
    if "noop" in recipe.eval.baselines and not hasattr(spec.env, "idle_action"):
        yield Problem("eval.baselines", 'this environment has no idle action. Remove "noop".')
    yield from _episodes(recipe)
    if recipe.scorer and hides_truth(recipe.reward):
        scorers = [recipe.scorer, *(part for *_, part in nested(recipe.scorer))]
        if read := spec.truth & {need for part in scorers for need in getattr(part, "needs", ())}:
            message = (
                f"reads the true {min(read)}, which would leak the task past the reward model. Use "
                "another scorer, or set that model's hides_truth to false."
            )
            yield Problem("scorer", message)
    if recipe.scorer and not recipe.sampler.uses_scores and rollout.mode == "replay":
        message = (
            "the sampler ignores scores, but scoring keeps each lane on one level for a whole "
            'iteration. Set it to "none" for a new level in each episode.'
        )
        yield Problem("scorer", message, warning=True)
    if recipe.scorer or recipe.logged_scorers:
        if rollout.mode == "stream":
            message = 'scorers need each lane to stay on one level. Set it to "replay".'
            yield Problem("rollout.mode", message)
        elif rollout.steps_per_lane < max_steps:
            message = (
                f"{rollout.num_steps} steps × {rollout.num_updates} updates is less than an "
                f"episode's {max_steps}, so hard levels would get no score. Raise it to "
                f"{-(-max_steps // rollout.num_updates)}, or raise rollout.num_updates."
            )
            yield Problem("rollout.num_steps", message)
    for table, labels in {"eval.suites": recipe.eval.suites, "agents": recipe.agents}.items():
        for label in labels:
            if not re.fullmatch(r"[\w -]+", label):
                message = "this label becomes part of metric names. Use letters, digits, _ and -."
                yield Problem(f"{table}.{label}", message)


def hosts(recipe: Recipe, interludes: Sequence[int]) -> Iterator[Problem]:
    yield from within("hosts", recipe.hosts.check())
    if recipe.hosts.count > 1 and interludes:
        yield Problem("hosts.count", "must be 1 for a reward model that waits for a person.")
    if recipe.hosts.count > 1 and (recipe.run.debug_nans or not recipe.run.jit):
        yield Problem("hosts.count", "must be 1 to debug.")


def _episodes(recipe: Recipe) -> Iterator[Problem]:
    """The rules of `once` mode and of games."""
    rollout, seats = recipe.rollout, num_seats(recipe.env)
    if rollout.mode != "once" and (paths := wanting_once(recipe)):
        message = f'{paths[0]} needs one whole episode in each lane. Set it to "once".'
        yield Problem("rollout.mode", message)
    if rollout.mode == "once" and rollout.num_updates > 1:
        yield Problem("rollout.num_updates", "must be 1, as each lane plays one episode.")
    if seats > 2:
        yield Problem("env", f"has {seats} seats, but a game may have only 2.")
    for path, slots in recipe.cast.values():
        if slots.opponents and seats == 1:
            message = "the environment has one seat, so nobody can oppose. Remove this."
            yield Problem(dotted(path, "opponents"), message)
