"""optax's optimisers and schedules, by name."""

from collections.abc import Iterator

import ladle


@ladle.hookimpl
def ladle_components() -> Iterator[ladle.Entry]:
    for name in ("Adam", "AdamW", "Lion", "RMSProp", "SGD"):
        yield ladle.Entry("optimizer", name.lower(), f"{__name__}.rules:{name}")
    for name in ("Constant", "Cosine", "Exponential", "Linear"):
        yield ladle.Entry("schedule", name.lower(), f"{__name__}.schedules:{name}")
