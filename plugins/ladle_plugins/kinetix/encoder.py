"""An encoder for sets of shapes, joints and thrusters, in any order and number."""

from collections.abc import Iterator
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

import ladle
from ladle_plugins.networks.distributions import FORBIDDEN
from ladle_plugins.networks.encoders import dense


@ladle.component
class Entities:
    """Attention among the shapes, with joints and thrusters as messages to those they act on.

    A head each attends to all shapes, to those that are linked, to those joined directly, and to
    those in contact. The result is the mean over the active shapes.
    """

    width: int = ladle.setting(default=64, doc="Of each shape; a multiple of 4.", minimum=4)
    num_layers: int = ladle.setting(default=2, doc="Rounds of messages and attention.", minimum=1)
    spec: ladle.Spec = ladle.wired()

    provides: ClassVar = ("any_size",)

    def check(self) -> Iterator[ladle.Problem]:
        if getattr(self.spec.env, "observation", None) != "entity":
            yield ladle.Problem("", 'needs Kinetix with env.observation = "entity".')
        if self.width % 4:
            yield ladle.Problem("width", f"{self.width} must be a multiple of the 4 heads.")

    def __call__(self, obs: dict[str, jax.Array]) -> jax.Array:
        x = jnp.hstack([nn.tanh(dense(obs[kind], self.width)) for kind in ("polygons", "circles")])
        active = jnp.hstack([obs["polygon_mask"], obs["circle_mask"]])
        # Each joint is listed once from either end.
        ends = jax.nn.one_hot(obs["joint_indexes"], x.shape[1]) * obs["joint_mask"][..., None, None]
        mounts = (
            jax.nn.one_hot(obs["thruster_indexes"], x.shape[1]) * obs["thruster_mask"][..., None]
        )
        for _ in range(self.num_layers):
            x += self._message(mounts, obs["thrusters"], mounts @ x)
            x += self._message(ends[:, :, 0], obs["joints"], ends[:, :, 0] @ x, ends[:, :, 1] @ x)
            x += self._attend(nn.LayerNorm()(x), obs["attention_mask"])
            x += dense(nn.relu(dense(nn.LayerNorm()(x), self.width)), self.width, gain=0.5)
        return nn.LayerNorm()(x).mean(axis=1, where=active[..., None])

    def _message(self, receivers: jax.Array, *inputs: jax.Array) -> jax.Array:
        return receivers.mT @ nn.tanh(dense(jnp.concatenate(inputs, axis=-1), self.width))

    def _attend(self, x: jax.Array, visible: jax.Array) -> jax.Array:
        heads = dense(x, 3 * self.width, gain=1.0).reshape(*x.shape[:2], 12, -1).swapaxes(1, 2)
        query, key, value = jnp.split(heads, 3, axis=1)
        scores = jnp.where(visible, query @ key.mT * query.shape[-1] ** -0.5, FORBIDDEN)
        mixed = (jax.nn.softmax(scores) * visible) @ value
        return dense(mixed.swapaxes(1, 2).reshape(x.shape), self.width, gain=0.5)
