"""Recurrent memory for a policy."""

from typing import ClassVar, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import ladle
from ladle_plugins.networks.initializers import orthogonal_blocks
from ladle_plugins.networks.recurrence import Cell, CellState, Weights, advance, recur


class Memory(Protocol):
    """`step` and `unroll` run inside a compact Flax module, and make the same parameters."""

    def begin(self, num_lanes: int) -> ladle.Tree: ...

    def step(self, state: ladle.Tree, features: jax.Array) -> tuple[ladle.Tree, jax.Array]:
        """The next state and the output, from features [B, F]."""

    def unroll(self, state: ladle.Tree, features: jax.Array, first: jax.Array) -> jax.Array:
        """Outputs for features [T, B, F], beginning anew where `first` holds."""


class CellWeights(nn.Module):
    """A cell's parameters. Each gate's recurrent weights start orthogonal."""

    size: int
    num_gates: int

    @nn.compact
    def __call__(self, num_features: int) -> Weights:
        width = self.num_gates * self.size
        return Weights(
            input=self.param("input", nn.initializers.lecun_normal(), (num_features, width)),
            bias=self.param("bias", nn.initializers.zeros, (width,)),
            recurrent=self.param("recurrent", orthogonal_blocks, self.size, self.num_gates),
        )


class Gated(Cell):
    """Makes a `Memory` of a `Cell` that has a size and these two counts."""

    size: int
    num_gates: ClassVar[int]
    num_states: ClassVar[int]

    def begin(self, num_lanes: int) -> CellState:
        return (jnp.zeros((num_lanes, self.size)),) * self.num_states

    def step(self, state: CellState, features: jax.Array) -> tuple[CellState, jax.Array]:
        state = advance(self, self._weights(features), state, features)
        return state, state[0]

    def unroll(self, state: CellState, features: jax.Array, first: jax.Array) -> jax.Array:
        return recur(self, self._weights(features), state, features, first)

    def _weights(self, features: jax.Array) -> Weights:
        return CellWeights(self.size, self.num_gates, name="cell")(features.shape[-1])


@ladle.component
class LSTM(Gated):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997), with a forget gate."""

    size: int = ladle.setting(default=256, doc="The number of units.", minimum=1)
    num_gates: ClassVar[int] = 4
    num_states: ClassVar[int] = 2

    def gates(self, from_input: jax.Array, from_state: jax.Array) -> jax.Array:
        return from_input + from_state

    def update(self, gates: jax.Array, state: CellState) -> CellState:
        # σ(x) = (1 + tanh(x/2))/2, so one tanh squashes all four gates, in one vectorised loop.
        scale = np.repeat(np.array([0.5, 0.5, 1, 0.5], gates.dtype), self.size)
        write, keep, candidate, read = jnp.split(jnp.tanh(gates * scale), 4, axis=-1)
        cell = (1 + keep) / 2 * state[1] + (1 + write) / 2 * candidate
        return (1 + read) / 2 * jnp.tanh(cell), cell


@ladle.component
class GRU(Gated):
    """The gated recurrent unit (Cho et al., 2014). The reset gate acts after the product."""

    size: int = ladle.setting(default=64, doc="The number of units.", minimum=1)
    num_gates: ClassVar[int] = 3
    num_states: ClassVar[int] = 1

    def gates(self, from_input: jax.Array, from_state: jax.Array) -> jax.Array:
        cut = 2 * self.size
        summed = from_input[..., :cut] + from_state[..., :cut]
        return jnp.concatenate([summed, from_input[..., cut:], from_state[..., cut:]], axis=-1)

    def update(self, gates: jax.Array, state: CellState) -> CellState:
        switches, seen, recalled = jnp.split(gates, (2 * self.size, 3 * self.size), axis=-1)
        reset, keep = jnp.split((1 + jnp.tanh(switches / 2)) / 2, 2, axis=-1)
        candidate = jnp.tanh(seen + reset * recalled)
        return (candidate + keep * (state[0] - candidate),)
