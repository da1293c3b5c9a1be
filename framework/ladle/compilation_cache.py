"""JAX's persistent compilation cache, in the user's cache directory."""

import contextlib
import glob
import itertools
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs

MAX_CACHE_BYTES, MAX_CACHE_FILES = 2 << 30, 2000
READ_ERROR = r"Error reading persistent compilation cache entry for '([^']+)'"


@contextlib.contextmanager
def use_compilation_cache() -> Iterator[None]:
    """Enable the cache inside the block, unless the user has configured one."""
    import jax
    from jax.experimental.compilation_cache.compilation_cache import reset_cache

    def configure_jax(options: dict[str, Any]) -> None:
        for name, value in options.items():
            jax.config.update(name, value)
        # JAX decides at its first compilation whether there is a cache.
        reset_cache()

    if jax.config.values["jax_compilation_cache_dir"] is not None:
        yield
        return
    directory = platformdirs.user_cache_path("ladle") / "compilations"
    prune_cache(directory, MAX_CACHE_BYTES, MAX_CACHE_FILES)
    options = {
        "jax_compilation_cache_dir": str(directory),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    previous = {name: jax.config.values[name] for name in options}
    configure_jax(options)
    try:
        with _delete_corrupt_entries(directory):
            yield
    finally:
        configure_jax(previous)


def prune_cache(directory: Path, max_bytes: int, max_files: int) -> None:
    """Keep the entries that were used last. JAX's own limit lists them at each compilation."""
    # Another process may delete a file at any time.
    with contextlib.suppress(OSError):
        stats = {file: file.stat() for file in directory.iterdir() if file.is_file()}
        newest = sorted(stats, key=lambda file: -max(stats[file].st_atime, stats[file].st_mtime))
        totals = itertools.accumulate(stats[file].st_size for file in newest)
        for count, (file, total) in enumerate(zip(newest, totals, strict=True), 1):
            if count > max_files or total > max_bytes:
                file.unlink(missing_ok=True)


@contextlib.contextmanager
def _delete_corrupt_entries(directory: Path) -> Iterator[None]:
    """JAX warns of an unreadable entry and compiles again, but never overwrites a file."""
    show_warning = warnings.showwarning

    def handle_warning(message: Warning | str, *arguments: Any, **options: Any) -> None:
        if match := re.match(READ_ERROR, str(message)):
            # The warning names the function, not the entry.
            for file in directory.glob(f"{glob.escape(match[1])}-*-cache"):
                file.unlink(missing_ok=True)
        else:
            show_warning(message, *arguments, **options)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", READ_ERROR)
        warnings.showwarning = handle_warning
        yield
