import jax

import ladle


@ladle.component
class Example:
    """The same few levels from the environment's generator, each with a result of its own."""

    names: tuple[str, ...] = ladle.setting(default=("first", "second"), doc="One for each level.")
    seed: int = ladle.setting(default=1234, doc="Decides the levels.", minimum=0)
    spec: ladle.Spec = ladle.wired()

    def load(self) -> ladle.LevelSet:
        levels = self.spec.sample_levels(jax.random.key(self.seed), len(self.names))
        return ladle.LevelSet(names=self.names, levels=jax.device_get(levels))
