import json
import shutil
from pathlib import Path

import pytest

RECIPE = """
plugins = ["plugin.py"]
env = "corridor"
reward = "scaled"
sampler = { name = "fixed", levels = { name = "files", path = "levels" } }
logged_scorers = ["constant"]
policy = { encoder = { name = "mlp", sizes = [] }, head_sizes = [] }
learner = { num_epochs = 1, num_minibatches = 1, learning_rate = 0.3 }
rollout = { num_envs = 4, num_steps = 4, mode = "replay" }
run = { iterations = 4, log_every = 1, eval_every = 2, checkpoint_every = 2 }
eval = { episodes = 8, suites.default.count = 4 }
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working directory, with a recipe, a plugin file and two directories of levels."""
    directory = tmp_path / "project"
    for name, lengths in {"levels": [1, 1], "long_levels": [3, 3, 3], "nan_levels": [0]}.items():
        (directory / name).mkdir(parents=True)
        for index, length in enumerate(lengths):
            (directory / name / f"{index}.json").write_text(json.dumps({"level": length}))
    shutil.copy(Path(__file__).parents[1] / "user_plugin.py", directory / "plugin.py")
    (directory / "tiny.toml").write_text(RECIPE)
    monkeypatch.chdir(directory)
    return directory
