"""What is logged about a batch of texts."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

import ladle


def with_spread(name: str, values: jax.Array, mask: ArrayLike = True) -> dict[str, ladle.Mean]:
    spread = jnp.std(values, where=jnp.broadcast_to(mask, values.shape))
    return {name: ladle.Mean(values, mask), f"{name}_std": ladle.Mean(spread)}


def token_kl(steps: ladle.Trajectory) -> jax.Array:
    """log μ − log ρ of each token, where μ is the masked policy that it was sampled from.

    Its mean is an unbiased estimate of KL(μ ‖ ρ).
    """
    return steps.log_prob - steps.extras["reference_log_prob"]


def compute_diversity(tokens: jax.Array, valid: jax.Array) -> dict[str, ladle.Mean]:
    """N-gram diversity of texts [T, B], as means over texts, so that B only affects the noise.

    `distinct_n` is a text's unique n-grams over its n-grams (Li et al., 2016). `overlap_2` is the
    fraction of its unique bigrams that also occur in the text half a batch away. Texts for one
    prompt are adjacent, so that text has another prompt if the batch has several.
    """
    unigram_counts = _count_unique([tokens], valid)
    metrics = {"distinct_1": _average_ratios(unigram_counts, valid.sum(axis=0))}
    if len(tokens) < 2:
        return metrics
    bigrams, valid = [tokens[:-1], tokens[1:]], valid[1:]
    counts = _count_unique(bigrams, valid)
    metrics["distinct_2"] = _average_ratios(counts, valid.sum(axis=0))
    if shift := tokens.shape[1] // 2:
        pairs = jax.tree.map(lambda x: jnp.vstack([x, jnp.roll(x, shift, 1)]), (bigrams, valid))
        shared_counts = counts + jnp.roll(counts, shift) - _count_unique(*pairs)
        metrics["overlap_2"] = _average_ratios(shared_counts, counts)
    return metrics


def of_texts(steps: ladle.Trajectory) -> dict[str, ladle.Mean]:
    valid, extras = steps.valid, steps.extras
    metrics = {"length_std": ladle.Mean(valid.sum(axis=0).std())}
    metrics |= compute_diversity(steps.action, valid)
    if "value" in extras:
        metrics |= with_spread("value", extras["value"], valid)
    if "reference_log_prob" in extras:
        reference = extras["reference_log_prob"]
        metrics |= with_spread("log_prob", steps.log_prob, valid)
        metrics |= with_spread("reference_log_prob", reference, valid)
        metrics["kl"] = ladle.Mean(token_kl(steps), valid)
        metrics["perplexity"] = ladle.Mean(jnp.exp(-reference.mean(where=valid)))
    return metrics


def _count_unique(positions: list[jax.Array], valid: jax.Array) -> jax.Array:
    """The number of unique valid n-grams [B]. `positions` has their n tokens, each [T, B]."""
    columns = [jnp.where(valid, tokens, -1) for tokens in positions]
    ngrams = jnp.stack(jax.lax.sort(columns, dimension=0, num_keys=len(columns)))
    return (jnp.diff(ngrams, axis=1, prepend=-1) != 0).any(axis=0).sum(axis=0)


def _average_ratios(numerators: jax.Array, denominators: jax.Array) -> ladle.Mean:
    return ladle.Mean(numerators / jnp.maximum(denominators, 1), denominators > 0)
