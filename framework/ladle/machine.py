"""JAX's process-wide settings. JAX is imported late, since recipes are checked without it."""

import contextlib
import ctypes
import gc
import os
import platform
import re
from pathlib import Path

from ladle.errors import RunError
from ladle.recipe.sections import Hosts

MAX_CPU_DEVICES = 8
MAX_MAPPINGS = 25_000


def claim_cores(devices: int | str = "auto") -> None:
    """Ask JAX for one CPU device per core, unless it has started or the user has chosen.

    XLA does not spread small operations over cores, but it does run devices side by side.
    """
    import jax

    flags = os.environ.get("XLA_FLAGS", "")
    if jax.config.values["jax_num_cpu_devices"] > 0 or "host_platform_device_count" in flags:
        return
    count = max(min(count_cores(), MAX_CPU_DEVICES), devices if isinstance(devices, int) else 1)
    with contextlib.suppress(RuntimeError):
        jax.config.update("jax_num_cpu_devices", count)


def count_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


def join_hosts(hosts: Hosts) -> None:
    """Wait for a run's other processes, unless there are none or JAX has met them already."""
    import jax

    if hosts.count == 1 or jax.distributed.is_initialized():
        return
    # That service would take SIGTERM for itself, and the run would not save.
    was_enabled = jax.config.values["jax_enable_preemption_service"]
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            hosts.coordinator,
            hosts.count,
            hosts.index,
            cluster_detection_method="deactivate",
            coordinator_bind_address=hosts.coordinator,
            initialization_timeout=hosts.patience,
        )
    except RuntimeError as error:
        raise RunError(f"The hosts could not meet at {hosts.coordinator}: {error}") from error
    finally:
        jax.config.update("jax_enable_preemption_service", was_enabled)
    # The hosts exchange their devices now, as that has a timeout of its own.
    jax.devices()


def memory_bytes() -> int:
    """The machine's memory, or less where a container or a cluster's job is limited."""
    import psutil

    limits, listing = [psutil.virtual_memory().total], Path("/proc/self/cgroup")
    text = listing.read_text() if listing.exists() else ""
    for controller, path in re.findall(r"^\d+:(memory|):/(.*)", text, re.M):
        name = "memory.limit_in_bytes" if controller else "memory.max"
        for group in (Path(path), *Path(path).parents):
            with contextlib.suppress(OSError, ValueError):
                limits.append(int(Path("/sys/fs/cgroup", controller, group, name).read_text()))
    return min(limits)


def forget_compilations_if_many() -> None:
    """Each compiled kernel maps some memory, and Linux ends a process at 65,530 mappings."""
    import jax

    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > MAX_MAPPINGS:
        jax.clear_caches()
        gc.collect()


def release_memory() -> None:
    """Hand back what the compiler has freed, which glibc would keep: hundreds of megabytes."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
