"""ACCEL's edits to a Kinetix level."""

from collections.abc import Iterator

import jax

import ladle
from ladle_plugins.kinetix.env import Kinetix
from ladle_plugins.kinetix.world import world
from ladle_plugins.wrappers.precision import disable_x64


def needs_kinetix(spec: ladle.Spec) -> Iterator[ladle.Problem]:
    if not isinstance(spec.task, Kinetix):
        yield ladle.Problem("", 'works only on Kinetix. Remove it, or set env = "kinetix".')


@ladle.component
class KinetixEdits:
    """Kinetix's own: add, move, turn or resize a shape, swap roles, add or remove a thruster."""

    num_edits: int = ladle.setting(
        default=5, doc="Edits for each child.", minimum=1, maximum=10_000
    )
    spec: ladle.Spec = ladle.wired()

    def check(self) -> Iterator[ladle.Problem]:
        return needs_kinetix(self.spec)

    @disable_x64()
    def __call__(self, key: jax.Array, level: ladle.Tree) -> ladle.Tree:
        return world(self.spec.env.size).mutate(key, level, self.num_edits)
