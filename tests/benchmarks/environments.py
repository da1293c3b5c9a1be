"""Trains each gymnax and jumanji id for an iteration, and traces each sampler with each scorer."""

import argparse
import gc
import itertools
import logging
import re
import sys
from pathlib import Path

import gymnax
import jax
import jumanji
import numpy as np

import ladle
from ladle.registry import Registry
from ladle_plugins.gymnax.env import Gymnax
from ladle_plugins.jumanji.env import Jumanji

sys.path.append(str(Path(__file__).absolute().parents[1]))
import combinations

DOWNLOADING = ("MNISTBandit-bsuite", "Sokoban-v0")
MUST_RUN = [("plr", name) for name in ("max_mc", "pvl", "continuous_learnability")]
MUST_RUN += [("sfl", "continuous_learnability")]


def train(recipe, iterations):
    """The last loss, after making sure that the learner's metrics are finite."""
    pipeline = ladle.build(recipe)

    def run(key):
        return pipeline.train(pipeline.init(key), iterations)[1]

    metrics = pipeline.parts.spec.devices.jit(run, brief=True)(jax.random.key(0))
    last = {name: values[-1] for name, values in metrics.items() if name.startswith("learner/")}
    assert np.isfinite(list(last.values())).all(), last
    jax.clear_caches()
    gc.collect()
    return f"loss {last['learner/loss']:.3g}"


def train_once(env):
    if isinstance(env, Jumanji):
        combinations.expect_raw_episodes(env)
    rollout = ladle.Rollout(num_envs=4, num_steps=8, levels_per_lane=1)
    return train(ladle.Recipe(env=env, rollout=rollout), 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["gymnax", "jumanji", "curricula", "samplers"])
    parser.add_argument("--only", default="", help="a pattern that the ids must match")
    options = parser.parse_args()
    parts = options.parts
    logging.disable(logging.WARNING)

    envs = [Gymnax(id=name) for name in gymnax.registered_envs if "gymnax" in parts]
    envs += [
        Jumanji(id=name) for name in sorted(jumanji.registered_environments()) if "jumanji" in parts
    ]
    for env in (env for env in envs if re.search(options.only, env.id)):
        print(f"{env.id}: {'downloads' if env.id in DOWNLOADING else train_once(env)}", flush=True)

    for env, choice in itertools.product(
        combinations.ENVS if "curricula" in parts else (), MUST_RUN
    ):
        print(env, *choice, train(combinations.recipe(env, *choice), 8), flush=True)

    names = (
        [entry.name for entry, _ in Registry().of_kind(kind)] for kind in ("sampler", "scorer")
    )
    for choice in itertools.product(combinations.ENVS if "samplers" in parts else (), *names):
        try:
            ladle.build(combinations.recipe(*choice))
            print(*choice, "traces", flush=True)
        except ladle.InputError as error:
            assert "failed with" not in str(error), error
            print(
                *choice, "is refused:", error.problems[0].key, error.problems[0].message, flush=True
            )
