"""PEBBLE's unsupervised reward (Lee, Smith and Abbeel, 2021): be far from where you have been."""

import jax
import jax.numpy as jnp

import ladle
from ladle import kit
from ladle_plugins.networks.moments import Moments

NUM_LANDMARKS = 1024
NEIGHBOUR = 5


@ladle.record
class Warmup:
    """`landmarks` [n, D] are a sample of past observations, and `moments` those of distances."""

    landmarks: jax.Array
    moments: Moments

    @classmethod
    def blank(cls, spec: ladle.Spec) -> "Warmup":
        return cls(landmarks=_points(spec.obs.zeros(NUM_LANDMARKS), 1), moments=Moments.blank())

    def reward(self, obs: ladle.Tree, num_axes: int) -> jax.Array:
        """The distance to the fifth nearest landmark, over its running standard deviation."""
        return self._distance(_points(obs, num_axes)) / self.moments.std

    def renewed(self, key: jax.Array, past: kit.Ring, latest: ladle.Tree) -> "Warmup":
        """Draw the landmarks anew from a ring of observations, and measure the latest [T, B]."""
        num_lanes = jax.tree.leaves(latest)[0].shape[1]
        places = jax.random.randint(key, (NUM_LANDMARKS,), 0, past.size * num_lanes)
        landmarks = _points(kit.take(past.entries, jnp.divmod(places, num_lanes)), 1)
        novelty = ladle.replace(self, landmarks=landmarks)
        distances = novelty._distance(_points(latest, 2))
        return ladle.replace(novelty, moments=self.moments.including(distances))

    def _distance(self, points: jax.Array) -> jax.Array:
        closeness = 2 * points @ self.landmarks.T - (self.landmarks**2).sum(axis=-1)
        nearest = jax.lax.top_k(closeness, NEIGHBOUR)[0].min(axis=-1)
        return jnp.sqrt(jnp.maximum((points**2).sum(axis=-1) - nearest, 0))


def _points(obs: ladle.Tree, num_axes: int) -> jax.Array:
    leaves = [x.reshape(*x.shape[:num_axes], -1).astype(float) for x in jax.tree.leaves(obs)]
    return jnp.concatenate(leaves, axis=-1)
