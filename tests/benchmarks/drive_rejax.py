"""Trains rejax's PPO on CartPole, under vmap if there are several seeds.

Its arguments are the lanes, the steps of each seed, and the seeds. It marks the end of compiling
and the end of training. Nothing is evaluated.
"""

import sys
from pathlib import Path

import jax
import rejax


def mark():
    with Path("marks").open("a") as marks:
        marks.write("\n")


lanes, steps, seeds = map(int, sys.argv[1:])
algorithm = rejax.PPO.create(
    env="CartPole-v1",
    agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (64, 64)},
    num_envs=lanes,
    num_steps=128,
    num_epochs=4,
    num_minibatches=4,
    total_timesteps=steps,
    eval_freq=steps,
    skip_initial_evaluation=True,
).replace(eval_callback=lambda *_: ())
keys = jax.random.split(jax.random.PRNGKey(0), seeds)
train, keys = (jax.vmap(algorithm.train), keys) if seeds > 1 else (algorithm.train, keys[0])
compiled = jax.jit(train).lower(keys).compile()
mark()
jax.block_until_ready(compiled(keys))
mark()
