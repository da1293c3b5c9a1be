"""Runs the LOQA authors' Coin Game: FOLDER PERIOD ITERATIONS. Each period adds a mark."""

import itertools
import sys
from pathlib import Path

import jax
from omegaconf import OmegaConf

folder, period, iterations = Path(sys.argv[1]), *map(int, sys.argv[2:])
jax.tree_map = jax.tree.map
sys.path.insert(0, str(folder))
import coin_train  # noqa: E402

PUBLISHED = {
    "batch_size": 512,
    "eval_every": 10**9,
    "save_every": 10**9,
    "actor": {
        "hidden_size": 128,
        "layers_before_gru": 2,
        "train": {"lr_loss_actor": 1e-3, "entropy_beta": 0.1},
    },
    # The published 10,000 would copy 6 GB at each push.
    "agent_replay_buffer": {"capacity": 200, "update_freq": 10},
}
learn_values, counter = coin_train.train_agent_qvalue, itertools.count(1)


def last_part_of_an_iteration(*arguments, **options):
    result, done = learn_values(*arguments, **options), next(counter)
    if done % period == 0:
        jax.block_until_ready(result)
        with Path("marks").open("a") as file:
            file.write("\n")
    return sys.exit() if done == iterations else result


coin_train.train_agent_qvalue = last_part_of_an_iteration
files = folder / "conf" / "coin_conf"
base, paper = (OmegaConf.load(files / name) for name in ("coin_config.yaml", "hp/loqa_iclr.yaml"))
del paper["defaults"]
coin_train.train(OmegaConf.to_container(OmegaConf.merge(base.hp, paper, PUBLISHED)), False)
