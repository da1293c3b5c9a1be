"""Brax's MuJoCo tasks, such as HalfCheetah."""

from collections.abc import Iterator

import ladle


@ladle.hookimpl
def ladle_components() -> Iterator[ladle.Entry]:
    yield ladle.Entry("env", "brax", f"{__name__}.env:Brax")
    yield ladle.Entry("judge", "running_speed", f"{__name__}.env:RunningSpeed")
