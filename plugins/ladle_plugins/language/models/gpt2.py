"""GPT-2 (Radford et al., 2019)."""

from functools import partial
from typing import ClassVar

import attrs
import jax
import jax.numpy as jnp

from ladle_plugins.language.models.blocks import (
    ACTIVATIONS,
    Config,
    SelfAttention,
    check_aliases,
    check_causal_attention,
    in_heads,
    layer_norm,
    supported,
)
from ladle_plugins.language.models.generators import DecoderOnly
from ladle_plugins.language.models.weights import Weights


@attrs.frozen(kw_only=True)
class GPT2(DecoderOnly):
    vocab_size: int
    max_positions: int
    width: int
    inner_width: int
    num_layers: int
    head_size: int
    epsilon: float
    activation: str
    tied: bool

    prefix: ClassVar = "transformer."
    tied_names: ClassVar = {"lm_head.weight": "transformer.wte.weight"}

    @classmethod
    def of(cls, config: Config) -> "GPT2":
        supported(config, "scale_attn_weights", True)
        supported(config, "scale_attn_by_inverse_layer_idx", False)
        supported(config, "add_cross_attention", False)
        check_causal_attention(config, config["n_positions"])
        check_aliases(
            config,
            hidden_size="n_embd",
            max_position_embeddings="n_positions",
            num_attention_heads="n_head",
            num_hidden_layers="n_layer",
        )
        return cls(
            vocab_size=config["vocab_size"],
            max_positions=config["n_positions"],
            width=config["n_embd"],
            inner_width=config.get("n_inner") or 4 * config["n_embd"],
            num_layers=config["n_layer"],
            head_size=config["n_embd"] // config["n_head"],
            epsilon=config.get("layer_norm_epsilon", 1e-5),
            activation=supported(config, "activation_function", "gelu_new", *ACTIVATIONS),
            tied=config.get("tie_word_embeddings", True),
        )

    def stack(
        self, w: Weights, tokens: jax.Array, positions: jax.Array, attention: SelfAttention
    ) -> jax.Array:
        width, linear = self.width, partial(w.linear, bias=True, inputs_first=True)
        x = w.get("transformer.wte.weight", self.vocab_size, width)[tokens]
        x += w.get("transformer.wpe.weight", self.max_positions, width)[positions]
        for layer in (f"transformer.h.{n}" for n in range(self.num_layers)):
            y = layer_norm(w, f"{layer}.ln_1", x, self.epsilon)
            y = in_heads(linear(f"{layer}.attn.c_attn", y, 3 * width), self.head_size)
            query, key, value = jnp.split(y, 3, axis=1)
            y = attention(query * self.head_size**-0.5, key, value)
            x += linear(f"{layer}.attn.c_proj", y, width)
            y = layer_norm(w, f"{layer}.ln_2", x, self.epsilon)
            y = ACTIVATIONS[self.activation](linear(f"{layer}.mlp.c_fc", y, self.inner_width))
            x += linear(f"{layer}.mlp.c_proj", y, width)
        return layer_norm(w, "transformer.ln_f", x, self.epsilon)

    def logits(self, w: Weights, features: jax.Array) -> jax.Array:
        name = "transformer.wte.weight" if self.tied else "lm_head.weight"
        return w.product(features, w.get(name, self.vocab_size, self.width))
