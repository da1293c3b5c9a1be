"""Keeping the hosts of one run in step. Each must make the same calls in the same order."""

import itertools
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from jax._src import distributed
from jax.experimental import multihost_utils

from ladle.errors import RunError, explain
from ladle.recipe.sections import Hosts

ELSEWHERE = "Another host has failed. Its own output says why."

# A host that has died is noticed by its missing heartbeat, long before this.
MAX_WAIT_SECONDS = 7 * 24 * 3600

_barrier_numbers = itertools.count()


def gather(hosts: Hosts, *numbers: int) -> np.ndarray:
    """Every host's numbers, as [numbers, hosts]."""
    own = np.array([numbers], np.int32)
    return (multihost_utils.process_allgather(own, tiled=True) if hosts.count > 1 else own).T


def wait_for_hosts(hosts: Hosts, timeout_seconds: int = MAX_WAIT_SECONDS) -> None:
    """A barrier. A collective cannot serve as one: the first on a CPU waits only 30 seconds."""
    if hosts.count == 1:
        return
    # JAX has no public name for the client of its coordination service.
    client: Any = distributed.global_state.client
    try:
        client.wait_at_barrier(f"ladle/{next(_barrier_numbers)}", 1000 * timeout_seconds)
    except RuntimeError as error:
        raise RunError(
            f"Another host has failed, or did not arrive within {timeout_seconds} seconds "
            f"(hosts.patience): {explain(error)}"
        ) from error


@contextmanager
def together(hosts: Hosts) -> Iterator[list[str]]:
    """A block that fails on all hosts or on none. All must put the same facts in its list."""
    facts: list[str] = []
    try:
        yield facts
    except Exception:
        with suppress(RunError):
            wait_for_hosts(hosts, hosts.patience)
            gather(hosts, -1)
        raise
    wait_for_hosts(hosts, hosts.patience)
    (marks,) = gather(hosts, zlib.crc32(repr(facts).encode()) >> 1)
    if marks.min() < 0:
        raise RunError(ELSEWHERE)
    if marks.min() != marks.max():
        raise RunError(
            "The hosts disagree. Give each the same recipe and files, and one shared folder."
        )
