"""Changes that suit any environment."""

from collections.abc import Iterator

import ladle


@ladle.hookimpl
def ladle_components() -> Iterator[ladle.Entry]:
    yield ladle.Entry("env", "fixed_horizon", f"{__name__}.fixed_horizon:FixedHorizon")
    yield ladle.Entry("reward", "normalized", f"{__name__}.normalized:Normalized")
