"""A person as the teacher."""

import hashlib
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import jax
import numpy as np

import ladle
from ladle import kit
from ladle_plugins.preferences.desk import LABELS, Desk


@ladle.component
class Human:
    """You. At each round the run saves and exits, and `ladle label DIR` shows you the pairs."""

    spec: ladle.Spec = ladle.wired()

    judge: ClassVar = None

    def check(self) -> Iterator[ladle.Problem]:
        if not hasattr(self.spec.env, "render") and not hasattr(self.spec.env, "transcribe"):
            yield ladle.Problem("", "this environment has no pictures. Use a simulated teacher.")

    @property
    def shows_whole_episodes(self) -> bool:
        """Whether it shows texts, which say all that happened in an episode."""
        return not hasattr(self.spec.env, "render")

    def consult(
        self, folder: Path, pictures: ladle.Tree, mask: np.ndarray
    ) -> tuple[list[float], list[bool]]:
        """Labels for pairs [n, 2, L], and which were not skipped. Waits until all have answers."""
        desk = Desk(folder)
        desk.folder.mkdir(exist_ok=True)
        pairs = [kit.take(pictures, index) for index in range(len(mask))]
        names = [self._post(desk, index, pair, mask[index]) for index, pair in enumerate(pairs)]
        desk.post(names, self._suffix)
        answers = desk.answers()
        if unanswered := sum(name not in answers for name in names):
            command = f"ladle label {shlex.quote(str(folder))}"
            raise ladle.Waiting(f"Waiting for {unanswered} labels. Run: {command}")
        labels = [LABELS[x] if isinstance(x := answers[name], str) else x for name in names]
        return [label or 0.0 for label in labels], [label is not None for label in labels]

    def _post(self, desk: Desk, index: int, pair: ladle.Tree, mask: np.ndarray) -> str:
        """Draw a pair. Its id has a hash of its states, so no answer can meet another pair."""
        digest = hashlib.sha256(mask.tobytes())
        for leaf in jax.tree.leaves(pair):
            is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
            digest.update(np.asarray(jax.random.key_data(leaf) if is_key else leaf).tobytes())
        name = f"{index:04d}-{digest.hexdigest()[:8]}"
        for side, word in enumerate(("left", "right")):
            if not (file := desk.folder / f"{name}-{word}{self._suffix}").exists():
                states = [kit.take(pair, (side, time)) for time in np.flatnonzero(mask[side])]
                kit.write_atomically(file, self._shown(states))
        return name

    @property
    def _suffix(self) -> str:
        return ".txt" if self.shows_whole_episodes else ".gif"

    def _shown(self, states: list[ladle.Tree]) -> bytes:
        if not self.shows_whole_episodes:
            return kit.encode_frames(list(map(self.spec.env.render, states)), ".gif")
        texts = self.spec.env.transcribe(states[-1])
        sections = (f"{heading.upper()}\n{text}\n" for heading, text in texts.items())
        return "\n".join(sections).encode(errors="replace")
