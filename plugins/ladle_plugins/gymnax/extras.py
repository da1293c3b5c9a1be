"""Components that work on gymnax's levels and observations."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp

import ladle


@ladle.component
class Nudge:
    """Adds Gaussian noise to each parameter of a level, and keeps it in its range."""

    scale: float = ladle.setting(default=0.1, doc="The noise, as a share of the range.", above=0)
    spec: ladle.Spec = ladle.wired()

    def check(self) -> Iterator[ladle.Problem]:
        if not getattr(self.spec.env, "levels", None):
            yield ladle.Problem("", "needs ranges of parameters. Set env.levels, or remove it.")

    def __call__(self, key: jax.Array, level: dict[str, jax.Array]) -> dict[str, jax.Array]:
        ranges = sorted(self.spec.env.levels.items())
        noise = self.scale * jax.random.normal(key, (len(ranges),))
        return {
            name: jnp.clip(level[name] + step * (high - low), low, high)
            for (name, (low, high)), step in zip(ranges, noise, strict=True)
        }


@ladle.component
class PoleCosine:
    """Judges CartPole by the cosine of the pole's angle after each step."""

    spec: ladle.Spec = ladle.wired()

    def check(self) -> Iterator[ladle.Problem]:
        if getattr(self.spec.env, "known_id", None) != "CartPole-v1":
            yield ladle.Problem("", "works only on CartPole-v1. Remove it.")

    def __call__(self, steps: ladle.Trajectory) -> jax.Array:
        return jnp.cos(steps.next_obs[..., 2])
