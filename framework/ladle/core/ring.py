"""A store that keeps the newest entries."""

import jax
import jax.numpy as jnp

from ladle.core.trees import Tree, record


@record
class Ring:
    """`entries` has leaves [capacity, ...]. The newest `size` of them lie just before `head`."""

    entries: Tree
    head: jax.Array
    size: jax.Array

    @classmethod
    def over(cls, blank: Tree) -> "Ring":
        return cls(entries=blank, head=jnp.int32(0), size=jnp.int32(0))

    @property
    def capacity(self) -> int:
        return len(jax.tree.leaves(self.entries)[0])

    @property
    def ages(self) -> jax.Array:
        """For each slot, how many entries are newer. It is at least `size` for an empty one."""
        return (self.head - 1 - jnp.arange(self.capacity)) % self.capacity

    def push(self, new: Tree) -> "Ring":
        """Add entries [n, ...]. The capacity must be a multiple of n, so that no write wraps."""
        count = len(jax.tree.leaves(new)[0])
        if self.capacity % count:
            raise ValueError(f"a ring of {self.capacity} cannot take {count} entries at a time")
        entries = jax.tree.map(
            lambda old, x: jax.lax.dynamic_update_slice_in_dim(
                old, x.astype(old.dtype), self.head, 0
            ),
            self.entries,
            new,
        )
        size = jnp.minimum(self.size + count, self.capacity)
        return Ring(entries=entries, head=(self.head + count) % self.capacity, size=size)
