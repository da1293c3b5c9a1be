"""The TensorBoard sink."""

import io
import json
import textwrap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs
from PIL import Image

import ladle
from ladle import kit


@ladle.component
class TensorBoard:
    """Writes event files into the run's `tensorboard` folder, against environment steps."""

    media: bool = ladle.setting(
        default=True, doc="Levels, videos, prompts and completions at each evaluation."
    )

    def check(self) -> Iterable[ladle.Problem]:
        return kit.missing_extra("tensorboardX", "tensorboard")

    def open(self, folder: Path, recipe: Mapping[str, Any], group: str | None) -> "Events":
        return Events(folder / "tensorboard", recipe)


@attrs.define
class Events:
    folder: Path
    recipe: Mapping[str, Any]
    writer: Any = None

    def log(self, row: Mapping[str, float]) -> None:
        steps = int(row["env_steps"])
        if self.writer is None:
            from tensorboardX import SummaryWriter

            # Purging hides whatever a killed run logged from this row on.
            self.writer = SummaryWriter(str(self.folder), purge_step=steps, flush_secs=10)
            self._text("recipe", self.recipe, steps)
        for name, value in row.items():
            self.writer.add_scalar(name, value, steps)

    def show(self, env_steps: int, media: ladle.Media) -> None:
        from tensorboardX.proto.summary_pb2 import Summary

        pictures = {f"episodes/{suite}": gif for suite, gif in media.films.items()}
        for title, levels in media.shelves.items():
            pictures |= {f"{title}/{index}": png for index, (_, png) in enumerate(levels)}
        for tag, data in pictures.items():
            width, height = Image.open(io.BytesIO(data)).size
            image = Summary.Image(width=width, height=height, encoded_image_string=data)
            summary = Summary(value=[Summary.Value(tag=tag, image=image)])
            self.writer.file_writer.add_summary(summary, env_steps)
        for suite, texts in media.samples.items():
            self._text(f"samples/{suite}", texts, env_steps)

    def close(self, summary: Mapping[str, Any]) -> None:
        if self.writer:
            self.writer.close()

    def _text(self, tag: str, content: Any, steps: int) -> None:
        """TensorBoard reads text as Markdown, in which an indented block stays as it is."""
        text = json.dumps(content, indent=2, ensure_ascii=False)
        self.writer.add_text(tag, textwrap.indent(text, "    "), steps)
