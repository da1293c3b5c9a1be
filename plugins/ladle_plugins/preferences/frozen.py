"""A reward that another run has learned."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import ClassVar

import jax
import numpy as np

import ladle
from ladle_plugins.preferences.ensemble import Ensemble, Fitted
from ladle_plugins.preferences.model import Preference, allow_early_endings, hides_truth, leak


@ladle.component
class Frozen:
    """Pays by the networks in a preference run's newest checkpoint, and never changes them.

    If the other run has plugin files, this recipe must name them too.
    """

    run: Path = ladle.setting(doc="The folder of a run whose reward was `preference`.")
    allow_early_endings: bool = allow_early_endings()
    hides_truth: bool = hides_truth()
    spec: ladle.Spec = ladle.wired()
    network: Ensemble = ladle.loaded(pinned=False)
    fitted: Fitted = ladle.loaded(pinned=False)

    pointwise: ClassVar = True

    def check(self) -> Iterator[ladle.Problem]:
        return leak(self.spec, self.allow_early_endings)

    def list_input_files(self, directory: Path) -> list[Path]:
        checkpoints = sorted(directory.glob(f"checkpoints/{'[0-9]' * 10}.safetensors"))
        inputs = [path for path in directory.glob("inputs/*/**/*") if path.is_file()]
        inputs = [path for path in inputs if "__pycache__" not in path.parts]
        return [directory / "recipe.toml", *checkpoints[-1:], *inputs]

    def with_data(self) -> "Frozen":
        pipeline, state = ladle.load_run(self.run)
        model, theirs = pipeline.parts.reward, pipeline.parts.spec
        held = state.reward
        # A model that adds to another's reward, as a KL penalty does, keeps that as its `task`.
        while inner := getattr(model, "task", None):
            model, held = inner, held.task
        if not isinstance(model, Preference) or not held.labelled.data.valid.any():
            message = f"{self.run} has not learned a reward from labels. Name a run that has."
        elif (theirs.obs, theirs.env.action_space) != (self.spec.obs, self.spec.env.action_space):
            message = f"{self.run} had other observations or actions. Use its environment."
        else:
            return ladle.replace(self, network=model.network, fitted=held.labelled.fitted)
        raise ladle.InputError(ladle.Problem("run", message))

    def migrate_arrays(
        self, arrays: Mapping[str, np.ndarray], format_version: int
    ) -> Mapping[str, np.ndarray]:
        return self.network.migrate_arrays(arrays, format_version)

    def init(self, key: jax.Array) -> Fitted:
        return self.fitted

    def stage(self, state: Fitted) -> ladle.Stage:
        return ladle.Stage()

    def reward(self, state: Fitted, steps: ladle.Transition) -> jax.Array:
        return self.network.reward(state, steps)

    def update(
        self, state: Fitted, key: jax.Array, steps: ladle.Trajectory, iteration: jax.Array
    ) -> tuple[Fitted, ladle.Metrics]:
        return state, {"learned": ladle.Mean(steps.reward, steps.valid)}
