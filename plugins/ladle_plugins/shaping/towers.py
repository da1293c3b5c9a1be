"""Networks with one output for each action, for an actor or for a critic."""

from collections.abc import Iterator
from typing import Protocol

import flax.linen as nn
import jax

import ladle
from ladle_plugins.networks.memory import GRU
from ladle_plugins.networks.products import dot_general


class Tower(Protocol):
    """`step` and `unroll` run inside a compact Flax module, and make the same parameters."""

    def begin(self, num_lanes: int) -> ladle.Tree: ...

    def step(self, memory: ladle.Tree, inputs: jax.Array) -> tuple[ladle.Tree, jax.Array]: ...

    def unroll(self, memory: ladle.Tree, inputs: jax.Array, first: jax.Array) -> jax.Array: ...


@ladle.component
class Recurrent:
    """A dense layer with ReLU, perhaps a second without, and a GRU, as in the LOQA paper."""

    size: int = ladle.setting(default=64, doc="Units of each layer.", minimum=1)
    num_layers: int = ladle.setting(default=1, doc="Dense layers first.", minimum=1, maximum=2)
    spec: ladle.Spec = ladle.wired()

    def begin(self, num_lanes: int) -> ladle.Tree:
        return GRU(size=self.size).begin(num_lanes)

    def step(self, memory: ladle.Tree, inputs: jax.Array) -> tuple[ladle.Tree, jax.Array]:
        memory, features = GRU(size=self.size).step(memory, self._encode(inputs))
        return memory, _head(self.spec, features)

    def unroll(self, memory: ladle.Tree, inputs: jax.Array, first: jax.Array) -> jax.Array:
        return _head(self.spec, GRU(size=self.size).unroll(memory, self._encode(inputs), first))

    def _encode(self, inputs: jax.Array) -> jax.Array:
        features = nn.relu(_dense(inputs, self.size))
        return _dense(features, self.size) if self.num_layers == 2 else features


class Memoryless:
    def __call__(self, inputs: jax.Array) -> jax.Array:
        raise NotImplementedError

    def begin(self, num_lanes: int) -> tuple[()]:
        return ()

    def step(self, memory: tuple[()], inputs: jax.Array) -> tuple[tuple[()], jax.Array]:
        return memory, self(inputs)

    def unroll(self, memory: tuple[()], inputs: jax.Array, first: jax.Array) -> jax.Array:
        return self(inputs)


@ladle.component
class Plain(Memoryless):
    """Dense layers with ReLU."""

    sizes: tuple[int, ...] = ladle.setting(default=(16, 16), doc="Hidden layers.", minimum=1)
    spec: ladle.Spec = ladle.wired()

    def __call__(self, inputs: jax.Array) -> jax.Array:
        for size in self.sizes:
            inputs = nn.relu(_dense(inputs, size))
        return _head(self.spec, inputs)


@ladle.component
class Table(Memoryless):
    """A row for each of a matrix game's five states, zero at first. It ignores the time."""

    spec: ladle.Spec = ladle.wired()

    def check(self) -> Iterator[ladle.Problem]:
        if not hasattr(self.spec.env, "tabulate"):
            yield ladle.Problem(
                "", 'needs a game with few states, such as "matrix_game". Use "gru".'
            )

    def __call__(self, inputs: jax.Array) -> jax.Array:
        env, (obs,) = self.spec.env, self.spec.obs.leaves
        table = nn.Dense(env.action_space.num_actions, False, kernel_init=nn.initializers.zeros)
        return table(env.tabulate(inputs[..., : obs.size]))


def _dense(inputs: jax.Array, size: int) -> jax.Array:
    rows = nn.Dense(size, dot_general=dot_general)(inputs.reshape(-1, inputs.shape[-1]))
    return rows.reshape(*inputs.shape[:-1], size)


def _head(spec: ladle.Spec, features: jax.Array) -> jax.Array:
    return _dense(features, spec.env.action_space.num_actions)
