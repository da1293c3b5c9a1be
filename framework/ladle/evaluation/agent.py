"""Using a run after training."""

import os
from collections.abc import Sequence
from functools import partial

import jax

from ladle.core.protocols import Env, Policy
from ladle.core.records import Variables
from ladle.core.trees import Tree, record, replace, take
from ladle.errors import InputError, Problem, suggest
from ladle.graph import checks
from ladle.graph.building import PERMITTED_PLUGINS, Blueprint, draft, located
from ladle.graph.pipeline import Pipeline
from ladle.graph.player import uniform_noise
from ladle.graph.state import State
from ladle.recipe.documents import read_document
from ladle.recipe.loading import Overrides, load_recipe
from ladle.recipe.sections import Eval, Recipe
from ladle.store import checkpoints
from ladle.store.folder import RunFolder
from ladle.store.inputs import (
    capture_inputs,
    find_changed_code,
    find_changed_sources,
    identify_code,
)
from ladle.store.logbook import Logbook
from ladle.store.stored_settings import diff_settings, find_fixed_changes, get_section


@record
class Agent:
    """A trained policy for one instance of its environment. Use `jax.vmap` for many."""

    env: Env
    policy: Policy
    variables: Variables

    def begin(self, obs: Tree) -> Tree:
        """The memory for an episode that opens with `obs`."""
        return take(self.policy.begin(self.variables, _batched(obs)), 0)

    @partial(jax.jit, static_argnames="greedy")
    def act(
        self, memory: Tree, key: jax.Array, obs: Tree, greedy: bool = False
    ) -> tuple[Tree, jax.Array]:
        """The next memory, and an action."""
        memory, decision = self.policy.step(self.variables, *_batched((memory, obs)))
        choices, noise = decision.distribution, uniform_noise(key, 1, *self.env.action_space.shape)
        action = choices.mode() if greedy else choices.sample(noise)
        return take((memory, action), 0)


def load_agent(out: str | os.PathLike[str], name: str | None = None) -> Agent:
    """An agent in a run's newest whole checkpoint: the one of that name, or else the first."""
    folder = RunFolder(out)
    blueprint, variables, _ = open_agents(folder, replace(stored_recipe(folder), eval=Eval()))
    parts = blueprint.pipeline.parts
    everyone = parts.everyone(variables)
    if (found := everyone.get(name or parts.spec.agent)) is None:
        raise folder.refusal(f'has no agent called "{name}". {suggest(name or "", everyone)}')
    return Agent(env=parts.spec.env, policy=found.policy, variables=jax.device_put(found.variables))


def load_run(out: str | os.PathLike[str]) -> tuple[Pipeline, State]:
    """A run's pipeline, and the state in its newest whole checkpoint."""
    blueprint, state = open_run(RunFolder(out))
    return blueprint.pipeline, state


def stored_recipe(folder: RunFolder, overrides: Overrides = ()) -> Recipe:
    """A run's recipe. If a component opens the run, the plugin files are its own recipe's."""
    folder.expect_run()
    if (plugins := PERMITTED_PLUGINS.get()) is None:
        return load_recipe(folder.recipe, overrides)
    try:
        return load_recipe(folder.recipe, [*dict(overrides).items(), ("plugins", plugins)])
    except InputError as error:
        if not read_document(folder.recipe, "").plain().get("plugins"):
            raise
        message = (
            f"{folder.path} needs plugin files, whose code is not run unless this recipe names "
            "them. If you trust them, add them to `plugins`."
        )
        raise InputError(Problem("", message), *error.problems) from error


def open_run(folder: RunFolder) -> tuple[Blueprint, State]:
    blueprint, checkpoint = _open(folder, stored_recipe(folder))
    return blueprint, checkpoint.restore(blueprint.state)


def open_agents(folder: RunFolder, recipe: Recipe) -> tuple[Blueprint, list[Variables], int]:
    """Every agent's variables, and their iteration. Nothing that only training used is needed."""
    bare = replace(recipe, sampler=None, scorer=None, logged_scorers=(), reward=None)
    blueprint, checkpoint = _open(folder, bare, ("sampler", "scorer", "logged_scorers", "reward"))
    return blueprint, *checkpoint.restore_agents(blueprint.state)


def _open(
    folder: RunFolder, recipe: Recipe, omitted_sections: Sequence[str] = ()
) -> tuple[Blueprint, checkpoints.Checkpoint]:
    """The wiring, on whatever devices this machine has, and the newest checkpoint.

    The recipe must have the checkpoint's settings and data, except in `omitted_sections`.
    """
    checkpoint = checkpoints.find(folder.path)
    run = replace(recipe.run, platform="auto")
    blueprint = draft(replace(recipe, run=run, sinks={}, start=None))
    with located(recipe):
        inputs = capture_inputs(blueprint)
        changes = diff_settings(blueprint.recipe, inputs, checkpoint.notes["recipe"])
        ignored = ("start", *omitted_sections)
        checks.refuse(
            find_fixed_changes({k: x for k, x in changes.items() if get_section(k) not in ignored})
        )
    checkpoint.expect_data(blueprint.policy_digests)
    trained_code = Logbook(**checkpoint.notes["logbook"]).latest_code
    checks.warn(find_changed_sources(blueprint.recipe))
    if PERMITTED_PLUGINS.get() is None:
        checks.warn(find_changed_code(identify_code(blueprint.recipe), trained_code))
    return blueprint, checkpoint.adapt_to(blueprint)


def _batched(tree: Tree) -> Tree:
    return jax.tree.map(lambda leaf: jax.numpy.expand_dims(jax.numpy.asarray(leaf), 0), tree)
