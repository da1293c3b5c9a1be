import json
import os
from pathlib import Path

import hypothesis
import pytest
from click.testing import CliRunner

from ladle import machine
from ladle.cli.commands import main
from ladle.compilation_cache import use_compilation_cache

# Compiling is most of the suite's time, and XLA's older code generator halves that. The documented
# examples are compiled with users' options, as is every test when XLA_FLAGS is set to "".
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=1 "
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true",
)
machine.claim_cores(2)
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")

TOYS = Path(__file__).with_name("toys.py")

SMALL_MAZE = """
extends = "maze/plr"
run = { iterations = 6, log_every = 2, eval_every = 3, checkpoint_every = 3, devices = 2 }
rollout = { num_envs = 8, num_steps = 24 }
env = { width = 5, height = 5, num_walls = 4, max_steps = 12 }
sampler = { capacity = 16, mutator = "maze_edits" }
policy = { memory = { size = 8 }, encoder = { channels = [2] }, head_sizes = [] }
learner = { num_epochs = 2, num_minibatches = 2, learning_rate = 1e-2 }

[eval]
episodes = 2
suites = { default = { count = 6, num_walls = 4 }, perfect = { count = 2 }, rooms = "none" }
"""


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Tests share compilations with each other, and never with the user's runs."""
    directory = tmp_path_factory.getbasetemp()
    # The directories of pytest-xdist's workers have one parent for each session.
    directory = directory.parent if "PYTEST_XDIST_WORKER" in os.environ else directory
    os.environ["XDG_CACHE_HOME"] = str(directory / "cache")
    with use_compilation_cache():
        yield


@pytest.fixture(autouse=True)
def few_mappings():
    yield
    machine.forget_compilations_if_many()


@pytest.fixture(scope="session")
def small_maze(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipes") / "small.toml"
    path.write_text(SMALL_MAZE)
    return path


@pytest.fixture(scope="session")
def finished_run(small_maze, tmp_path_factory):
    """An unbroken run of the small maze. Copy its folder before changing anything in it."""
    import ladle

    return ladle.run(small_maze, out=tmp_path_factory.mktemp("runs") / "small")


@pytest.fixture
def write(tmp_path):
    def write(text, name="recipe.toml"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.fixture
def toy_recipe(write):
    return lambda text: write(f"plugins = [{json.dumps(str(TOYS))}]\n{text}")


@pytest.fixture
def command():
    return lambda *words: CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
