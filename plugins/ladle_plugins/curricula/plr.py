"""Prioritised level replay, with its robust form and ACCEL."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp

import ladle
from ladle import kit
from ladle_plugins.curricula.replay import MUTATED, NEW, REPLAYED, Played, Replay, ReplayState


@ladle.component
class PLR(Replay):
    """Prioritised level replay (Jiang et al., 2021): keeps and replays levels that score well.

    Without exploratory updates it is robust PLR. With a mutator it is ACCEL (Parker-Holder et
    al., 2022): each replay is followed by an iteration on one child of each replayed level.
    """

    replay_probability: float = ladle.setting(
        default=0.8, doc="The chance that an iteration replays.", minimum=0, maximum=1
    )

    def check(self) -> Iterator[ladle.Problem]:
        yield from super().check()
        if not self.exploratory_updates and self.replay_probability == 0:
            message = "is 0 and exploratory_updates is false, so nothing is learned. Change one."
            yield ladle.Problem("replay_probability", message)

    def estimate_learning_iterations(
        self, state: ReplayState, iteration_count: jax.Array
    ) -> jax.Array:
        if self.exploratory_updates:
            return iteration_count
        # With a mutator, a replay takes a second iteration for the children.
        probability = self.replay_probability
        return iteration_count * probability / (1 + probability if self.mutator else 1)

    def propose(
        self, state: ReplayState, key: jax.Array, progress: jax.Array
    ) -> tuple[ReplayState, ladle.Plan]:
        buffer, count = state.buffer, self.spec.num_levels
        coin, key = jax.random.split(key)
        replay = self.is_ready(buffer) & jax.random.bernoulli(coin, self.replay_probability)
        origin = jnp.where(replay, REPLAYED, NEW).astype(jnp.int32)

        def unplayed(levels: ladle.Tree) -> ladle.Tree:
            return buffer.ledger, self.unplayed(buffer, levels)

        branches = [
            lambda: unplayed(self.spec.sample_levels(key)),
            lambda: self.replayed(buffer, key),
        ]
        if self.mutator:
            origin = jnp.where(state.last_origin == REPLAYED, MUTATED, origin)
            parents = kit.take(state.played.levels, REPLAYED)
            branches.append(lambda: unplayed(self.children(key, parents)))
        ledger, batch = jax.lax.switch(origin, branches)

        plan = batch.plan(jnp.full(count, origin), self.exploratory_updates or origin == REPLAYED)
        return ladle.replace(
            state, buffer=ladle.replace(buffer, ledger=ledger), last_origin=origin
        ), plan

    def observe(
        self, state: ReplayState, plan: ladle.Plan, score: ladle.Score
    ) -> tuple[ReplayState, ladle.Metrics]:
        buffer, metrics = self.offer(state.buffer, plan, score)
        latest = Played(levels=plan.levels, score=score.value, valid=score.valid)
        played = kit.put(state.played, state.last_origin, latest)
        return ladle.replace(state, buffer=buffer, played=played), metrics
