"""Checkpoints of other runs."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import ladle
from ladle import kit
from ladle_plugins.tracking.weights_and_biases import import_wandb


@ladle.component
class Start:
    take: Literal["parameters", "state"] = ladle.setting(
        default="parameters",
        doc="parameters: the agents' networks alone. state: everything, with the counts, so that "
        "run.iterations includes the other run's.",
    )


@ladle.component
class Folder(Start):
    """Starts from a run on this machine."""

    path: Path = ladle.setting(doc="A run's folder, for its newest checkpoint, or a checkpoint.")

    def fetch(self, scratch: Path) -> Path:
        return self.path


@ladle.component
class Artifact(Start):
    """Starts from a checkpoint that the wandb sink uploaded."""

    artifact: str = ladle.setting(doc='As in "entity/project/checkpoint-ID:latest".')

    def check(self) -> Iterable[ladle.Problem]:
        return kit.missing_extra("wandb", "wandb")

    def fetch(self, scratch: Path) -> Path:
        return Path(import_wandb().Api().artifact(self.artifact).download(str(scratch)))
