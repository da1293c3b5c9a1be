"""Soft actor-critic."""

from collections.abc import Iterator

import ladle


@ladle.hookimpl
def ladle_components() -> Iterator[ladle.Entry]:
    yield ladle.Entry("learner", "sac", f"{__name__}.learner:SAC")
