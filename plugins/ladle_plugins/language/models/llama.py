"""Llama (Touvron et al., 2023), and models in its format such as SmolLM2."""

from functools import partial
from typing import ClassVar

import attrs
import jax
import jax.numpy as jnp
import numpy as np

from ladle_plugins.language.models.blocks import (
    ACTIVATIONS,
    Config,
    SelfAttention,
    check_causal_attention,
    in_heads,
    rms_norm,
    supported,
)
from ladle_plugins.language.models.generators import DecoderOnly
from ladle_plugins.language.models.weights import Weights


@attrs.frozen(kw_only=True)
class Llama(DecoderOnly):
    vocab_size: int
    max_positions: int
    width: int
    inner_width: int
    num_layers: int
    num_heads: int
    num_key_heads: int
    frequencies: tuple[float, ...]
    epsilon: float
    activation: str
    attention_bias: bool
    mlp_bias: bool
    tied: bool

    prefix: ClassVar = "model."
    tied_names: ClassVar = {"lm_head.weight": "model.embed_tokens.weight"}

    @classmethod
    def of(cls, config: Config) -> "Llama":
        width, num_heads = config["hidden_size"], config["num_attention_heads"]
        check_causal_attention(config, config["max_position_embeddings"])
        return cls(
            vocab_size=config["vocab_size"],
            max_positions=config["max_position_embeddings"],
            width=width,
            inner_width=config["intermediate_size"],
            num_layers=config["num_hidden_layers"],
            num_heads=num_heads,
            num_key_heads=config.get("num_key_value_heads") or num_heads,
            frequencies=_frequencies(config, config.get("head_dim") or width // num_heads),
            epsilon=config.get("rms_norm_eps", 1e-6),
            activation=supported(config, "hidden_act", "silu", *ACTIVATIONS),
            attention_bias=config.get("attention_bias", False),
            mlp_bias=config.get("mlp_bias", False),
            tied=config.get("tie_word_embeddings", False),
        )

    def stack(
        self, w: Weights, tokens: jax.Array, positions: jax.Array, attention: SelfAttention
    ) -> jax.Array:
        size, inner = 2 * len(self.frequencies), self.inner_width
        heads = {"q": self.num_heads, "k": self.num_key_heads, "v": self.num_key_heads}
        project, mlp = (partial(w.linear, bias=b) for b in (self.attention_bias, self.mlp_bias))
        angles = positions[:, None, :, None] * np.array(self.frequencies, np.float32)
        rotate = partial(_rotate, jnp.cos(angles), jnp.sin(angles))

        x = w.get("model.embed_tokens.weight", self.vocab_size, self.width)[tokens]
        for layer in (f"model.layers.{n}" for n in range(self.num_layers)):
            y = rms_norm(w, f"{layer}.input_layernorm", x, self.epsilon)
            query, key, value = (
                in_heads(project(f"{layer}.self_attn.{part}_proj", y, count * size), size)
                for part, count in heads.items()
            )
            y = attention(rotate(query) * size**-0.5, rotate(key), value)
            x += project(f"{layer}.self_attn.o_proj", y, self.width)
            y = rms_norm(w, f"{layer}.post_attention_layernorm", x, self.epsilon)
            gate = ACTIVATIONS[self.activation](mlp(f"{layer}.mlp.gate_proj", y, inner))
            y = gate * mlp(f"{layer}.mlp.up_proj", y, inner)
            x += mlp(f"{layer}.mlp.down_proj", y, self.width)
        return rms_norm(w, "model.norm", x, self.epsilon)

    def logits(self, w: Weights, features: jax.Array) -> jax.Array:
        name = "model.embed_tokens.weight" if self.tied else "lm_head.weight"
        return w.product(features, w.get(name, self.vocab_size, self.width))


def _rotate(cos: jax.Array, sin: jax.Array, x: jax.Array) -> jax.Array:
    """Rotary positions (Su et al., 2021), pairing each head's first half with its second."""
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def _frequencies(config: Config, head_size: int) -> tuple[float, ...]:
    """Radians per position. Llama 3 slows the low ones, and blends between two thresholds."""
    rope = {key: config[key] for key in ("rope_theta", "partial_rotary_factor") if key in config}
    rope |= config.get("rope_scaling") or config.get("rope_parameters") or {}
    supported(rope, "partial_rotary_factor", None, 1)
    supported(rope, "full_attention", None)
    rope.setdefault("rope_type", rope.get("type", "default"))
    kind = supported(rope, "rope_type", "default", "linear", "llama3")
    frequencies = float(rope.get("rope_theta", 10_000)) ** -(np.arange(0, head_size, 2) / head_size)
    if kind == "llama3":
        key = "original_max_position_embeddings"
        original_length = config.get(key, rope.get(key, config["max_position_embeddings"]))
        turns = frequencies * original_length / (2 * np.pi)
        thresholds = [rope["low_freq_factor"], rope["high_freq_factor"]]
        frequencies *= np.interp(turns, thresholds, [1 / rope["factor"], 1])
    return tuple(frequencies / rope["factor"] if kind == "linear" else frequencies)
