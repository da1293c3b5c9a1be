"""Policies, composed from an encoder and an optional memory."""

from collections.abc import Iterator

import ladle


@ladle.hookimpl
def ladle_components() -> Iterator[ladle.Entry]:
    yield ladle.Entry(
        "policy", "actor_critic", f"{__name__}.actor_critic:ActorCritic", default=True
    )
    yield ladle.Entry("policy", "actor", f"{__name__}.actor:Actor")
    yield ladle.Entry("encoder", "tokens", f"{__name__}.encoders:Tokens")
    yield ladle.Entry("encoder", "mlp", f"{__name__}.encoders:MLP")
    yield ladle.Entry("encoder", "conv", f"{__name__}.encoders:Conv")
    yield ladle.Entry("memory", "gru", f"{__name__}.memory:GRU")
    yield ladle.Entry("memory", "lstm", f"{__name__}.memory:LSTM")
