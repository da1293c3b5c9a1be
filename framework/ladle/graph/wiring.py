"""Giving components their `Spec` and their data."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import jax
import numpy as np

from ladle.core.abilities import LengthDependent, Resolving, offers
from ladle.core.spec import Spec
from ladle.core.trees import replace
from ladle.errors import InputError, blame, within
from ladle.settings import nested, rebuilt


def wire(root: Any, spec: Spec) -> Any:
    """A copy with `spec` in every field that asks for it, at any depth."""

    def given(part: Any, path: str) -> Any:
        fields = [field for field in attrs.fields(type(part)) if "wired" in field.metadata]
        return replace(part, **{field.name: spec for field in fields})

    return rebuilt(root, given)


def with_data(root: Any, key: str) -> Any:
    """A copy in which every component has read its files."""
    return _map_components(
        lambda part: part.with_data() if hasattr(type(part), "with_data") else part, root, key
    )


def resolve_settings(root: Any) -> Any:
    """A copy in which every `Resolving` component has fixed values for its settings."""
    # The class is inspected, because a wrapper forwards the members of its inner component.
    return _map_components(
        lambda part: part.resolve_settings() if offers(type(part), Resolving) else part, root, ""
    )


def assign_lengths(root: Any, lengths: Sequence[tuple[int, int]]) -> Any:
    """A copy in which every `LengthDependent` component knows the run's lengths."""
    return _map_components(
        lambda part: part.with_lengths(lengths) if offers(type(part), LengthDependent) else part,
        root,
        "",
    )


def _map_components(function: Callable[[Any], Any], root: Any, key: str) -> Any:
    """Apply `function` to each component, and report its errors under the component's path."""

    def apply_function(part: Any, path: str) -> Any:
        try:
            with blame(""):
                return function(part)
        except InputError as error:
            raise InputError(*within(path, error.problems)) from error.__cause__

    return rebuilt(root, apply_function, key)


def convert_to_numpy(leaf: Any) -> np.ndarray:
    """An array in C order, or the data of an array of PRNG keys."""
    is_key = isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(leaf) if is_key else leaf, order="C")


def digests(
    root: Any, key: str, flag: tuple[str, bool] = ("pinned", True), salt: bytes = b""
) -> dict[str, str]:
    """A hash of each component's `loaded` arrays that have `flag`, if any do, by recipe path."""
    found = {}
    for path, part in [(key, root), *((path, part) for path, _, part in nested(root, key))]:
        fields = [field for field in attrs.fields(type(part)) if flag in field.metadata.items()]
        if arrays := jax.tree.leaves([getattr(part, field.name) for field in fields]):
            digest = hashlib.sha256(salt)
            for array in arrays:
                digest.update(convert_to_numpy(array).reshape(-1).view(np.uint8).data)
            found[path] = digest.hexdigest()
    return found
