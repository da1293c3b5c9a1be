"""Rules that turn gradients into steps."""

from collections.abc import Callable
from typing import Protocol

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

import ladle

# Copying a leaf with more numbers than this costs more than a kernel of its own.
MAX_PACKED = 2**18


class Optimizer(Protocol):
    def at(self, learning_rate: ArrayLike) -> optax.GradientTransformation:
        """The rule at one rate, which must not affect the form of its state.

        Learners `pack` small parameters into one vector, so a step is a few kernels in all.
        """


def pack(tree: ladle.Tree) -> tuple[ladle.Tree, Callable[[ladle.Tree], ladle.Tree]]:
    """A tree as one vector of its small leaves and a list of its large ones, and the way back."""
    leaves, structure = jax.tree.flatten(tree)
    vector, unravel = ravel_pytree([x if x.size <= MAX_PACKED else None for x in leaves])

    def unpack(packed: ladle.Tree) -> ladle.Tree:
        small, large = unravel(packed[0]), iter(packed[1])
        return jax.tree.unflatten(structure, [next(large) if x is None else x for x in small])

    return (vector, [x for x in leaves if x.size > MAX_PACKED]), unpack


def flat(tree: ladle.Tree) -> ladle.Tree:
    return pack(tree)[0]


def descend(
    rule: optax.GradientTransformation,
    state: optax.OptState,
    params: ladle.Tree,
    gradient: ladle.Tree,
    max_norm: float | None = None,
) -> tuple[optax.OptState, ladle.Tree, jax.Array]:
    """One step. Returns the state, the parameters and the unclipped norm."""
    norm = jnp.sqrt(sum(jnp.vdot(leaf, leaf) for leaf in jax.tree.leaves(gradient)))
    if max_norm is not None:
        gradient = optax.tree.scale(max_norm / jnp.maximum(norm, max_norm), gradient)
    step, state = rule.update(gradient, state, params)
    return state, optax.apply_updates(params, step), norm


def _decay(default: float, of: str) -> float:
    doc = f"Decay of the running mean of {of}."
    return ladle.setting(default=default, doc=doc, minimum=0, maximum=0.999999)


def _epsilon(default: float) -> float:
    return ladle.setting(default=default, doc="Keeps the divisor from zero.", above=0)


def _weight_decay(default: float) -> float:
    return ladle.setting(default=default, doc="Decoupled, and scaled by the rate.", minimum=0)


@ladle.component
class Adam:
    """Adam (Kingma and Ba, 2015)."""

    b1: float = _decay(0.9, "gradients")
    b2: float = _decay(0.999, "their squares")
    eps: float = _epsilon(1e-5)

    def at(self, learning_rate: ArrayLike) -> optax.GradientTransformation:
        return optax.adam(learning_rate, self.b1, self.b2, self.eps)


@ladle.component
class AdamW:
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019)."""

    b1: float = _decay(0.9, "gradients")
    b2: float = _decay(0.999, "their squares")
    eps: float = _epsilon(1e-5)
    weight_decay: float = _weight_decay(0.01)

    def at(self, learning_rate: ArrayLike) -> optax.GradientTransformation:
        return optax.adamw(
            learning_rate, self.b1, self.b2, self.eps, weight_decay=self.weight_decay
        )


@ladle.component
class Lion:
    """Steps by the sign of the momentum (Chen et al., 2023)."""

    b1: float = _decay(0.9, "gradients that gives the step")
    b2: float = _decay(0.99, "gradients that is kept")
    weight_decay: float = _weight_decay(0.0)

    def at(self, learning_rate: ArrayLike) -> optax.GradientTransformation:
        return optax.lion(learning_rate, self.b1, self.b2, weight_decay=self.weight_decay)


@ladle.component
class RMSProp:
    """Divides by the running root mean square of gradients."""

    decay: float = _decay(0.99, "squared gradients")
    eps: float = _epsilon(1e-5)

    def at(self, learning_rate: ArrayLike) -> optax.GradientTransformation:
        return optax.rmsprop(learning_rate, self.decay, self.eps, eps_in_sqrt=False)


@ladle.component
class SGD:
    """Gradient descent with momentum."""

    momentum: float = _decay(0.0, "gradients")

    def at(self, learning_rate: ArrayLike) -> optax.GradientTransformation:
        return optax.sgd(learning_rate, self.momentum)
