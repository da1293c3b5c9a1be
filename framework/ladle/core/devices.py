"""Splitting lanes over devices. The project's only collectives are here.

Everything outside `Devices.map` and `Devices.mean` is replicated, so random draws and
minibatches do not depend on the number of devices.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import attrs
import jax
import jax.numpy as jnp
from jax.experimental.scheduling_groups import xla_metadata_call
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ladle.core.trees import Tree, select, take, zeros

AXIS = "lane"

# Parts of a batch that are this small stay in a CPU's cache, and still make efficient products.
MIN_PART_LANES, MIN_PART_STEPS = 32, 2048

# On a CPU, level 1 compiles sooner than XLA's default, and small networks run faster too.
CPU_OPTIONS = {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}

BRIEF_CPU_OPTIONS = {"xla_backend_optimization_level": 0}


def briefly(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit` on the default device, for a program that is not worth the time to optimise."""
    return Devices(tuple(jax.local_devices()[:1])).jit(function, brief=True, **options)


@attrs.frozen
class Devices:
    """The devices that share a run."""

    members: tuple[Any, ...]

    def __len__(self) -> int:
        return len(self.members)

    @property
    def platform(self) -> str:
        return self.members[0].platform

    @property
    def per_host(self) -> int:
        return len(self) // len({device.process_index for device in self.members})

    @property
    def replicated(self) -> NamedSharding:
        return NamedSharding(Mesh(self.members, (AXIS,)), PartitionSpec())

    def place(self, tree: Tree) -> Tree:
        """The tree on every device. An array that it holds several times is sent once."""
        distinct = {id(leaf): leaf for leaf in jax.tree.leaves(tree)}
        placed = self.send(distinct, may_alias=True)
        return jax.tree.map(lambda leaf: placed[id(leaf)], tree)

    def send(self, tree: Tree, may_alias: bool = False) -> Tree:
        """A copy on every device. All hosts must pass the same values."""
        if self.replicated.is_fully_addressable:
            return jax.device_put(tree, self.replicated, may_alias=may_alias)
        # `device_put` would gather every host's values to compare them.
        return self.jit(_same, brief=True, out_shardings=self.replicated)(tree)

    def jit(self, function: Callable[..., Any], *, brief: bool = False, **options: Any) -> Any:
        """`jax.jit` for a whole program. A `brief` one is not worth the time to optimise."""
        for_cpu = BRIEF_CPU_OPTIONS if brief else CPU_OPTIONS
        chosen = for_cpu if self.platform == "cpu" else None
        return jax.jit(function, compiler_options=chosen, **options)

    def in_turn(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        """A few small, independent kernels as one task.

        When more than eight tasks are ready XLA wakes another core, which costs more than they do.
        """
        on_cpu = self.platform == "cpu"
        return xla_metadata_call(function, inlineable="false") if on_cpu else function

    def cond(
        self, condition: jax.Array, yes: Callable[..., Tree], no: Callable[..., Tree], *inputs: Tree
    ) -> Tree:
        """`lax.cond` for small work. A GPU would ask the host, so it computes both sides."""
        if self.platform == "cpu":
            return jax.lax.cond(condition, yes, no, *inputs)
        return select(condition, yes(*inputs), no(*inputs))

    def map(self, function: Callable[[Tree, Tree], Tree], shared: Tree, lanes: Tree) -> Tree:
        """`function(shared, lanes)`, where lanes are independent and on axis 1 of every leaf.

        The results have their lanes on axis 1 too.
        """

        def join(part: jax.Array) -> jax.Array:
            # A gather along axis 1 would leave transposed arrays for every later step to undo.
            parts = jax.lax.all_gather(part, AXIS).swapaxes(0, 1)
            return parts.reshape(len(part), len(self) * part.shape[1], *part.shape[2:])

        return self._split(function, lambda out: jax.tree.map(join, out), shared, lanes)

    def mean(
        self,
        function: Callable[[Tree, Tree], Tree],
        shared: Tree,
        lanes: Tree,
        parts: int | Literal["auto"] = "auto",
    ) -> Tree:
        """`function(shared, lanes)`, where each result is a mean over axis 1, as a gradient is.

        Each device takes its lanes in up to so many `parts`, one after the other.
        """

        def in_parts(shared: Tree, lanes: Tree) -> Tree:
            shapes = [leaf.shape for leaf in jax.tree.leaves(lanes)]
            steps, width = max(shape[0] for shape in shapes), math.gcd(*(s[1] for s in shapes))
            count = self._count_parts(steps, width) if parts == "auto" else math.gcd(parts, width)
            return _averaged(partial(function, shared), lanes, count)

        return self._split(in_parts, lambda out: jax.lax.pmean(out, AXIS), shared, lanes)

    def _count_parts(self, steps: int, width: int) -> int:
        most = min(width // MIN_PART_LANES, steps * width // MIN_PART_STEPS)
        fitting = (count for count in range(1, most + 1) if width % count == 0)
        return max(fitting, default=1) if self.platform == "cpu" else 1

    def _split(
        self,
        function: Callable[[Tree, Tree], Tree],
        join: Callable[[Tree], Tree],
        shared: Tree,
        lanes: Tree,
    ) -> Tree:
        if len(self) == 1 or any(x.shape[1] % len(self) for x in jax.tree.leaves(lanes)):
            return function(shared, lanes)

        # An empty operand of `shard_map` crashes jaxlib 0.11.2's compiler. So empty inputs are
        # recreated inside, and `jit` keeps empty constants from being hoisted into operands.
        leaves, structure = jax.tree.flatten((shared, lanes))
        empty = {n: jax.typeof(leaf) for n, leaf in enumerate(leaves) if not jnp.size(leaf)}

        @jax.jit
        def local(operands: dict[int, jax.Array]) -> Tree:
            inputs = operands | zeros(empty)
            shared, lanes = jax.tree.unflatten(structure, [inputs[n] for n in range(len(leaves))])
            index = jax.lax.axis_index(AXIS)

            def own(whole: jax.Array) -> jax.Array:
                share = whole.shape[1] // len(self)
                return jax.lax.dynamic_slice_in_dim(whole, index * share, share, 1)

            return join(function(shared, jax.tree.map(own, lanes)))

        # With check_vma on, gradients of `shared` would arrive already summed over devices.
        whole = self.replicated
        return jax.shard_map(
            local, mesh=whole.mesh, in_specs=whole.spec, out_specs=whole.spec, check_vma=False
        )({n: leaf for n, leaf in enumerate(leaves) if n not in empty})


def _averaged(function: Callable[[Tree], Tree], lanes: Tree, count: int) -> Tree:
    if count == 1:
        return function(lanes)
    traced_once = jax.jit(function)

    def add(total: Tree, part: Tree) -> tuple[Tree, None]:
        return jax.tree.map(lambda so_far, x: so_far + x / count, total, traced_once(part)), None

    parts = jax.tree.map(
        lambda x: jnp.moveaxis(x.reshape(len(x), count, x.shape[1] // count, *x.shape[2:]), 1, 0),
        lanes,
    )
    return jax.lax.scan(add, zeros(traced_once.eval_shape(take(parts, 0))), parts)[0]


def _same(tree: Tree) -> Tree:
    return tree
