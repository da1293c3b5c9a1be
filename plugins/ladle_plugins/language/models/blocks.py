"""The parts that the architectures share."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import attrs
import jax
import jax.numpy as jnp

from ladle_plugins.language.models.weights import Weights

type Config = Mapping[str, Any]
type Cache = list[tuple[jax.Array, jax.Array]]
"""Each layer's keys and values [B, heads, slots, head size]."""

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_new": jax.nn.gelu,
    "gelu_pytorch_tanh": jax.nn.gelu,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}

# Finite, so that a row with nothing to attend to gives no NaN.
HIDDEN = -1e30


def supported(config: Config, key: str, *choices: Any) -> Any:
    """A setting that must be one of the choices, of which the first is its default."""
    if (value := config.get(key, choices[0])) not in choices:
        raise ValueError(f"its {key} is {value!r}, but must be one of {list(choices)}")
    return value


def check_aliases(config: Config, **canonical_keys: str) -> None:
    """transformers also accepts these aliases, so each must equal the key that is read here."""
    for alias, key in canonical_keys.items():
        supported(config, alias, config[key])


def check_causal_attention(config: Config, max_positions: int) -> None:
    """Refuse settings by which a token attends to anything but all the tokens up to itself."""
    supported(config, "is_causal", True)
    for key in ("sliding_window", "attention_chunk_size"):
        if (size := config.get(key)) is not None and size < max_positions:
            raise ValueError(f"its {key} is {size}, expected null or at least {max_positions}")
    for layer_type in config.get("layer_types") or ():
        supported({"layer_types": layer_type}, "layer_types", "full_attention")


def layer_norm(w: Weights, name: str, x: jax.Array, epsilon: float) -> jax.Array:
    x = rms_norm(w, name, x - x.mean(axis=-1, keepdims=True), epsilon)
    return x + w.get(f"{name}.bias", x.shape[-1])


def rms_norm(w: Weights, name: str, x: jax.Array, epsilon: float) -> jax.Array:
    x *= jax.lax.rsqrt(jnp.square(x).mean(axis=-1, keepdims=True) + epsilon)
    return x * w.get(f"{name}.weight", x.shape[-1])


def in_heads(x: jax.Array, head_size: int) -> jax.Array:
    """[B, T, heads × size] as [B, heads, T, size]."""
    return x.reshape(*x.shape[:2], x.shape[2] // head_size, head_size).swapaxes(1, 2)


def attend(
    query: jax.Array, key: jax.Array, value: jax.Array, visible: jax.Array, bias: Any = 0.0
) -> jax.Array:
    """Attention [B, T, heads × size] where `visible` [B, T, slots], with the query already scaled.

    Consecutive query heads share a head of keys and values if there are fewer of those.
    """
    lanes, heads, length, size = query.shape
    grouped = query.reshape(lanes, key.shape[1], -1, size).astype(key.dtype)
    scores = jnp.einsum("bhts,bhms->bhtm", grouped, key, preferred_element_type=jnp.float32)
    scores = scores.reshape(lanes, heads, length, -1) + bias
    shares = jax.nn.softmax(jnp.where(visible[:, None], scores, HIDDEN))
    mixed = shares.reshape(*grouped.shape[:3], -1).astype(value.dtype) @ value
    return mixed.reshape(query.shape).swapaxes(1, 2).reshape(lanes, length, heads * size)


@attrs.define
class SelfAttention:
    """Serves each layer of one pass in turn, and collects their keys and values in `kept`.

    With a `cache`, they are written into it from `slot` on, and all of it is attended to.
    """

    visible: jax.Array
    cache: Cache | None = None
    slot: jax.Array | int = 0
    kept: Cache = attrs.Factory(list)

    def __call__(
        self, query: jax.Array, key: jax.Array, value: jax.Array, bias: Any = 0.0
    ) -> jax.Array:
        if self.cache is not None:
            key, value = (
                jax.lax.dynamic_update_slice_in_dim(old, new.astype(old.dtype), self.slot, 2)
                for old, new in zip(self.cache[len(self.kept)], (key, value), strict=True)
            )
        self.kept.append((key, value))
        return attend(query, key, value, self.visible, bias)
