"""Sets of levels that any environment can supply."""

from collections.abc import Iterable
from pathlib import Path

import jax

import ladle
from ladle import kit

MAX_LEVELS = 100_000

# Keeps a suite's keys apart from those of a run that has the same seed.
HELD_OUT = 0x4E1D


def count_setting() -> int:
    return ladle.setting(default=100, doc="How many levels.", minimum=1, maximum=MAX_LEVELS)


def seed_setting() -> int:
    return ladle.setting(default=0, doc="Decides the levels; run.seed does not.", minimum=0)


def held_out_key(seed: int) -> jax.Array:
    return jax.random.fold_in(jax.random.key(seed), HELD_OUT)


def numbered(levels: ladle.Tree, count: int) -> ladle.LevelSet:
    return ladle.LevelSet(names=tuple(map(str, range(count))), levels=jax.device_get(levels))


@ladle.component
class Sampled:
    """Levels from the environment's own generator, or its one task if it has no levels."""

    count: int = count_setting()
    seed: int = seed_setting()
    spec: ladle.Spec = ladle.wired()

    def load(self) -> ladle.LevelSet:
        return numbered(self._draw(), self.count if self.spec.level.leaves else 1)

    @jax.jit
    def _draw(self) -> ladle.Tree:
        return self.spec.sample_levels(held_out_key(self.seed), self.count)


@ladle.component
class Files:
    """Levels from files: the environment's own format, or what `ladle export-levels` writes."""

    path: Path = ladle.setting(doc="A level file, or a folder of them.")
    spec: ladle.Spec = ladle.wired()

    def check(self) -> Iterable[ladle.Problem]:
        self.load()
        return ()

    def load(self) -> ladle.LevelSet:
        return kit.read_levels(self.spec.env, self.path)

    def list_input_files(self, directory: Path) -> Iterable[Path]:
        return kit.list_level_files(self.spec.env, directory)
