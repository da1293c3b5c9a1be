"""What a run takes from the checkpoint that its recipe's `start` names."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import jax
import numpy as np

from ladle.core.records import Variables
from ladle.core.trees import named_leaves, replace
from ladle.errors import InputError, Problem, blame, dotted
from ladle.graph.building import Blueprint, located
from ladle.graph.state import Parts, State, init, seeds_of
from ladle.host.engine import Origin
from ladle.recipe.sections import Run
from ladle.settings import rebuilt, schema
from ladle.store import checkpoints
from ladle.store.checkpoints import Checkpoint, convert_to_arrays
from ladle.store.logbook import Logbook
from ladle.store.stored_settings import diff_settings

# The components whose `init` may copy a setting into the state. A policy's state is what is taken.
STATE_OWNERS = re.compile(
    r"(agents\.[^.]+\.)?(learner|opponents)\.|sampler|reward|(logged_)?scorer"
)


def load_start(blueprint: Blueprint) -> tuple[Origin, Logbook]:
    """What the recipe's `start` gives. A whole state keeps its counts, and takes the new seed."""
    recipe = blueprint.recipe
    if not recipe.start:
        return None, Logbook()
    with located(recipe), tempfile.TemporaryDirectory() as scratch:
        with blame("start"):
            path = recipe.start.fetch(Path(scratch))
        checkpoint = checkpoints.find(path).adapt_to(blueprint)
        checkpoint.expect_data(blueprint.policy_digests)
        fix = "Give the policy that run's settings."
        variables, _ = checkpoint.restore_agents(blueprint.state, fix)
        if recipe.start.take == "parameters":
            return variables, Logbook(start_checksum=checkpoint.checksum)
        parent = Logbook(**checkpoint.notes["logbook"])
        if count_remaining_iterations(recipe.run, parent, 1) <= 0:
            raise InputError(describe_short_length(recipe.run, parent, "the start"))
        state = _restore_state(blueprint, checkpoint, variables)
    book = Logbook(
        iteration=parent.iteration,
        updates=parent.updates,
        env_steps=parent.env_steps,
        trained_steps=parent.trained_steps,
        last_row=(parent.env_steps, 0.0),
        start_checksum=checkpoint.checksum,
    )
    seeds = seeds_of(jax.random.key(np.uint32(recipe.run.seed)))
    return replace(state, seeds=jax.device_get(seeds)), book


def count_remaining_iterations(run: Run, book: Logbook, steps_per_iteration: int) -> int:
    """The iterations until the run's end. With `run.steps` it is a lower bound, until it is 0."""
    if run.steps is None:
        return run.iterations - book.iteration
    return max(-((book.env_steps - run.steps) // steps_per_iteration), 0)


def describe_short_length(run: Run, book: Logbook, owner: str) -> Problem:
    if run.steps is None:
        message = f"{run.iterations} is not beyond iteration {book.iteration}"
    else:
        message = f"{run.steps} is not beyond step {book.env_steps}"
    key = "run.steps" if run.steps else "run.iterations"
    return Problem(key, f"{message}, where {owner} is. Raise it.")


def _restore_state(
    blueprint: Blueprint, checkpoint: Checkpoint, variables: list[Variables]
) -> State:
    """The checkpoint's state, with the initial value for each leaf that a new setting decides."""
    parts, fix = blueprint.pipeline.parts, 'Keep its sizes, or set take = "parameters".'
    initialize = blueprint.devices.jit(init, brief=True)

    def compute_initial_arrays(parts: Parts, seed: int = 0) -> dict[str, np.ndarray]:
        return convert_to_arrays(initialize(parts, jax.random.key(seed), variables))

    # A sampler or reward model that copies its data into its state restarts with other data.
    known = checkpoint.notes.get("copied_digests", {})
    owners = {key for key, digest in blueprint.copied_digests.items() if known.get(key) != digest}
    names = {name for name in named_leaves(blueprint.state) if name.partition("/")[0] in owners}
    changes = diff_settings(blueprint.recipe, {}, checkpoint.notes["recipe"])
    old_values = {
        key: old
        for key, (old, new) in changes.items()
        if STATE_OWNERS.match(key) and type(old) is type(new) and isinstance(old, int | float)
    }
    if not names and not old_values:
        return checkpoint.restore(blueprint.state, fix)

    initial = compute_initial_arrays(parts)
    if old_values:
        old_parts = _replace_settings(parts, old_values)
        differing = _find_differences(initial, compute_initial_arrays(old_parts)) - names
        resized = {name for name in differing if _has_other_shape(checkpoint, name, initial[name])}
        differing -= resized
        if random := differing & _find_differences(initial, compute_initial_arrays(parts, 1)):
            message = (
                f"has learned {min(random)} from other settings than these: "
                f'{", ".join(old_values)}. Restore them, or set take = "parameters".'
            )
            raise InputError(Problem("start", message))
        names |= differing
    arrays = {**checkpoint.arrays, **{name: initial[name] for name in names}}
    return attrs.evolve(checkpoint, arrays=arrays).restore(blueprint.state, fix)


def _has_other_shape(checkpoint: Checkpoint, name: str, array: np.ndarray) -> bool:
    return name not in checkpoint.arrays or checkpoint.arrays[name].shape != array.shape


def _find_differences(
    first: Mapping[str, np.ndarray], second: Mapping[str, np.ndarray]
) -> set[str]:
    return {
        name for name in first.keys() & second if first[name].tobytes() != second[name].tobytes()
    }


def _replace_settings(parts: Parts, values: Mapping[str, Any]) -> Parts:
    """`parts` with the settings at the recipe paths of `values` replaced."""

    def replace_own(part: Any, path: str) -> Any:
        keys = {field.name: dotted(path, field.name) for field in schema(type(part))}
        return replace(part, **{name: values[key] for name, key in keys.items() if key in values})

    agents = tuple(
        replace(
            agent,
            learner=rebuilt(agent.learner, replace_own, agent.key("learner")),
            opponents=rebuilt(agent.opponents, replace_own, agent.key("opponents")),
        )
        for agent in parts.agents
    )
    return replace(
        parts,
        agents=agents,
        sampler=rebuilt(parts.sampler, replace_own, "sampler"),
        reward=rebuilt(parts.reward, replace_own, "reward"),
        scorers={path: rebuilt(part, replace_own, path) for path, part in parts.scorers.items()},
    )
