"""Every built-in component of a protocol passes `ladle.testing.check`."""

import pytest

import ladle
import tiny_models
from ladle.core.protocols import PROTOCOLS
from ladle.recipe.loading import SHIPPED
from ladle.registry import Registry
from ladle.testing import check

PLAIN = """
plugins = ["fakes.py"]
env = "corridor"
rollout = { num_envs = 8, num_steps = 16, lanes_per_level = 2, levels_per_lane = 2 }
policy.head_sizes = []
learner = { num_epochs = 1, num_minibatches = 1 }
"""
FAKES = """
import ladle, ladle.testing

@ladle.hookimpl
def ladle_components():
    yield ladle.Entry("env", "corridor", ladle.testing.Corridor)
    yield ladle.Entry("env", "duel", ladle.testing.Duel)
"""

MAZE = {"env": {"name": "maze", "num_walls": 4, "max_steps": 8}}
MATRIX = {"env": {"name": "matrix_game", "max_steps": 4}}
CONTINUOUS = {"env.continuous": True, "policy": {"name": "actor", "encoder": {"sizes": [4]}}}
SAC = {"name": "sac", "capacity": 128, "start_steps": 0, "batch_size": 8, "gradient_steps": 2}
SAC |= {"critic_sizes": [4]}
TOWER = {"name": "gru", "size": 4, "num_layers": 1}
ACTOR_Q = {"env": "duel", "policy": {"name": "actor_q", "actor": TOWER, "critic": TOWER}}
TEXT = {
    "env": {
        "name": "text",
        "model": tiny_models.TOY,
        "prompts": SHIPPED / "language/prompts/words.txt",
        "max_tokens": 6,
        "rewards": {"echo": {}},
    },
    "policy": {"name": "language_model", "pretrained": False},
}
PREFERENCE = {"name": "preference", "allow_early_endings": True, "fragment_length": 2}
PREFERENCE |= {"num_queries": 8, "num_rounds": 2, "random_steps": 0, "round_steps": 1}
PREFERENCE |= {"history_steps": 128, "first_epochs": 1, "num_epochs": 1, "query": "uniform"}
PREFERENCE |= {"network": {"sizes": [4], "num_members": 1}}
TEACHER = {"policy": {"head_sizes": []}, "learner": {"num_epochs": 1, "num_minibatches": 1}}
DIALS = {
    "env": {"name": "gymnax", "id": "CartPole-v1", "time_limit": 4, "levels": {"length": [0.1, 2]}}
}

# For each component: its own settings, and the company that it needs.
CASES = {
    "env": {
        "maze": ({}, {}),
        "gymnax": ({"id": "CartPole-v1", "levels": {"length": [0.1, 2]}}, {}),
        "jumanji": ({"id": "Knapsack-v1"}, {}),
        "brax": ({"id": "hopper"}, {}),
        "fixed_horizon": ({"env": "corridor"}, {}),
        "matrix_game": ({}, {}),
        "coin_game": ({}, {}),
        "text": (TEXT["env"], {"policy": TEXT["policy"]}),
    },
    "policy": {
        "actor_critic": ({"memory": {"name": "gru", "size": 4}, "normalize": True}, {}),
        "actor": ({}, CONTINUOUS | {"learner": SAC}),
        "actor_q": ({}, ACTOR_Q | {"learner": "policy_gradient"}),
        "language_model": ({}, TEXT),
    },
    "learner": {
        "ppo": ({}, {}),
        "grpo": ({}, {}),
        "rloo": ({}, {}),
        "sac": (SAC, CONTINUOUS),
        "policy_gradient": ({"shaper": "loqa"}, ACTOR_Q),
    },
    "opponents": {
        "live": ({}, {"env": "duel"}),
        "pool": ({"capacity": 2, "per_batch": 2}, {"env": "duel"}),
        **dict.fromkeys(
            ("random", "always_cooperate", "always_defect", "tit_for_tat"), ({}, MATRIX)
        ),
    },
    "reward": {
        "normalized": ({}, {}),
        "kl": ({"normalize": True, "target_per_token": 0.1}, TEXT),
        "preference": (PREFERENCE, {}),
        "frozen": ({"allow_early_endings": True}, {}),
    },
    "sampler": {
        "random": ({}, {}),
        "fixed": ({"levels": {"count": 3}}, {}),
        "plr": ({"capacity": 4, "mutator": "maze_edits"}, MAZE),
        "parallel_plr": ({"capacity": 4}, {}),
        "sfl": ({"survey_levels": 2, "copies": 2, "capacity": 1}, {}),
        "minimax": (TEACHER, DIALS),
        "paired": (TEACHER, DIALS | {"agents": {"a": {}, "b": {}}}),
    },
    "scorer": {
        **dict.fromkeys(("max_mc", "pvl", "l1_value_loss", "negative_return"), ({}, {})),
        **dict.fromkeys(("learnability", "continuous_learnability", "effort"), ({}, {})),
        "novelty": ({"sizes": [4]}, {}),
        "regret": ({}, {"agents": {"a": {}, "b": {}}}),
        "mix": ({"scorers": ["pvl", "max_mc"], "weights": [1, 1]}, {}),
    },
    "levels": {
        **dict.fromkeys(("solvable_mazes", "perfect_mazes", "rooms"), ({"count": 3}, MAZE)),
        "published_mazes": ({}, MAZE),
        "sampled": ({"count": 3}, {}),
        "files": ({"path": SHIPPED / "language/prompts/words.txt"}, TEXT),
        "versus": ({"opponents": "random"}, MATRIX),
    },
    "sink": {"tensorboard": ({}, {})},
    "start": {"folder": ({}, {})},
}

# The tests of their plugins check these, as they need Kinetix or a stand-in for wandb.
ELSEWHERE = {"kinetix", "hand_made", "sampled_at_size", "wandb"}


def test_no_built_in_is_left_out():
    entries = [entry for entry, _ in Registry().entries if entry.kind in PROTOCOLS]
    assert {entry.name for entry in entries if entry.name not in CASES[entry.kind]} == ELSEWHERE


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Padding was not checked.*would replay the padding")
@pytest.mark.parametrize(("kind", "name"), [(kind, n) for kind in CASES for n in CASES[kind]])
def test_it_conforms(kind, name, write, tmp_path, request):
    if name == "brax":
        pytest.importorskip("brax", reason="the brax extra is not installed")
    write(FAKES, "fakes.py")
    file, (own, company) = write(PLAIN), CASES[kind][name]
    if name == "frozen":
        settings = {"reward": PREFERENCE, "run.iterations": 1, "eval.episodes": 1}
        own = own | {"run": ladle.run(file, settings, out=tmp_path / "teacher").folder}
    if name == "folder":
        own = {"path": request.getfixturevalue("finished_run").folder}
    key = {"levels": "eval.suites.default", "sink": "sinks.default"}.get(kind, kind)
    recipe = ladle.load_recipe(file, [*company.items(), (key, own | {"name": name})])
    nested = {"levels": recipe.eval.suites, "sink": recipe.sinks}
    check(nested[kind]["default"] if kind in nested else getattr(recipe, kind), recipe)
