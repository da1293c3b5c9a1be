"""Samplers that take no notice of the agent."""

from typing import ClassVar

import jax
import numpy as np

import ladle
from ladle import kit
from ladle_plugins.curricula.stock import best_first


@ladle.component
class Random:
    """Domain randomisation: every level is new from the environment's generator."""

    spec: ladle.Spec = ladle.wired()

    origins: ClassVar = ()
    uses_scores: ClassVar = False

    def init(self, key: jax.Array) -> tuple[()]:
        return ()

    def propose(
        self, state: tuple[()], key: jax.Array, progress: jax.Array
    ) -> tuple[tuple[()], ladle.Plan]:
        return state, ladle.Plan(levels=self.spec.sample_levels(key))

    def observe(
        self, state: tuple[()], plan: ladle.Plan, score: ladle.Score | None
    ) -> tuple[tuple[()], ladle.Metrics]:
        return state, {}


@ladle.component
class Fixed:
    """Draws uniformly from a list of levels, which checkpoints hold a copy of.

    A generated list is drawn independently of the evaluation suites, even with their seed.
    """

    levels: ladle.LevelSource = ladle.slot("levels", doc="The list.")
    spec: ladle.Spec = ladle.wired()
    listed: ladle.LevelSet = ladle.loaded(pinned=False)

    origins: ClassVar = ()
    uses_scores: ClassVar = False
    uses_generator: ClassVar = False

    def with_data(self) -> "Fixed":
        if (listed := kit.load_training_levels(self.levels)).env:
            message = "do not fit this environment, and serve only to evaluate. Enlarge it."
            raise ladle.InputError(ladle.Problem("levels", message))
        return ladle.replace(self, listed=listed)

    def init(self, key: jax.Array) -> ladle.Tree:
        return self.listed.levels

    def propose(
        self, state: ladle.Tree, key: jax.Array, progress: jax.Array
    ) -> tuple[ladle.Tree, ladle.Plan]:
        chosen = jax.random.randint(key, (self.spec.num_levels,), 0, len(self.listed.names))
        return state, ladle.Plan(levels=kit.take(state, chosen))

    def observe(
        self, state: ladle.Tree, plan: ladle.Plan, score: ladle.Score | None
    ) -> tuple[ladle.Tree, ladle.Metrics]:
        return state, {}

    def stock(self, state: ladle.Tree) -> ladle.LevelSet:
        level_count = len(self.listed.names)
        return best_first(state, np.zeros(level_count), np.ones(level_count, bool))
