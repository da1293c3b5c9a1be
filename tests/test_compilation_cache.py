import os
import subprocess
import sys

import pytest

from ladle.compilation_cache import prune_cache

SCRIPT = """
import jax
from ladle.compilation_cache import use_compilation_cache

with use_compilation_cache():
    jax.jit(jax.lax.sin)(1.0)
"""


@pytest.mark.parametrize(("max_bytes", "max_files"), [(25, 9), (99, 2)])
def test_pruning_keeps_what_was_read_or_written_last(tmp_path, max_bytes, max_files):
    for name, times in {"read": (9, 1), "stale": (2, 2), "written": (3, 5)}.items():
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, times)
    (tmp_path / "subdirectory").mkdir()
    prune_cache(tmp_path, max_bytes, max_files)
    assert {file.name for file in tmp_path.iterdir()} == {"read", "written", "subdirectory"}


def test_corrupt_entry_is_rewritten_without_a_warning(tmp_path):
    variables = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}

    def run_script():
        command, env = [sys.executable, "-c", SCRIPT], variables | {"XDG_CACHE_HOME": str(tmp_path)}
        return subprocess.run(command, env=env, check=True, capture_output=True, text=True)

    run_script()
    (entry,) = tmp_path.rglob("jit_sin*")
    entry.write_bytes(entry.read_bytes()[:50])
    assert "Error reading" not in run_script().stderr
    assert entry.stat().st_size > 50
