"""Proximal policy optimisation, and its relatives without a critic."""

from collections.abc import Iterator

import ladle


@ladle.hookimpl
def ladle_components() -> Iterator[ladle.Entry]:
    yield ladle.Entry("learner", "ppo", f"{__name__}.learner:PPO", default=True)
    yield ladle.Entry("learner", "grpo", f"{__name__}.groups:GRPO")
    yield ladle.Entry("learner", "rloo", f"{__name__}.groups:RLOO")
