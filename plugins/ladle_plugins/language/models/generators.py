"""What a model that writes text must do, and how one without an encoder does it."""

from typing import Protocol

import jax
import jax.numpy as jnp

import ladle
from ladle_plugins.language.models.blocks import Cache, SelfAttention
from ladle_plugins.language.models.weights import Weights


@ladle.record
class Context:
    """What a model reads before it writes: `tokens` [B, P], of which the first `length` count."""

    tokens: jax.Array
    length: jax.Array

    @property
    def mask(self) -> jax.Array:
        return jnp.arange(self.tokens.shape[-1]) < self.length[..., None]


class Generator(Protocol):
    @property
    def vocab_size(self) -> int: ...

    @property
    def width(self) -> int: ...

    @property
    def max_positions(self) -> int: ...

    @property
    def start_token(self) -> int | None:
        """What a decoder is fed first. With None, that is the prompt's last token."""

    def begin(self, w: Weights, context: Context, room: int) -> ladle.Tree:
        """A cache with room for so many steps."""

    def step(
        self, w: Weights, cache: ladle.Tree, context: Context, token: jax.Array, time: jax.Array
    ) -> tuple[ladle.Tree, jax.Array]:
        """Feed every lane its token number `time`. Returns the cache and the features [B, D]."""

    def unroll(self, w: Weights, context: Context, tokens: jax.Array) -> jax.Array:
        """The features [B, T, D] that `step` would give for tokens [B, T]."""

    def logits(self, w: Weights, features: jax.Array) -> jax.Array: ...


class DecoderOnly:
    """Makes a `Generator` of a stack of layers. Padding lies between context and output."""

    start_token = None

    def stack(
        self, w: Weights, tokens: jax.Array, positions: jax.Array, attention: SelfAttention
    ) -> jax.Array:
        raise NotImplementedError

    def begin(self, w: Weights, context: Context, room: int) -> Cache:
        attention = self._pass(w, context, context.tokens[:, :0])[1]
        padding = ((0, 0), (0, 0), (0, room), (0, 0))
        return jax.tree.map(lambda x: jnp.pad(x.astype(w.dtype), padding), attention.kept)

    def step(
        self, w: Weights, cache: Cache, context: Context, token: jax.Array, time: jax.Array
    ) -> tuple[Cache, jax.Array]:
        slots, start = jnp.arange(cache[0][0].shape[2]), context.tokens.shape[1]
        visible = (slots < context.length[:, None]) | ((start <= slots) & (slots <= start + time))
        attention = SelfAttention(visible[:, None], cache, start + time)
        features = self.stack(w, token[:, None], context.length[:, None] + time, attention)
        return attention.kept, features[:, 0]

    def unroll(self, w: Weights, context: Context, tokens: jax.Array) -> jax.Array:
        return self._pass(w, context, tokens)[0][:, context.tokens.shape[1] :]

    def _pass(
        self, w: Weights, context: Context, tokens: jax.Array
    ) -> tuple[jax.Array, SelfAttention]:
        real = jnp.hstack([context.mask, jnp.ones(tokens.shape, bool)])
        attention = SelfAttention(real[:, None] & jnp.tri(real.shape[1], dtype=bool))
        positions = jnp.maximum(real.cumsum(axis=1) - 1, 0)
        return self.stack(w, jnp.hstack([context.tokens, tokens]), positions, attention), attention
