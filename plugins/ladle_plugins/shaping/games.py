"""What the games share: their suites and their statistics."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import jax

import ladle
from ladle_plugins.curricula.sources import Sampled
from ladle_plugins.shaping.opponents import Live, Pool
from ladle_plugins.shaping.scripted import AlwaysCooperate, AlwaysDefect


@ladle.component
class Versus:
    """Levels of a game, played against other opponents than the agent itself."""

    opponents: ladle.Opponents = ladle.slot("opponents", doc="Who takes the other seat.")
    levels: ladle.LevelSource = ladle.slot("levels", default=Sampled(), doc="Where they play.")
    spec: ladle.Spec = ladle.wired()

    def check(self) -> Iterator[ladle.Problem]:
        if self.spec.num_seats == 1:
            yield ladle.Problem("", "the environment has one seat, so nobody can oppose.")
        if isinstance(self.opponents, Pool):
            yield ladle.Problem("opponents", 'a pool is filled only by training. Use "live".')

    def load(self) -> ladle.LevelSet:
        return ladle.replace(self.levels.load(), opponents=self.opponents)


class Game:
    """A symmetric game of fixed length, in which each seat sees itself first."""

    num_seats: ClassVar = 2
    ends_early: ClassVar = False

    @property
    def action_space(self) -> ladle.Discrete:
        raise NotImplementedError

    def default_suites(self, rivals: Sequence[str]) -> dict[str, ladle.LevelSource]:
        opponents: dict[str, ladle.Opponents] = {
            "cooperate": AlwaysCooperate(),
            "defect": AlwaysDefect(),
            **{name: Live(agent=name) for name in rivals},
        }
        return {"self": Sampled()} | {k: Versus(opponents=v) for k, v in opponents.items()}

    def summarize(self, steps: ladle.Trajectory) -> dict[str, ladle.Mean]:
        shares = self.action_space.features(steps.action).mean(axis=(0, 1))
        return {
            "reward_per_step": ladle.Mean(steps.env_reward),
            "opponent_reward_per_step": ladle.Mean(steps.opponent.env_reward),
            "action_entropy": ladle.Mean(jax.scipy.special.entr(shares).sum()),
        }
