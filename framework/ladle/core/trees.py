"""Frozen attrs classes as pytrees, and the few operations on whole trees."""

import inspect
import math
import typing
from collections.abc import Callable, Iterable
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, dataclass_transform

import attrs
import jax
import jax.numpy as jnp

from ladle.settings import expand_type_aliases, resolve_fields, setting, slot

type Tree = Any


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(setting, slot))
def component[T](cls: type[T]) -> type[T]:
    """Make a class a frozen, keyword-only pytree whose fields are its recipe schema.

    Floats and nested components are traced. Integers, flags, strings and paths are static.
    """
    return _register(attrs.frozen(cls, kw_only=True, field_transformer=_with_true_floats))


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(attrs.field,))
def record[T](cls: type[T]) -> type[T]:
    """Make a class a frozen, keyword-only pytree of arrays, for state and results."""
    return _register(attrs.frozen(cls, kw_only=True, eq=False))


def component_of(function: Callable[..., Any], num_inputs: int, **members: Any) -> type:
    """A component that is called with a function's first inputs, and has the rest as settings."""
    parameters = list(inspect.signature(function).parameters.values())[num_inputs:]
    hints = typing.get_type_hints(function)

    def call(self: Any, *inputs: Any) -> Any:
        return function(*inputs, **{p.name: getattr(self, p.name) for p in parameters})

    members |= {
        "__doc__": function.__doc__,
        "__module__": function.__module__,
        "__annotations__": {p.name: hints.get(p.name, type(p.default)) for p in parameters},
        "__call__": call,
    }
    for p in parameters:
        members[p.name] = setting() if p.default is p.empty else setting(default=p.default)
    return component(type(function.__name__, (), members))


def static(**options: Any) -> Any:
    """A field of a record that holds a hashable object instead of arrays."""
    return attrs.field(metadata={"static": True}, **options)


def replace[T](instance: T, **changes: Any) -> T:
    """A copy of a component, record or recipe with some fields changed."""
    return attrs.evolve(typing.cast(Any, instance), **changes)


def select[T](mask: jax.Array, chosen: T, other: T) -> T:
    """`jnp.where` over two trees, with `mask` aligned to the leading axes of each leaf."""

    def where(a: jax.Array, b: jax.Array) -> jax.Array:
        return jnp.where(jnp.expand_dims(mask, range(jnp.ndim(mask), jnp.ndim(a))), a, b)

    return jax.tree.map(where, chosen, other)


def take[T](tree: T, index: Any) -> T:
    """Index every leaf of a tree."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def put[T](tree: T, index: jax.Array, new: T) -> T:
    """Replace one entry along the leading axis of every leaf. `index` must be in range."""
    return jax.tree.map(lambda a, b: jax.lax.dynamic_update_index_in_dim(a, b, index, 0), tree, new)


def zeros[T](shapes: T) -> T:
    """Arrays of zeros for a tree of shapes."""
    return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)


def strong[T](tree: T) -> T:
    """Pin Python scalars and weakly typed arrays to their dtypes, as carried state needs."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), tree)


def is_prng_key(leaf: Any) -> bool:
    """Whether an array, or the shape of one, holds typed PRNG keys."""
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def unwrap_keys[T](tree: T) -> T:
    """The tree with each array of typed PRNG keys replaced by its uint32 data."""
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if is_prng_key(leaf) else leaf, tree)


def num_bytes(tree: Tree) -> int:
    """Of arrays or their shapes. Python numbers count for nothing."""
    arrays = [leaf for leaf in jax.tree.leaves(tree) if hasattr(leaf, "dtype")]
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in arrays)


def named_leaves(tree: Tree) -> dict[str, Any]:
    """The leaves of a tree by their paths, as in `variables/params/actor/kernel`."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}


def _with_true_floats(_: type, fields: list[Any]) -> list[Any]:
    """A float setting that is given as 1 must not be traced as an integer."""

    def widen(value: Any) -> Any:
        return float(value) if type(value) is int else value

    def is_float(field: Any) -> bool:
        # With `from __future__ import annotations`, an annotation is still a string here.
        return expand_type_aliases(field.type) in (float, float | None, "float", "float | None")

    return [field.evolve(converter=widen) if is_float(field) else field for field in fields]


class _Table(dict[str, Any]):
    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def _hashable(value: Any) -> Any:
    return _Table(value) if isinstance(value, dict) else value


def _is_static(annotation: Any) -> bool:
    origin = typing.get_origin(annotation)
    if origin in (tuple, dict, frozenset, UnionType, typing.Union):
        return all(map(_is_static, typing.get_args(annotation)))
    return origin is Literal or annotation in (int, bool, str, Path, NoneType, ...)


def _register[T](cls: type[T]) -> type[T]:
    fields = resolve_fields(typing.cast(Any, cls))
    fixed = [f.name for f in fields if "static" in f.metadata or _is_static(f.type)]
    traced = [f.name for f in fields if f.name not in fixed]

    def flatten(self: T) -> tuple[list[Any], tuple[Any, ...]]:
        return [getattr(self, n) for n in traced], tuple(_hashable(getattr(self, n)) for n in fixed)

    def flatten_with_keys(self: T) -> tuple[list[Any], tuple[Any, ...]]:
        children, constants = flatten(self)
        return list(zip(map(jax.tree_util.GetAttrKey, traced), children, strict=True)), constants

    def unflatten(constants: tuple[Any, ...], children: Iterable[Any]) -> T:
        # JAX rebuilds trees around placeholders, which must not meet converters or validators.
        self = object.__new__(cls)
        for name, value in zip(fixed + traced, (*constants, *children), strict=True):
            object.__setattr__(self, name, value)
        return self

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    return cls
