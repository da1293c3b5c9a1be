"""What any method of a component must obey."""

import copy
from collections.abc import Callable
from typing import Any

import attrs
import jax
import jax.numpy as jnp
import numpy as np

from ladle.core.devices import briefly
from ladle.core.trees import Tree, named_leaves, take
from ladle.errors import explain
from ladle.graph.contracts import signature
from ladle.graph.state import AgentParts
from ladle.settings import rebuilt, schema

# Summing in another order moves a value by this share of the largest in its array.
TOLERANCE = 1e-3

# Adam turns the rounding of a gradient that should be 0 into whole steps, of about this much.
ADAM_SLACK = 5e-3

PURE = (
    "Use only the arguments and `jax.numpy`: no NumPy or `random` on traced values, no counters "
    "or caches, and no Python `if` on an array or a float setting."
)


def expect_close(found: Tree, expected: Tree, fault: str, fix: str, slack: float = 1e-5) -> None:
    have, want = (named_leaves(jax.tree.map(_as_numbers, tree)) for tree in (found, expected))
    for name in want | have:
        a, b = have.get(name, np.zeros(0)), want.get(name, np.zeros(0))
        largest = np.abs(b[np.isfinite(b)]).max(initial=0)
        scale = max(largest * TOLERANCE, slack) * (b.dtype.kind == "f")
        if a.shape != b.shape or not np.allclose(a, b, rtol=0, atol=scale, equal_nan=True):
            gap = f" by {np.abs(1.0 * a - b).max():.3g}" if a.shape == b.shape else " in shape"
            raise AssertionError(f"{fault}: {name or 'the result'} differs{gap}. {fix}")


def expect_finite(tree: Tree, what: str, fix: str) -> None:
    for name, leaf in named_leaves(jax.tree.map(_as_numbers, tree)).items():
        if not np.isfinite(leaf).all():
            raise AssertionError(f"{what} {name} is NaN or infinite. {fix}".replace("  ", " "))


def expect_lawful(
    name: str, method: Callable[..., Tree], part: Any, *arguments: Tree
) -> tuple[Callable[..., Tree], Tree]:
    """`method(part, *arguments)` traces once, and is the same eager, jitted and vmapped.

    Returns the jitted method, and its result.
    """
    traces: list[None] = []

    def counted(*inputs: Tree) -> Tree:
        traces.append(None)
        return method(*inputs)

    def attempt(how: str, call: Callable[[], Tree]) -> Tree:
        try:
            return call()
        except Exception as error:
            raise AssertionError(f"{name} fails {how} with {explain(error)}. {PURE}") from error

    jitted = briefly(counted)
    result = attempt("under jit", lambda: jitted(part, *arguments))
    attempt("under jit", lambda: jitted(_remade(part), *arguments))
    if len(traces) > 1:
        raise AssertionError(
            f"{name} is traced anew for an equal component, so every run would compile. Each "
            "static field must be hashable and equal to itself, and each float a `float` setting."
        )

    eager = attempt("without jit", lambda: method(part, *arguments))
    expect_close(eager, result, f"{name} gives other results without jit", PURE, ADAM_SLACK)
    batched = briefly(jax.vmap(lambda part, inputs: method(part, *inputs), (None, 0), axis_size=2))
    pairs = briefly(lambda tree: jax.tree.map(lambda x: jnp.stack([x, x]), tree))(arguments)
    both = attempt("under vmap, as a sweep runs it,", lambda: batched(part, pairs))
    second = take(jax.device_get(both), 1)
    expect_close(second, result, f"{name} gives other results under vmap", PURE, ADAM_SLACK)
    return jitted, result


def expect_stable(name: str, after: Tree, before: Tree) -> None:
    have, want = signature(after), signature(before)
    for path in want | have:
        if have.get(path) != want.get(path):
            raise AssertionError(
                f"{name} changes the form of its state: {path or 'it'} was {want.get(path)}, "
                f"and is {have.get(path)}. Give everything its final shape and dtype at the start."
            )


def _remade(part: Any) -> Any:
    """As a second run of a sweep would have it: other floats, and settings that are new objects."""

    def renewed(owner: Any, _: str) -> Any:
        plain = (field.name for field in schema(type(owner)) if "kind" not in field.metadata)
        return attrs.evolve(owner, **{name: copy.deepcopy(getattr(owner, name)) for name in plain})

    is_component = attrs.has(type(part)) and not isinstance(part, AgentParts)
    part = rebuilt(part, renewed) if is_component else part
    return jax.tree.map(lambda x: x * 0.999 if type(x) is float else x, part)


def _as_numbers(leaf: Any) -> np.ndarray:
    is_key = hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    array = np.asarray(jax.random.key_data(leaf) if is_key else leaf)
    return array.astype(float) if jnp.issubdtype(array.dtype, jnp.floating) else array
