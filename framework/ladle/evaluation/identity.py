"""Comparison of levels by value, on the host."""

import hashlib
from collections.abc import Sequence

import jax
import numpy as np

from ladle.core.abilities import Identifying, offers
from ladle.core.records import LevelSet
from ladle.core.trees import Tree


def match_levels(env: object, suite: LevelSet, candidates: Tree) -> np.ndarray:
    """A boolean mask [levels] of the levels in `suite` that occur in the stacked `candidates`."""
    if offers(env, Identifying):
        return _match_rows(identify_levels(env, suite), env.identify_levels(candidates))
    queries, references = _flatten_levels(suite.levels), _flatten_levels(candidates)
    if [leaf.shape[1:] for leaf in queries] != [leaf.shape[1:] for leaf in references]:
        return np.zeros(len(suite.names), bool)
    queries = [a.astype(b.dtype, copy=False) for a, b in zip(queries, references, strict=True)]
    # Each leaf, smallest first, rules out candidates, so that few of a large buffer are read whole.
    indices = np.arange(len(references[0]))
    for query, reference in sorted(zip(queries, references, strict=True), key=lambda x: x[1].size):
        indices = indices[_match_rows(_hash_rows([reference[indices]]), _hash_rows([query]))]
    return _match_rows(_hash_rows(queries), _hash_rows([leaf[indices] for leaf in references]))


def identify_levels(env: object, suite: LevelSet) -> Sequence[bytes]:
    """An identifier for each level of `suite`. There are none if `env` has no levels."""
    env = suite.env or env
    if offers(env, Identifying):
        return env.identify_levels(suite.levels)
    return _hash_rows(_flatten_levels(suite.levels))


def hash_suite(env: object, suite: LevelSet) -> str:
    """A digest that is equal for suites with the same levels."""
    digests = sorted(hashlib.sha256(name).digest() for name in identify_levels(env, suite))
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


def _flatten_levels(levels: Tree) -> list[np.ndarray]:
    def convert_leaf(leaf: jax.Array) -> np.ndarray:
        is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(leaf) if is_key else leaf)

    return list(map(convert_leaf, jax.tree.leaves(levels)))


def _hash_rows(leaves: Sequence[np.ndarray]) -> list[bytes]:
    rows = (b"".join(part.tobytes() for part in row) for row in zip(*leaves, strict=True))
    return [hashlib.sha256(row).digest() for row in rows]


def _match_rows(queries: Sequence[bytes], references: Sequence[bytes]) -> np.ndarray:
    known = set(references)
    return np.array([query in known for query in queries], bool)
