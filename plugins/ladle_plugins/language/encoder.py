"""Features of a text in progress, for networks that are no language model."""

from collections.abc import Iterator

import flax.linen as nn
import jax
import jax.numpy as jnp

import ladle
from ladle_plugins.language.env import Cursor, Text


@ladle.component
class TextEncoder:
    """Embeds the latest token and the bag of the prompt's, with their product and the position."""

    width: int = ladle.setting(default=32, doc="The size of an embedding.", minimum=1)
    spec: ladle.Spec = ladle.wired()

    def check(self) -> Iterator[ladle.Problem]:
        if not isinstance(self.spec.task, Text):
            yield ladle.Problem("", 'works only on text. Use "mlp".')

    def __call__(self, obs: Cursor) -> jax.Array:
        env = self.spec.env
        embed = nn.Embed(env.action_space.num_actions, self.width)
        latest = embed(obs.token) * self.width**0.5
        bag = embed(obs.context.tokens).sum(axis=1, where=obs.context.mask[..., None])
        bag = (bag + embed(obs.opener)) * (self.width / (obs.context.length[:, None] + 1)) ** 0.5
        overlap = (latest * bag).mean(axis=-1, keepdims=True)
        return jnp.hstack([latest, bag, latest * bag, overlap, obs.time[:, None] / env.max_tokens])
