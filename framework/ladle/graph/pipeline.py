"""A recipe as pure functions."""

from collections.abc import Sequence
from functools import partial

import jax

from ladle.core.records import Variables
from ladle.core.trees import is_prng_key, record
from ladle.errors import InputError, Problem
from ladle.graph.state import Parts, State, init
from ladle.graph.step import step


@record
class Pipeline:
    """Wired components. It is a pytree, and its methods may be jitted and vmapped."""

    parts: Parts

    @jax.jit
    def init(self, key: jax.Array, variables: Sequence[Variables] = ()) -> State:
        """The state before training, with each agent's `variables` if they are given.

        `ladle run` passes `jax.random.key(run.seed)`.
        """
        typed_key = key if is_prng_key(key) else jax.random.wrap_key_data(key)
        return init(self.parts, typed_key, variables)

    @partial(jax.jit, static_argnames="iterations")
    def train(self, state: State, iterations: int) -> tuple[State, dict[str, jax.Array]]:
        """Train for so many iterations. Each metric has one value for each, NaN if it had none."""
        if self.parts.interludes:
            raise InputError(Problem("reward", "needs the host between iterations. Use ladle.run."))
        traced_once = jax.jit(step)
        state, tallies = jax.lax.scan(
            lambda state, _: traced_once(state, self.parts), state, length=iterations
        )
        return state, {k: x for k, x in tallies.means().items() if not k.startswith("count/")}
