"""Games for two, opponents to play them against, and opponent shaping."""

from collections.abc import Iterator

import ladle

COMPONENTS = [
    ("env", "coin_game", "coin_game:CoinGame"),
    ("env", "matrix_game", "matrix_game:MatrixGame"),
    ("levels", "versus", "games:Versus"),
    ("policy", "actor_q", "actor_q:ActorQ"),
    ("tower", "gru", "towers:Recurrent"),
    ("tower", "mlp", "towers:Plain"),
    ("tower", "table", "towers:Table"),
    ("learner", "policy_gradient", "learner:PolicyGradient"),
    ("shaper", "loqa", "shapers:LOQA"),
    ("shaper", "n_step", "shapers:NStep"),
    ("shaper", "loaded_aa", "shapers:LoadedAA"),
    ("shaper", "loaded_ios", "shapers:LoadedIOS"),
    ("shaper", "alignment", "shapers:Alignment"),
    ("opponents", "pool", "opponents:Pool"),
    ("opponents", "always_cooperate", "scripted:AlwaysCooperate"),
    ("opponents", "always_defect", "scripted:AlwaysDefect"),
    ("opponents", "tit_for_tat", "scripted:TitForTat"),
    ("opponents", "random", "scripted:Random"),
]


@ladle.hookimpl
def ladle_components() -> Iterator[ladle.Entry]:
    yield ladle.Entry("opponents", "live", f"{__name__}.opponents:Live", default=True)
    for kind, name, target in COMPONENTS:
        yield ladle.Entry(kind, name, f"{__name__}.{target}")
