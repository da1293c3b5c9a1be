"""Level samplers, scorers and level sources that suit any environment."""

from collections.abc import Iterator

import ladle


@ladle.hookimpl
def ladle_components() -> Iterator[ladle.Entry]:
    yield ladle.Entry("sampler", "random", f"{__name__}.uniform:Random", default=True)
    yield ladle.Entry("sampler", "fixed", f"{__name__}.uniform:Fixed")
    yield ladle.Entry("sampler", "plr", f"{__name__}.plr:PLR")
    yield ladle.Entry("sampler", "parallel_plr", f"{__name__}.parallel:ParallelPLR")
    yield ladle.Entry("sampler", "sfl", f"{__name__}.sfl:SFL")
    yield ladle.Entry("sampler", "paired", f"{__name__}.teachers:PAIRED")
    yield ladle.Entry("sampler", "minimax", f"{__name__}.teachers:Minimax")
    yield ladle.Entry("scorer", "max_mc", f"{__name__}.scorers:MaxMC", default=True)
    yield ladle.Entry("scorer", "pvl", f"{__name__}.scorers:pvl")
    yield ladle.Entry("scorer", "l1_value_loss", f"{__name__}.scorers:l1_value_loss")
    yield ladle.Entry("scorer", "learnability", f"{__name__}.scorers:Learnability")
    yield ladle.Entry(
        "scorer", "continuous_learnability", f"{__name__}.scorers:ContinuousLearnability"
    )
    yield ladle.Entry("scorer", "regret", f"{__name__}.scorers:Regret")
    yield ladle.Entry("scorer", "negative_return", f"{__name__}.scorers:negative_return")
    yield ladle.Entry("scorer", "novelty", f"{__name__}.novelty:Novelty")
    yield ladle.Entry("scorer", "effort", f"{__name__}.scorers:Effort")
    yield ladle.Entry("scorer", "mix", f"{__name__}.scorers:Mix")
    yield ladle.Entry("levels", "sampled", f"{__name__}.sources:Sampled", default=True)
    yield ladle.Entry("levels", "files", f"{__name__}.sources:Files")
