"""The logged metrics of a preference model."""

import jax
import jax.numpy as jnp

import ladle
from ladle_plugins.preferences.ensemble import Comparisons


def compute_label_metrics(
    data: Comparisons, fit_scores: jax.Array, agreement: jax.Array
) -> dict[str, ladle.Mean]:
    """`fit_scores` has the last fit's loss and accuracy, and `agreement` its held-out counts."""
    (loss, train_accuracy), (correct_count, decided_count) = fit_scores, agreement
    is_tie = data.label == 0.5
    return {
        "labels": ladle.Last(data.valid.sum()),
        "ties": ladle.Last(is_tie, data.valid),
        "loss": ladle.Last(loss, data.valid.any()),
        "train_accuracy": ladle.Last(train_accuracy, (data.valid & ~is_tie).any()),
        "accuracy": ladle.Last(correct_count / jnp.maximum(decided_count, 1), decided_count > 0),
    }


def compute_correlation(
    steps: ladle.Trajectory, judged: jax.Array, is_fitted: jax.Array
) -> ladle.Mean:
    """Pearson's, over an iteration's steps. It is masked where either reward is constant."""
    pair, valid = jnp.stack([steps.reward, judged]).reshape(2, -1), steps.valid.ravel()
    varied = (valid & (pair != pair[:, :1])).any(axis=1).all()
    paid, true = jnp.where(valid, pair - pair.mean(axis=1, where=valid, keepdims=True), 0)
    spread = jnp.maximum(jnp.linalg.norm(paid) * jnp.linalg.norm(true), 1e-30)
    return ladle.Mean(paid @ true / spread, is_fitted & varied)
