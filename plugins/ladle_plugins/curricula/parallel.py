"""Replayed, new and mutated levels in one rollout."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

import ladle
from ladle import kit
from ladle_plugins.curricula.replay import MUTATED, NEW, REPLAYED, Played, Replay, ReplayState

BLOCKS = np.array([REPLAYED, NEW, MUTATED], np.int32)


@ladle.component
class ParallelPLR(Replay):
    """Parallel PLR, or with a mutator parallel ACCEL (Jiang et al., 2023).

    Equal blocks of lanes play replayed levels, new ones, and children of the replayed. Until the
    buffer has its minimum fill they are all new.
    """

    exploratory_updates: bool = ladle.setting(default=False, doc="Train on every block.")

    @property
    def batch_size(self) -> int:
        return self.spec.num_levels // len(self.origins)

    @property
    def trained_levels(self) -> int:
        return self.spec.num_levels if self.exploratory_updates else self.batch_size

    def check(self) -> Iterator[ladle.Problem]:
        yield from super().check()
        if self.spec.num_levels % (blocks := len(self.origins)):
            multiple = blocks * self.spec.rollout.lanes_per_level
            message = (
                f"plays {blocks} equal blocks. Make rollout.num_envs a multiple of {multiple}."
            )
            yield ladle.Problem("", message)

    def propose(
        self, state: ReplayState, key: jax.Array, progress: jax.Array
    ) -> tuple[ReplayState, ladle.Plan]:
        buffer, size, ready = state.buffer, self.batch_size, self.is_ready(state.buffer)
        new_key, replay_key, mutation_key = jax.random.split(key, 3)

        def mixed() -> ladle.Tree:
            ledger, replayed = self.replayed(buffer, replay_key)
            drawn, fresh = (
                ladle.replace(buffer, ledger=ledger),
                self.spec.sample_levels(new_key, size),
            )
            blocks = [replayed, self.unplayed(drawn, fresh)]
            if self.mutator:
                children = self.children(mutation_key, replayed.levels)
                blocks.append(self.unplayed(drawn, children, offset=size))
            return ledger, jax.tree.map(lambda *parts: jnp.concatenate(parts), *blocks)

        def all_new() -> ladle.Tree:
            return buffer.ledger, self.unplayed(buffer, self.spec.sample_levels(new_key))

        ledger, batch = jax.lax.cond(ready, mixed, all_new)
        origin = jnp.where(ready, self._blocks.repeat(size), NEW)
        state = ladle.replace(state, buffer=ladle.replace(buffer, ledger=ledger))
        return state, batch.plan(origin, self.exploratory_updates or ready)

    def observe(
        self, state: ReplayState, plan: ladle.Plan, score: ladle.Score
    ) -> tuple[ReplayState, ladle.Metrics]:
        buffer, metrics = self.offer(state.buffer, plan, score)
        as_planned = jnp.asarray(plan.origin) == self._blocks.repeat(self.batch_size)
        latest = Played(levels=plan.levels, score=score.value, valid=score.valid & as_planned)
        places = np.arange(self.spec.num_levels).reshape(-1, self.batch_size)
        played = kit.take(latest, places[np.argsort(self._blocks)])
        return ladle.replace(state, buffer=buffer, played=played), metrics

    @property
    def _blocks(self) -> np.ndarray:
        return BLOCKS[: len(self.origins)]
