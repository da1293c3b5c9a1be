"""Which devices a run takes, and whether it fits in their memory."""

import itertools
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from ladle import machine
from ladle.core.devices import Devices
from ladle.core.records import Contestant
from ladle.core.spec import Spec
from ladle.core.trees import Tree, num_bytes
from ladle.errors import InputError, Problem, dotted
from ladle.recipe.sections import Recipe
from ladle.settings import entries, nested, schema

# Below these, measured on two CPU cores, waiting for the other devices costs what they save.
MIN_LANES_PER_DEVICE = 8
MIN_WORK_PER_DEVICE = 2e7

# XLA spreads a larger model's products over cores itself, and each device would need a copy.
MAX_NUMBERS_PER_CORE = 1e7

# Every step of a rollout has at least an action, its log-probability, a reward and a time.
BYTES_PER_STEP = 16


def available(recipe: Recipe) -> list[Any]:
    """This host's devices, or every host's once a run for several has joined them."""
    run, shared = recipe.run, recipe.hosts.count > 1
    machine.claim_cores(run.devices)
    try:
        return (jax.devices if shared else jax.local_devices)(
            backend=None if run.platform == "auto" else run.platform
        )
    except RuntimeError as error:
        message = (
            f'JAX finds no {run.platform} here. Install its {run.platform} build or use "auto".'
        )
        raise InputError(Problem("run.platform", message)) from error


def choose(recipe: Recipe, offered: Sequence[Any], everyone: Mapping[str, Contestant]) -> Devices:
    """The same number of devices on each host, which divide the lanes."""

    def count(tree: Tree) -> int:
        return sum(math.prod(np.shape(leaf)) for leaf in jax.tree.leaves(tree))

    run, rollout, host_of = recipe.run, recipe.rollout, operator.attrgetter("process_index")
    hosts = [list(own) for _, own in itertools.groupby(sorted(offered, key=host_of), host_of)]
    lanes, left_over = divmod(rollout.num_envs, len(hosts))
    if left_over:
        message = f"{rollout.num_envs} must be a multiple of hosts.count, {len(hosts)}."
        raise InputError(Problem("rollout.num_envs", message))
    if not run.jit or run.debug_nans:
        wanted = 1
    elif run.devices != "auto":
        wanted = run.devices
    elif offered[0].platform == "cpu" and count(everyone) > MAX_NUMBERS_PER_CORE:
        wanted = 1
    else:
        num_params = max(count(contestant.variables.params) for contestant in everyone.values())
        work = (num_params + getattr(recipe.env, "step_cost", 0)) * lanes * rollout.num_steps
        wanted = max(1, min(lanes // MIN_LANES_PER_DEVICE, math.floor(work / MIN_WORK_PER_DEVICE)))
    each = max(n for n in range(1, min(wanted, *map(len, hosts)) + 1) if lanes % n == 0)
    return Devices(tuple(device for own in hosts for device in own[:each]))


def capacity(devices: Devices) -> int:
    """The bytes that each device may hold. CPU devices share the machine's memory."""
    own = jax.local_devices(backend=devices.platform)[0]
    stats = own.memory_stats() or {}
    return stats.get("bytes_limit") or machine.memory_bytes() // devices.per_host


def expect_room_to_play(spec: Spec) -> None:
    rollout = spec.rollout
    steps = rollout.steps_per_update * (num_bytes(spec.obs.tree()) + BYTES_PER_STEP)
    if steps > capacity(spec.devices):
        raise too_large("rollout.num_envs", "a rollout", steps, spec.devices)


def expect_room_for(state: Tree, recipe: Recipe, devices: Devices) -> None:
    """The setting to blame is the largest that is about the size of the largest array's axes."""
    if num_bytes(state) <= capacity(devices):
        return
    shape = max(jax.tree.leaves(state), key=num_bytes).shape
    sizes = [*shape, *itertools.accumulate(shape, operator.mul)]

    def suspicion(setting: tuple[str, int]) -> tuple[bool, int]:
        return any(size / 2 < setting[1] <= size for size in sizes), setting[1]

    key, _ = max(_whole_settings(recipe), key=suspicion)
    raise too_large(key, "the state", num_bytes(state), devices)


def too_large(key: str, what: str, needed: int, devices: Devices) -> InputError:
    each = f" for each of {devices.per_host} devices" if devices.per_host > 1 else ""
    message = (
        f"{what} takes {needed / 1e9:,.1f} GB, but there is only "
        f"{capacity(devices) / 1e9:,.1f} GB of memory{each}. Lower it."
    )
    return InputError(Problem(key, message))


def _whole_settings(recipe: Recipe) -> Iterator[tuple[str, int]]:
    parts = [(path, part) for path, _, part in nested(recipe, sealed=True)]
    for path, part in [("rollout", recipe.rollout), *parts]:
        for field in schema(type(part)):
            values = entries(getattr(part, field.name), dotted(path, field.name))
            yield from ((key, value) for key, value in values.items() if type(value) is int)
