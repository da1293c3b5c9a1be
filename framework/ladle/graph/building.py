"""Wires a recipe's components together, and refuses what cannot work."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import Any

import attrs
import jax
import numpy as np

from ladle.core.abilities import Reviewer, offers
from ladle.core.devices import Devices
from ladle.core.spec import Spec
from ladle.core.trees import replace
from ladle.errors import InputError, Problem, dotted
from ladle.graph import checks, placement
from ladle.graph.pipeline import Pipeline
from ladle.graph.settling import settle
from ladle.graph.state import AgentParts, Parts, State
from ladle.graph.step import step
from ladle.graph.survey import abstract_key, scorer_paths, survey
from ladle.graph.wiring import assign_lengths, digests, wire, with_data
from ladle.recipe.editing import coerce_settings
from ladle.recipe.sections import MAX_ITERATIONS, AgentSlots, Recipe, Run
from ladle.registry import Registry
from ladle.settings import nested

PERMITTED_PLUGINS = ContextVar[tuple[Path, ...] | None]("permitted_plugins", default=None)
"""While a recipe is built, its plugin files: the only ones for a run that a component opens."""


@attrs.frozen(slots=False)
class Blueprint:
    """A checked run before any state exists.

    `recipe` has nothing left to decide, and `suites` are its wired level sources. `state` has
    shapes for leaves.
    """

    recipe: Recipe
    pipeline: Pipeline
    suites: Mapping[str, Any]
    state: State
    warnings: tuple[Problem, ...]

    @property
    def devices(self) -> Devices:
        return self.pipeline.parts.spec.devices

    @cached_property
    def reviewers(self) -> dict[str, Reviewer]:
        return {path: part for path, _, part in nested(self.recipe) if offers(part, Reviewer)}

    @property
    def policy_digests(self) -> dict[str, str]:
        """Those of the `digests` that the agents need in order to act."""
        found = (digests(agent.policy, agent.key("policy")) for agent in self.pipeline.parts.agents)
        return {path: text for own in found for path, text in own.items()}

    @cached_property
    def digests(self) -> dict[str, str]:
        """Hashes of what was read from files and stays out of checkpoints, by recipe path."""
        roots = self.roots.items()
        return {path: text for key, root in roots for path, text in digests(root, key).items()}

    @cached_property
    def copied_digests(self) -> dict[str, str]:
        """Hashes of the data that the sampler and the reward model copy into their states."""
        roots = {key: self.roots[key] for key in ("sampler", "reward") if key in self.roots}
        found = {key: digests(root, key, ("pinned", False)) for key, root in roots.items()}
        return {key: "".join(own.values()) for key, own in found.items() if own}

    @cached_property
    def encryption_key(self) -> bytes:
        """A secret that is derived from the environment's private data, or empty if it has none."""
        found = digests(self.roots["env"], "env", ("private", True), salt=b"checkpoint key")
        return bytes.fromhex("".join(found.values()))

    @cached_property
    def roots(self) -> dict[str, Any]:
        """The outermost components of the pipeline, by recipe path."""
        parts = self.pipeline.parts
        roots = {"env": parts.spec.env, "sampler": parts.sampler, "reward": parts.reward}
        for agent in parts.agents:
            roots |= {agent.key(f.name): getattr(agent, f.name) for f in attrs.fields(AgentSlots)}
        return {key: root for key, root in (roots | parts.scorers).items() if root}


def build(recipe: Recipe) -> Pipeline:
    """Check a recipe and wire it into a `Pipeline`. Nothing is compiled."""
    blueprint = draft(recipe)
    checks.warn(blueprint.warnings)
    return blueprint.pipeline


