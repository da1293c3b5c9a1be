"""Backpropagation through time for any gated cell, with little left inside the loops.

Autodiff of a scan adds to the weights' gradient at every step, in a thin product that is bound
by memory. Here the backward scan carries only the state's gradient. The input's projection and
the weights' gradients are each one large product outside it.
"""

from functools import partial
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp

import ladle
from ladle_plugins.networks.products import weight_gradient

type CellState = tuple[jax.Array, ...]
"""Arrays [B, H], of which the first is the output."""


class Weights(NamedTuple):
    input: jax.Array
    bias: jax.Array
    recurrent: jax.Array


class Cell(Protocol):
    def gates(self, from_input: jax.Array, from_state: jax.Array) -> jax.Array:
        """The gates before squashing. Must be linear, and act on the last axis alone."""

    def update(self, gates: jax.Array, state: CellState) -> CellState:
        """The next state. Should be cheap, as the backward pass repeats it."""


def advance(cell: Cell, weights: Weights, state: CellState, features: jax.Array) -> CellState:
    """One step on features [B, F]."""
    return cell.update(_gates(cell, weights, state, features @ weights.input), state)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def recur(
    cell: Cell, weights: Weights, state: CellState, features: jax.Array, first: jax.Array
) -> jax.Array:
    """The outputs [T, B, H] of `advance` over time, with the state zeroed where `first` holds."""
    return _forward(cell, weights, state, features, first)[0]


def _gates(cell: Cell, weights: Weights, state: CellState, projected: jax.Array) -> jax.Array:
    return cell.gates(projected + weights.bias, state[0] @ weights.recurrent)


def _restart(first: jax.Array, state: CellState) -> CellState:
    return tuple(jnp.where(first[:, None], 0, part) for part in state)


def _forward(
    cell: Cell, weights: Weights, state: CellState, features: jax.Array, first: jax.Array
) -> tuple[jax.Array, ladle.Tree]:
    def step(before: CellState, inputs: ladle.Tree) -> tuple[CellState, ladle.Tree]:
        projected, last = inputs
        gates = _gates(cell, weights, before, projected)
        state = cell.update(gates, before)
        return _restart(last, state), (state[0], gates, before)

    inputs = (features @ weights.input, jnp.roll(first, -1, axis=0))
    _, (outputs, gates, before) = jax.lax.scan(step, _restart(first[0], state), inputs)
    return outputs, (weights, features, gates, before, first)


def _backward(cell: Cell, saved: ladle.Tree, d_outputs: jax.Array) -> ladle.Tree:
    weights, features, gates, before, first = saved
    transposed = weights.recurrent.T

    def sources(d_gates: jax.Array) -> tuple[jax.Array, jax.Array]:
        shape = jax.ShapeDtypeStruct((*d_gates.shape[:-1], len(transposed)), d_gates.dtype)
        return jax.linear_transpose(cell.gates, shape, shape)(d_gates)

    def step(d_state: CellState, inputs: ladle.Tree) -> tuple[CellState, jax.Array]:
        d_output, gates, before, first = inputs
        _, pull_back = jax.vjp(cell.update, gates, before)
        d_gates, d_before = pull_back((d_state[0] + d_output, *d_state[1:]))
        through_weights = sources(d_gates)[1] @ transposed
        return _restart(first, (d_before[0] + through_weights, *d_before[1:])), d_gates

    at_rest = tuple(jnp.zeros_like(part[0]) for part in before)
    inputs = (d_outputs, gates, before, first)
    d_state, d_gates = jax.lax.scan(step, at_rest, inputs, reverse=True)
    d_from_input, d_from_state = sources(d_gates)
    d_weights = Weights(
        input=weight_gradient(features, d_from_input),
        bias=d_from_input.sum(axis=(0, 1)),
        recurrent=weight_gradient(before[0], d_from_state),
    )
    return d_weights, d_state, d_from_input @ weights.input.T, None


recur.defvjp(_forward, _backward)
