"""Training sets that are disjoint from the suites, and levels that are written and read back."""

import chex
import jax
import numpy as np
import pytest

import ladle
from ladle import kit
from ladle.core.level_files import format_levels
from ladle.graph.building import draft
from ladle_plugins.curricula.sources import Files, Sampled
from ladle_plugins.curricula.uniform import Fixed
from ladle_plugins.maze.env import Maze
from ladle_plugins.maze.suites import PerfectMazes, Rooms, SolvableMazes
from ladle_plugins.networks.actor_critic import ActorCritic
from toys import NoOpLearner, Steady


@ladle.component
class OwnGeneratorSource:
    """Calls the environment itself, with a key from its `seed`."""

    seed: int = 0
    spec: ladle.Spec = ladle.wired()

    def load(self):
        keys = jax.random.split(jax.random.key(self.seed), 20)
        levels = jax.jit(jax.vmap(self.spec.env.sample_level))(keys)
        return ladle.LevelSet(names=tuple(map(str, range(20))), levels=jax.device_get(levels))


@ladle.component
class ConstantKeySource:
    """Has no `seed`, and draws through the spec."""

    spec: ladle.Spec = ladle.wired()

    def load(self):
        levels = jax.jit(lambda: self.spec.sample_levels(jax.random.key(3), 20))()
        return ladle.LevelSet(names=tuple(map(str, range(20))), levels=jax.device_get(levels))


@ladle.component
class KeyLevelEnv(Steady):
    def sample_level(self, key):
        return key

    def reset(self, key, level):
        return (), jax.random.uniform(level, (1,))


def draft_recipe(env, **slots):
    rollout = ladle.Rollout(num_envs=4, num_steps=4)
    policy = ActorCritic(head_sizes=())
    return draft(
        ladle.Recipe(env=env, policy=policy, learner=NoOpLearner(), rollout=rollout, **slots)
    )


def serialize_levels(levels):
    rows = np.hstack([np.reshape(x, (len(x), -1)) for x in jax.tree.leaves(levels)])
    return {row.tobytes() for row in rows}


@pytest.mark.parametrize(
    "source",
    [
        Sampled(count=20),
        SolvableMazes(count=20),
        PerfectMazes(count=20),
        Rooms(count=20),
        OwnGeneratorSource(),
        ConstantKeySource(),
    ],
    ids=lambda source: type(source).__name__,
)
def test_a_generated_training_set_is_disjoint_from_a_suite_with_the_same_settings(source):
    suites = ladle.Eval(suites={"default": source})
    blueprint = draft_recipe(Maze(), sampler=Fixed(levels=source), eval=suites)
    training = serialize_levels(blueprint.pipeline.parts.sampler.init(jax.random.key(0)))
    held_out = serialize_levels(blueprint.suites["default"].load().levels)
    assert (len(training), len(held_out), len(training & held_out)) == (20, 20, 0)


def test_fixed_gives_its_levels_as_stock_and_files_lists_only_level_files(write, tmp_path):
    texts = [">.G\n", ">#\n.G\n"]
    paths = [write(text, f"levels/{index}.txt") for index, text in enumerate(texts)]
    write("notes", "levels/notes.md")
    write("", "levels/.hidden.txt")
    source = Files(path=tmp_path / "levels")
    sampler = draft_recipe(Maze(), sampler=Fixed(levels=source)).pipeline.parts.sampler
    stock = sampler.stock(sampler.init(jax.random.key(0)))
    assert list(format_levels(Maze(), stock).values()) == texts
    assert list(sampler.levels.list_input_files(source.path)) == paths


@pytest.mark.slow
def test_levels_that_are_prng_keys_are_exported_and_read_back(write, command, tmp_path):
    plugin = """
import jax, jax.numpy as jnp, ladle

@ladle.component
class KeyLevelEnv:
    max_steps: int = 1
    action_space = ladle.Discrete(2)

    def sample_level(self, key):
        return key

    def reset(self, key, level):
        return level, jnp.ones(1)

    def step(self, state, key, action):
        reward = jax.random.uniform(state)
        return state, ladle.Outcome(obs=jnp.ones(1), reward=reward, terminated=True)

@ladle.hookimpl
def ladle_components():
    yield ladle.Entry("env", "key_levels", KeyLevelEnv)
"""
    write(plugin, "key_levels.py")
    recipe = write("""
plugins = ["key_levels.py"]
env = "key_levels"
policy.head_sizes = []
learner = { num_epochs = 1, num_minibatches = 1 }
sampler = { name = "plr", capacity = 4 }
scorer = "negative_return"
rollout = { num_envs = 4, num_steps = 2 }
run.iterations = 1
eval = { episodes = 1, suites.default.count = 2 }
""")
    first = ladle.run(recipe, out=tmp_path / "first").metrics[-1]
    assert command("export-levels", tmp_path / "first", tmp_path / "levels").exit_code == 0
    files = {"name": "files", "path": tmp_path / "levels"}
    overrides = {"sampler": {"name": "fixed", "levels": files}, "eval.suites.default": files}
    second = ladle.run(ladle.load_recipe(recipe, overrides), out=tmp_path / "second").metrics[-1]
    assert second["eval/default/return"] == pytest.approx(first["train/return"])


def test_prng_key_levels_survive_the_json_format(tmp_path):
    env = KeyLevelEnv()
    keys = jax.random.split(jax.random.key(0), 3)
    stock = ladle.LevelSet(names=("a", "b", "c"), levels=jax.device_get(keys))
    for name, text in format_levels(env, stock).items():
        (tmp_path / name).write_text(text)
    levels = kit.read_levels(env, tmp_path).levels
    assert levels.dtype == keys.dtype
    chex.assert_trees_all_equal(jax.random.key_data(levels), jax.random.key_data(keys))
