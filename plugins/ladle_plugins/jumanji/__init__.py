"""jumanji's environments, with their generated instances as levels."""

from collections.abc import Iterator

import ladle


@ladle.hookimpl
def ladle_components() -> Iterator[ladle.Entry]:
    yield ladle.Entry("env", "jumanji", f"{__name__}.env:Jumanji")
