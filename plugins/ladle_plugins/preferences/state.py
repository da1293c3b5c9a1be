"""The state of a preference model."""

import jax

import ladle
from ladle_plugins.preferences.ensemble import Comparisons, Fitted
from ladle_plugins.preferences.fragments import History
from ladle_plugins.preferences.warmup import Warmup


@ladle.record
class Labelled:
    """What rounds change. `data` has room for the budget, and `pictures` match its fragments.

    `scores` are the last fit's loss and accuracy, and `foreseen` the hits and tries of the model
    before it on that round's labels.
    """

    data: Comparisons
    pictures: ladle.Tree
    rounds: jax.Array
    fitted: Fitted
    optimizer: ladle.Tree
    scores: jax.Array
    foreseen: jax.Array
    key: jax.Array


@ladle.record
class PreferenceState:
    history: History
    labelled: Labelled
    novelty: Warmup | None
    iterations: jax.Array
