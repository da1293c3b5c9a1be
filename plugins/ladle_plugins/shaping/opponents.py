"""Opponents that learn: an agent as it is now, or as it was."""

from collections.abc import Iterator, Mapping

import jax
import jax.numpy as jnp

import ladle
from ladle import kit, setting

USUAL_CAPACITY = 1000

type Everyone = Mapping[str, ladle.Contestant]


@ladle.component
class Learning:
    agent: str | None = setting(
        default=None, doc="Its name. By default the next of several agents, or else oneself."
    )
    spec: ladle.Spec = ladle.wired()

    def check(self) -> Iterator[ladle.Problem]:
        if self.agent is not None and self.agent not in self.spec.agents:
            hint = kit.suggest(self.agent, self.spec.agents)
            yield ladle.Problem("agent", f'no agent is called "{self.agent}". {hint}')

    def among(self, everyone: Everyone) -> ladle.Contestant:
        names = self.spec.agents
        return everyone[self.agent or names[(names.index(self.spec.agent) + 1) % len(names)]]


@ladle.component
class Live(Learning):
    """An agent's present policy."""

    def init(self, everyone: Everyone) -> tuple[()]:
        return ()

    def draw(
        self, state: tuple[()], key: jax.Array, everyone: Everyone, iteration: jax.Array
    ) -> tuple[tuple[()], ladle.Contestant]:
        return state, self.among(everyone)


@ladle.component
class Pool(Learning):
    """An agent's past selves, with their critics, drawn uniformly from those that are kept."""

    capacity: int = setting(
        default=USUAL_CAPACITY, doc="Copies kept.", minimum=1, maximum=1_000_000
    )
    every: int = setting(default=10, doc="Iterations between copies, from the first.", minimum=1)
    per_batch: int = setting(
        default=8,
        doc="Opponents that share the lanes; rollout.num_envs gives each its own.",
        minimum=1,
    )
    live_share: float = setting(
        default=0.0, doc="Of those, the share that are the present agent.", minimum=0, maximum=1
    )

    def check(self) -> Iterator[ladle.Problem]:
        yield from super().check()
        if (lanes := self.spec.rollout.num_envs) % self.per_batch:
            yield ladle.Problem("per_batch", f"{self.per_batch} must divide the {lanes} lanes.")
        if (live := round(self.live_share * self.per_batch, 4)) % 1:
            message = (
                f"is rounded down to {int(live)} of {self.per_batch} opponents. Raise per_batch."
            )
            yield ladle.Problem("live_share", message, warning=live > 1)

    def check_length(self, iterations: int) -> Iterator[ladle.Problem]:
        if self.capacity > max(filled := -(-iterations // self.every), USUAL_CAPACITY):
            message = f"takes memory for {self.capacity:,} copies, but this run makes {filled:,}."
            yield ladle.Problem("capacity", message, warning=True)

    def init(self, everyone: Everyone) -> kit.Ring:
        def blank(leaf: jax.Array) -> jax.Array:
            return jnp.zeros((self.capacity, *leaf.shape), leaf.dtype)

        return kit.Ring.over(jax.tree.map(blank, self.among(everyone).variables))

    def draw(
        self, state: kit.Ring, key: jax.Array, everyone: Everyone, iteration: jax.Array
    ) -> tuple[kit.Ring, ladle.Contestant]:
        live = self.among(everyone)
        present = kit.take(live.variables, None)
        state = jax.lax.cond(
            iteration % self.every == 0, kit.Ring.push, lambda kept, _: kept, state, present
        )
        past = kit.take(state.entries, jax.random.randint(key, (self.per_batch,), 0, state.size))
        is_live = jnp.arange(self.per_batch) < jnp.floor(self.live_share * self.per_batch + 1e-4)
        variables = kit.select(is_live, present, past)
        return state, ladle.Contestant(policy=live.policy, variables=variables, stacked=True)
