"""gymnax's environments, with their physical parameters as levels."""

from collections.abc import Iterator

import ladle


@ladle.hookimpl
def ladle_components() -> Iterator[ladle.Entry]:
    yield ladle.Entry("env", "gymnax", f"{__name__}.env:Gymnax")
    yield ladle.Entry("mutator", "nudge", f"{__name__}.extras:Nudge")
    yield ladle.Entry("editor", "dials", f"{__name__}.dials:Dials")
    yield ladle.Entry("judge", "pole_cosine", f"{__name__}.extras:PoleCosine")
