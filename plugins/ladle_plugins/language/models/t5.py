"""T5 (Raffel et al., 2020), and its version 1.1, which Flan-T5 uses."""

import math
from typing import ClassVar

import attrs
import jax
import jax.numpy as jnp

from ladle_plugins.language.models.blocks import (
    ACTIVATIONS,
    Cache,
    Config,
    SelfAttention,
    attend,
    check_aliases,
    in_heads,
    rms_norm,
    supported,
)
from ladle_plugins.language.models.generators import Context
from ladle_plugins.language.models.weights import Weights


@attrs.frozen(kw_only=True)
class T5:
    """Its cache is a pair: the decoder's own keys and values, and those of the encoded prompt."""

    vocab_size: int
    max_positions: int
    start_token: int
    width: int
    inner_width: int
    num_encoder_layers: int
    num_decoder_layers: int
    num_heads: int
    head_size: int
    num_buckets: int
    max_distance: int
    epsilon: float
    gated: bool
    tied: bool
    scales_outputs: bool

    prefix: ClassVar = ""
    tied_names: ClassVar = {
        f"{layer}.weight": "shared.weight"
        for layer in ("encoder.embed_tokens", "decoder.embed_tokens", "lm_head")
    }

    @classmethod
    def of(cls, config: Config) -> "T5":
        gated = supported(config, "feed_forward_proj", "relu", "gated-gelu") != "relu"
        supported(config, "is_gated_act", gated)
        supported(config, "dense_act_fn", "gelu_new" if gated else "relu")
        check_aliases(
            config,
            hidden_size="d_model",
            num_attention_heads="num_heads",
            num_hidden_layers="num_layers",
            head_dim="d_kv",
        )
        tied = config.get("tie_word_embeddings") is not False
        scales_outputs = config.get("scale_decoder_outputs", tied)
        return cls(
            vocab_size=config["vocab_size"],
            max_positions=config.get("n_positions", 512),
            start_token=config.get("decoder_start_token_id") or 0,
            width=config["d_model"],
            inner_width=config["d_ff"],
            num_encoder_layers=config["num_layers"],
            num_decoder_layers=config.get("num_decoder_layers") or config["num_layers"],
            num_heads=config["num_heads"],
            head_size=config["d_kv"],
            num_buckets=config.get("relative_attention_num_buckets", 32),
            max_distance=config.get("relative_attention_max_distance", 128),
            epsilon=config.get("layer_norm_epsilon", 1e-6),
            gated=gated,
            # transformers 5 saves version 1.1 as tied but unscaled, with its own output layer.
            tied=tied and scales_outputs,
            scales_outputs=scales_outputs,
        )

    def begin(self, w: Weights, context: Context, room: int) -> tuple[Cache, Cache]:
        blank = jnp.zeros((len(context.tokens), self.num_heads, room, self.head_size), w.dtype)
        return [(blank, blank)] * self.num_decoder_layers, self._encode(w, context)

    def step(
        self,
        w: Weights,
        cache: tuple[Cache, Cache],
        context: Context,
        token: jax.Array,
        time: jax.Array,
    ) -> tuple[tuple[Cache, Cache], jax.Array]:
        own, prompt = cache
        offsets = jnp.arange(own[0][0].shape[2])[None] - time
        attention = SelfAttention(offsets[None] <= 0, own, time)
        features = self._decode(w, token[:, None], offsets, attention, prompt, context)
        return (attention.kept, prompt), features[:, 0]

    def unroll(self, w: Weights, context: Context, tokens: jax.Array) -> jax.Array:
        offsets = _offsets(tokens.shape[1])
        attention = SelfAttention(offsets[None] <= 0)
        return self._decode(w, tokens, offsets, attention, self._encode(w, context), context)

    def logits(self, w: Weights, features: jax.Array) -> jax.Array:
        name = "shared.weight" if self.tied else "lm_head.weight"
        scale = self.width**-0.5 if self.scales_outputs else 1
        return w.product(features * scale, w.get(name, self.vocab_size, self.width))

    def _encode(self, w: Weights, context: Context) -> Cache:
        """The keys and values by which each decoder layer reads the prompt."""
        x = w.get("shared.weight", self.vocab_size, self.width)[context.tokens]
        bias = self._bias(w, "encoder", _offsets(x.shape[1]))
        attention = SelfAttention(context.mask[:, None])
        for block in (f"encoder.block.{n}.layer" for n in range(self.num_encoder_layers)):
            x += self._attend_to_self(w, f"{block}.0", x, attention, bias)
            x += self._mlp(w, f"{block}.1", x)
        x = rms_norm(w, "encoder.final_layer_norm", x, self.epsilon)
        layers = (
            f"decoder.block.{n}.layer.1.EncDecAttention" for n in range(self.num_decoder_layers)
        )
        return [(self._heads(w, f"{name}.k", x), self._heads(w, f"{name}.v", x)) for name in layers]

    def _decode(
        self,
        w: Weights,
        tokens: jax.Array,
        offsets: jax.Array,
        attention: SelfAttention,
        prompt: Cache,
        context: Context,
    ) -> jax.Array:
        x = w.get("shared.weight", self.vocab_size, self.width)[tokens]
        bias = self._bias(w, "decoder", offsets)
        for n, (key, value) in enumerate(prompt):
            block = f"decoder.block.{n}.layer"
            x += self._attend_to_self(w, f"{block}.0", x, attention, bias)
            y = rms_norm(w, f"{block}.1.layer_norm", x, self.epsilon)
            query = self._heads(w, f"{block}.1.EncDecAttention.q", y)
            y = attend(query, key, value, context.mask[:, None])
            x += w.linear(f"{block}.1.EncDecAttention.o", y, self.width)
            x += self._mlp(w, f"{block}.2", x)
        return rms_norm(w, "decoder.final_layer_norm", x, self.epsilon)

    def _attend_to_self(
        self, w: Weights, layer: str, x: jax.Array, attention: SelfAttention, bias: jax.Array
    ) -> jax.Array:
        x = rms_norm(w, f"{layer}.layer_norm", x, self.epsilon)
        query, key, value = (self._heads(w, f"{layer}.SelfAttention.{part}", x) for part in "qkv")
        return w.linear(f"{layer}.SelfAttention.o", attention(query, key, value, bias), self.width)

    def _mlp(self, w: Weights, layer: str, x: jax.Array) -> jax.Array:
        x, name = rms_norm(w, f"{layer}.layer_norm", x, self.epsilon), f"{layer}.DenseReluDense"
        if self.gated:
            gate = ACTIVATIONS["gelu_new"](w.linear(f"{name}.wi_0", x, self.inner_width))
            y = gate * w.linear(f"{name}.wi_1", x, self.inner_width)
        else:
            y = jax.nn.relu(w.linear(f"{name}.wi", x, self.inner_width))
        return w.linear(f"{name}.wo", y, self.width)

    def _heads(self, w: Weights, name: str, x: jax.Array) -> jax.Array:
        return in_heads(w.linear(name, x, self.num_heads * self.head_size), self.head_size)

    def _bias(self, w: Weights, side: str, offsets: jax.Array) -> jax.Array:
        """Scores [heads, T, slots] for how far each key lies after each query.

        Near distances have a bucket each, and far ones share buckets of growing size. The encoder
        gives half of its buckets to each direction.
        """
        count = self.num_buckets // 2 if side == "encoder" else self.num_buckets
        distance, near = jnp.abs(offsets), count // 2
        reach = jnp.log(jnp.maximum(distance, 1) / near) / math.log(self.max_distance / near)
        # The nudge keeps a distance on a bucket's very edge from being rounded into the one below.
        far = jnp.minimum(near + (reach * (count - near) + 1e-5).astype(int), count - 1)
        bucket = jnp.where(distance < near, distance, far)
        bucket += count * ((offsets > 0) & (side == "encoder"))
        name = f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        return w.get(name, self.num_buckets, self.num_heads).T[:, bucket]


def _offsets(length: int) -> jax.Array:
    return jnp.arange(length) - jnp.arange(length)[:, None]