def draft(recipe: Recipe, offered: Sequence[Any] | None = None) -> Blueprint:
    """Check and wire a recipe for some of the `offered` devices, by default all there are."""
    with located(recipe), _restrict_plugins(recipe):
        if recipe.sweep:
            message = "makes several runs. Take the `recipe` of one in `recipe.sweep`."
            raise InputError(Problem("sweep", message))
        given = coerce_settings(recipe)
        registry = Registry(given.plugins)
        recipe = settle(given, registry)
        if given.run.steps and given.run.iterations not in (
            Run().iterations,
            recipe.run.iterations,
        ):
            raise InputError(Problem("run", "sets both iterations and steps. Set steps to None."))
        specs, policies = survey(recipe, offered or placement.available(recipe))
        spec = next(iter(specs.values()))
        bare = replace(recipe, agents={}, policy=None, learner=None, opponents=None, env=spec.env)
        shared = wire(bare, spec)
        levels = getattr(shared.sampler, "trained_levels", None)
        lanes = levels * spec.rollout.lanes_per_level if levels else spec.rollout.num_envs
        cast = {
            name: (path, _wire_agent(replace(slots, policy=policies[name]), specs[name], lanes))
            for name, (path, slots) in recipe.cast.items()
        }
        problems = [*checks.sizes(recipe, spec), *checks.components(shared, spec.provides)]
        for name, (path, slots) in cast.items():
            problems += checks.components(slots, specs[name].provides, path)
        checks.refuse(problems)
        placement.expect_room_to_play(spec)
        problems += checks.overruled(given, recipe)
        for path, root in [("", shared), *cast.values()]:
            problems += checks.lengths(root, recipe.run.iterations, path)

        checks.refuse(problems)
        phases = _list_phases(recipe.run)
        lengths = [
            (until, -(-steps // recipe.steps_per_iteration) if steps else iterations)
            for until, iterations, steps in phases
        ]
        shared = assign_lengths(shared, lengths)
        cast = {name: (path, assign_lengths(own, lengths)) for name, (path, own) in cast.items()}
        scorers = {path: part for path, _, part in nested(shared) if path in scorer_paths(recipe)}
        parts = Parts(
            agents=tuple(_agent(specs[name], *cast[name], lanes) for name in cast),
            sampler=with_data(shared.sampler, "sampler"),
            reward=with_data(shared.reward, "reward"),
            scorers={path: with_data(scorer, path) for path, scorer in scorers.items()},
            labels=_labels(scorers, registry),
            lengths=np.array([phase[:2] for phase in phases], np.int32),
            step_budgets=np.array([phase[2] for phase in phases], np.float32),
        )
        pipeline = Pipeline(parts=parts)
        state = jax.eval_shape(Pipeline.init, pipeline, abstract_key())
        placement.expect_room_for(state, recipe, spec.devices)
        checks.refuse(checks.hosts(recipe, parts.interludes))
        jax.jit(step).eval_shape(state, parts)
    warnings = tuple(map(recipe.locate, problems))
    if recipe.run.devices == "auto":
        recipe = replace(recipe, run=replace(recipe.run, devices=spec.devices.per_host))
    return Blueprint(recipe, pipeline, shared.eval.suites, state, warnings)


@contextmanager
def located(recipe: Recipe) -> Iterator[None]:
    """Add files and lines to the problems that are raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(*map(recipe.locate, error.problems)) from error.__cause__


@contextmanager
def _restrict_plugins(recipe: Recipe) -> Iterator[None]:
    outer = PERMITTED_PLUGINS.get()
    token = PERMITTED_PLUGINS.set(recipe.plugins if outer is None else outer)
    try:
        yield
    finally:
        PERMITTED_PLUGINS.reset(token)


def _list_phases(run: Run) -> list[tuple[int, int, int]]:
    """For each length that the run has had: its last iteration, and its iterations or steps."""
    phases = [(until, iterations, 0) for until, iterations in run.earlier_lengths]
    phases += [(until, 1, steps) for until, steps, _ in run.earlier_steps]
    phases.sort(key=lambda phase: phase[0])
    return [*phases, (MAX_ITERATIONS, run.iterations, run.steps or 0)]


def _wire_agent(slots: AgentSlots, spec: Spec, trained_lanes: int) -> AgentSlots:
    """To a learner, the lanes that it learns from are all there are."""
    narrowed = replace(spec, rollout=replace(spec.rollout, num_envs=trained_lanes))
    return replace(wire(slots, spec), learner=wire(slots.learner, narrowed))


def _agent(spec: Spec, path: str, slots: AgentSlots, trained_lanes: int) -> AgentParts:
    return AgentParts(
        spec=spec,
        path=path,
        seat=spec.agents.index(spec.agent) % spec.num_seats,
        trained_lanes=trained_lanes,
        policy=slots.policy,
        learner=with_data(slots.learner, dotted(path, "learner")),
        opponents=with_data(slots.opponents, dotted(path, "opponents")),
    )


def _labels(scorers: Mapping[str, Any], registry: Registry) -> tuple[tuple[str, str], ...]:
    """Each scorer's name in the metrics, numbered if it has been used already."""
    names = [registry.name_of("scorer", type(s)) or type(s).__name__ for s in scorers.values()]
    uses = [names[: index + 1].count(name) for index, name in enumerate(names)]
    labels = [name if n == 1 else f"{name}_{n}" for name, n in zip(names, uses, strict=True)]
    return tuple(zip(scorers, labels, strict=True))
