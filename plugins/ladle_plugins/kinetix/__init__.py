"""Kinetix's two-dimensional physics tasks. They need kinetix-env and the `kinetix` extra."""

from collections.abc import Iterator

import ladle


@ladle.hookimpl
def ladle_components() -> Iterator[ladle.Entry]:
    yield ladle.Entry("env", "kinetix", f"{__name__}.env:Kinetix")
    yield ladle.Entry("encoder", "entities", f"{__name__}.encoder:Entities")
    yield ladle.Entry("mutator", "kinetix_edits", f"{__name__}.mutator:KinetixEdits")
    yield ladle.Entry("levels", "hand_made", f"{__name__}.suites:HandMade")
    yield ladle.Entry("levels", "sampled_at_size", f"{__name__}.suites:SampledAtSize")
