"""Levels to evaluate on, which may be of a larger size than those of training."""

from collections.abc import Iterator

import jax
import numpy as np

import ladle
from ladle_plugins.curricula.sources import count_setting, held_out_key, numbered, seed_setting
from ladle_plugins.kinetix.env import Kinetix
from ladle_plugins.kinetix.mutator import needs_kinetix
from ladle_plugins.kinetix.world import SIZES, Size, world


@ladle.component
class Sized:
    size: Size | None = ladle.setting(default=None, doc="By default the environment's.")
    spec: ladle.Spec = ladle.wired()

    @property
    def env(self) -> Kinetix:
        """Where the levels are played. Smaller ones are padded."""
        own = self.spec.task
        size = max(own.size, self.size or own.size, key=SIZES.index)
        return ladle.replace(own, size=size, levels=(), listed=None, generator="random")

    def check(self) -> Iterator[ladle.Problem]:
        spec = self.spec
        if problems := list(needs_kinetix(spec)):
            yield from problems
        elif self.env.size == spec.task.size:
            return
        elif spec.env is not spec.task:
            yield ladle.Problem(
                "size", "is larger than the environment's, which a wrapper forbids."
            )
        elif self.env.observation != "pixels" and (
            "any_size" not in spec.provides or "moments" in spec.provides
        ):
            message = (
                'is larger than the policy can read. Set env.observation = "entity" and '
                'policy.encoder = "entities", without policy.normalize.'
            )
            yield ladle.Problem("size", message)

    def placed(self, levels: ladle.LevelSet) -> ladle.LevelSet:
        return ladle.replace(levels, env=self.env if self.env.size != self.spec.env.size else None)


@ladle.component
class HandMade(Sized):
    """The packaged levels of one size: 10 of s, 24 of m or 40 of l."""

    permutations: int = ladle.setting(
        default=0,
        doc="Play so many copies of each with its parts reordered instead.",
        minimum=0,
        maximum=100,
    )

    def load(self) -> ladle.LevelSet:
        env, prefix = self.env, f"{self.size or self.env.size}/"
        found = env.read([name for name in world(env.size).packaged() if name.startswith(prefix)])
        if not self.permutations:
            return self.placed(found)
        names = tuple(f"{name}.{n}" for name in found.names for n in range(self.permutations))
        copies = jax.tree.map(lambda x: np.repeat(x, self.permutations, axis=0), found.levels)
        keys = jax.random.split(held_out_key(0), len(names))
        levels = jax.device_get(jax.jit(jax.vmap(world(env.size).permute))(keys, copies))
        return self.placed(ladle.LevelSet(names=names, levels=levels))


@ladle.component
class SampledAtSize(Sized):
    """Random levels at the environment's size or a larger one, whatever it trains on."""

    count: int = count_setting()
    seed: int = seed_setting()

    def check(self) -> Iterator[ladle.Problem]:
        yield from super().check()
        if isinstance(self.spec.task, Kinetix) and self.size not in (None, self.env.size):
            yield ladle.Problem("size", f'is smaller than the environment\'s, "{self.env.size}".')

    def load(self) -> ladle.LevelSet:
        draw = jax.jit(Kinetix.sample_levels, static_argnums=(2, 3))
        levels = draw(self.env, held_out_key(self.seed), self.count, self.spec.devices)
        return self.placed(numbered(levels, self.count))
