"""Small recipes of any environment, sampler and scorer, and a check of the jumanji adapter."""

import jax
import jax.numpy as jnp
import jumanji
import numpy as np

import ladle
from ladle import kit

ENVS = {
    "maze": {"name": "maze", "width": 5, "height": 5, "num_walls": 4, "max_steps": 8},
    "gymnax": {
        "name": "gymnax",
        "id": "CartPole-v1",
        "time_limit": 16,
        "levels": {"length": [0.1, 2]},
    },
    "jumanji": {"name": "jumanji", "id": "Maze-v0", "options": {"time_limit": 8}},
}
SETTINGS = {
    "fixed": {"levels": {"count": 4}},
    "plr": {"capacity": 8},
    "parallel_plr": {"capacity": 8},
    "sfl": {"survey_levels": 4, "capacity": 2, "train_iterations": 2},
    "mix": {"scorers": ["pvl", "novelty"], "weights": [1, 1]},
}


def recipe(env, sampler, scorer, /, **overrides):
    settings = {
        "env": ENVS[env],
        "rollout": {"num_envs": 8, "num_steps": 32},
        "policy": {"encoder": "mlp", "memory": "none", "head_sizes": []},
        "learner": {"num_epochs": 1},
        "eval.suites": dict.fromkeys(("default", "perfect", "rooms"), "none"),
        "sampler": {"name": sampler, **SETTINGS.get(sampler, {})},
        "scorer": {"name": scorer, **SETTINGS.get(scorer, {})},
        "agents": {"one": {}, "two": {}} if scorer == "regret" else {},
    }
    return ladle.load_recipe("maze/dr", settings | overrides)


def expect_raw_episodes(env, count=4):
    """Random legal play gives the returns and lengths that jumanji itself does, and is legal."""
    raw, limit = jumanji.make(env.id, **env.options), min(env.max_steps, 250)

    def episode(key):
        def step(carry, key):
            state, obs, theirs = carry
            mask = kit.action_mask(obs)
            action = env.action_space.uniform(jax.random.uniform(key, env.action_space.shape), mask)
            state, outcome = env.step(state, key, action)
            theirs, timestep = raw.step(theirs, env.raw_action(action))
            ours = (outcome.reward, outcome.terminated)
            return (state, outcome.obs, theirs), (ours, (timestep.reward.sum(), timestep.last()))

        level = env.sample_level(key)
        state, obs = env.reset(key, level)
        theirs = raw.reset(jax.random.key_data(key))[0].replace(key=state.key)
        theirs = jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), theirs, state)
        return level.state, jax.lax.scan(step, (state, obs, theirs), jax.random.split(key, limit))[
            1
        ]

    play = jax.jit(jax.vmap(episode), compiler_options={"xla_backend_optimization_level": 0})
    states, sides = jax.device_get(play(jax.random.split(jax.random.key(0), count)))
    (reward, over), (raw_reward, raw_over) = sides
    over = over | (np.arange(limit) + 1 == env.max_steps)
    going = np.cumsum(over, axis=1) - over == 0
    np.testing.assert_array_equal(over[going], raw_over[going])
    np.testing.assert_allclose(reward[going], raw_reward[going], atol=1e-5)
    picture = env.render(kit.take(states, 0))
    assert picture.dtype == np.uint8
    assert picture.std() > 0
    return picture
