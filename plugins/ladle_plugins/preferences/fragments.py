"""Recent steps, and the fragments that can be cut from them."""

import jax
import jax.numpy as jnp

import ladle
from ladle import kit

NUM_RECENT_EPISODES = 10


@ladle.record
class Steps:
    """`judged` is the reward by which a simulated teacher judges, and `picture` is for a person.

    Padding has a `time` of −1, so that it closes no fragment.
    """

    transition: ladle.Transition
    judged: jax.Array
    picture: ladle.Tree
    time: jax.Array
    done: jax.Array


@ladle.record
class Fragments:
    """Steps [..., L]. A short episode is padded at the front with its own first step."""

    steps: Steps
    mask: jax.Array


@ladle.record
class History:
    """A ring of steps [capacity, B], of which the newest `fresh` came after the last round.

    `earned` [B] is each lane's judged return so far, and `returns` those of the episodes that
    ended last, newest first. `num_returns` of them are real.
    """

    ring: kit.Ring
    fresh: jax.Array
    earned: jax.Array
    returns: jax.Array
    num_returns: jax.Array

    @classmethod
    def over(cls, blank: Steps) -> "History":
        none, earned = jnp.int32(0), jnp.zeros(blank.time.shape[1])
        returns = jnp.zeros(NUM_RECENT_EPISODES)
        ring = kit.Ring.over(blank)
        return cls(ring=ring, fresh=none, earned=earned, returns=returns, num_returns=none)

    def extended(self, steps: Steps) -> "History":
        totals = kit.episode_sums(steps.judged, steps.time == 0, self.earned)
        ended = jnp.append(steps.done.ravel()[::-1], jnp.ones(NUM_RECENT_EPISODES, bool))
        (newest,) = jnp.nonzero(ended, size=NUM_RECENT_EPISODES)
        return History(
            ring=self.ring.push(steps),
            fresh=jnp.minimum(self.fresh + len(steps.time), self.ring.capacity),
            earned=totals[-1],
            returns=jnp.append(totals.ravel()[::-1], self.returns)[newest],
            num_returns=jnp.minimum(
                self.num_returns + steps.done.sum(dtype=jnp.int32), NUM_RECENT_EPISODES
            ),
        )

    def typical_reward(self, max_steps: int) -> jax.Array:
        """R̄/T over the latest episodes, or the mean judged reward until one has ended."""
        judged = self.ring.entries.judged
        so_far = judged.sum() / (self.ring.size * judged.shape[1])
        recent = self.returns.sum() / jnp.maximum(self.num_returns, 1) / max_steps
        return jnp.where(self.num_returns > 0, recent, so_far)

    def ends(self, length: int) -> jax.Array:
        """Which steps [capacity, B] close a fragment that is held whole.

        That is `length` steps of one episode, or all of an episode that was shorter.
        """
        steps = self.ring.entries
        held = self.ring.ages[:, None] + jnp.minimum(steps.time + 1, length) <= self.ring.size
        return held & ((steps.time + 1 >= length) | steps.done)

    def is_old(self, places: jax.Array) -> jax.Array:
        return self.ring.ages[places // len(self.earned)] >= self.fresh

    def draw(
        self, key: jax.Array, length: int, shape: tuple[int, ...], fresh: jax.Array | bool
    ) -> jax.Array:
        """The places of uniform fragments; if `fresh`, of those since the last round, if any."""
        allowed = self.ends(length).ravel()
        recent = allowed & ~self.is_old(jnp.arange(allowed.size))
        order = jnp.cumsum(jnp.where(fresh & recent.any(), recent, allowed))
        return jnp.searchsorted(order, jax.random.randint(key, shape, 0, order[-1]), side="right")

    def partners(self, key: jax.Array, places: jax.Array, group: int, length: int) -> jax.Array:
        """For whole episodes of `once` mode, the end of another that was on the same level."""
        steps, (slot, lane) = self.ring.entries, jnp.divmod(places, len(self.earned))
        shift = jax.random.randint(key, places.shape, 1, group)
        start, other = slot - steps.time[slot, lane], lane - lane % group + (lane + shift) % group
        done = steps.done[start[:, None] + jnp.arange(length), other[:, None]]
        return (start + done.argmax(axis=1)) * len(self.earned) + other

    def cut(self, places: jax.Array, length: int) -> Fragments:
        slot, lane = jnp.divmod(places[..., None], len(self.earned))
        back, time = jnp.arange(length)[::-1], self.ring.entries.time[slot, lane]
        slots = (slot - jnp.minimum(back, time)) % self.ring.capacity
        return Fragments(steps=kit.take(self.ring.entries, (slots, lane)), mask=back <= time)
