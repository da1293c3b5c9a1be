"""Opponents that follow a rule, which the game supplies."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

import jax
import jax.numpy as jnp

import ladle
from ladle_plugins.networks.distributions import Categorical


@ladle.component
class Scripted:
    """Plays uniformly among the actions that the game's method `rule` marks for an observation."""

    spec: ladle.Spec = ladle.wired()

    rule: ClassVar[str | None] = None

    def check(self) -> Iterator[ladle.Problem]:
        if not isinstance(self.spec.env.action_space, ladle.Discrete):
            yield ladle.Problem("", "needs discrete actions. Choose other opponents.")
        elif self.rule and not hasattr(self.spec.env, self.rule):
            yield ladle.Problem(
                "", f"this game has no rule for {self.rule}. Choose other opponents."
            )

    def init(self, everyone: Mapping[str, ladle.Contestant]) -> tuple[()]:
        return ()

    def draw(
        self,
        state: tuple[()],
        key: jax.Array,
        everyone: Mapping[str, ladle.Contestant],
        iteration: jax.Array,
    ) -> tuple[tuple[()], ladle.Contestant]:
        return state, ladle.Contestant(policy=self, variables=ladle.Variables(params=()))

    def begin(self, variables: ladle.Variables, obs: ladle.Tree) -> tuple[()]:
        return ()

    def step(
        self, variables: ladle.Variables, memory: tuple[()], obs: ladle.Tree
    ) -> tuple[tuple[()], ladle.Decision]:
        marked = jax.vmap(self._marked)(obs)
        return memory, ladle.Decision(distribution=Categorical.masked(jnp.zeros(()), marked))

    def _marked(self, obs: ladle.Tree) -> jax.Array:
        env = self.spec.env
        return getattr(env, self.rule)(obs) if self.rule else jnp.ones(env.action_space.num_actions)


@ladle.component
class AlwaysCooperate(Scripted):
    """Cooperates. In the Coin Game it goes for its own coins and shuns the other's."""

    rule: ClassVar = "cooperating"


@ladle.component
class AlwaysDefect(Scripted):
    """Defects. In the Coin Game it goes for every coin."""

    rule: ClassVar = "defecting"


@ladle.component
class TitForTat(Scripted):
    """In a matrix game, cooperates first and then repeats the other's last move."""

    rule: ClassVar = "reciprocating"


@ladle.component
class Random(Scripted):
    """Takes any action with equal chance."""
