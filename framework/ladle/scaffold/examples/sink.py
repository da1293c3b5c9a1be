from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ladle


@ladle.component
class Example:
    """Keeps one metric in a text file, beside its environment steps."""

    metric: str = ladle.setting(default="train/return", doc="Its name.")

    media = False

    def open(self, folder: Path, recipe: Mapping[str, Any], group: str | None) -> "Lines":
        return Lines(folder / "curve.txt", self.metric)


class Lines:
    def __init__(self, path: Path, metric: str) -> None:
        self.path, self.metric = path, metric

    def log(self, row: Mapping[str, float]) -> None:
        if self.metric in row:
            with self.path.open("a") as file:
                print(row["env_steps"], row[self.metric], file=file)
