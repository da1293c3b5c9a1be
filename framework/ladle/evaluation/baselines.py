"""Players that do not learn, to judge an agent or its levels by."""

from typing import Any

import jax
import jax.numpy as jnp

from ladle.core.records import Contestant, Decision, LevelSet, Variables
from ladle.core.spaces import action_mask
from ladle.core.trees import Tree, record, replace, take
from ladle.graph.attempts import Evaluator
from ladle.graph.building import Blueprint
from ladle.graph.player import Player
from ladle.graph.state import Parts, State
from ladle.graph.step import propose, step_keys


@record
class Baseline:
    """A policy, and its own distribution. `random` takes any legal action, and `noop` none."""

    env: Any
    name: str
    obs: Tree = None

    def begin(self, variables: Variables, obs: Tree) -> tuple[()]:
        return ()

    def step(self, variables: Variables, memory: Tree, obs: Tree) -> tuple[Tree, Decision]:
        return memory, Decision(distribution=replace(self, obs=obs))

    def sample(self, noise: jax.Array) -> jax.Array:
        if self.name == "noop":
            return jnp.broadcast_to(self.env.idle_action, noise.shape)
        return self.env.action_space.uniform(noise, action_mask(self.obs))

    def log_prob(self, action: jax.Array) -> jax.Array:
        return jnp.zeros(len(action))


def as_baseline(player: Player, name: str) -> Player:
    policy: Any = Baseline(env=player.env, name=name)
    return replace(player, policy=policy, variables=Variables(params=()))


def training_baselines(blueprint: Blueprint, state: State) -> dict[str, float]:
    """How the recipe's baselines do on the next iteration's levels, against training opponents."""
    parts, metrics = blueprint.pipeline.parts, dict[str, float]()
    if not blueprint.recipe.eval.baselines:
        return metrics
    spec, variables = parts.spec, state.agent.variables
    key, levels, opponent = spec.devices.jit(_upcoming)(parts, state)
    count = spec.num_levels // spec.rollout.queue_length
    suite = LevelSet(names=("",) * count, levels=take(jax.device_get(levels), slice(count)))
    # Stacked opponents divide the lanes of a whole rollout among themselves.
    episodes = spec.rollout.lanes_per_level if opponent else 1
    evaluator = Evaluator(episodes, spec.devices, count * episodes, spec.rollout.mode == "once")
    player = parts.agent.player(variables, opponent)
    for name in blueprint.recipe.eval.baselines:
        table = evaluator(as_baseline(player, name), key, suite).by_level()
        kept = table.keys() & {"return", "solve_rate"}
        metrics |= {
            f"train/{name}/{statistic}": table[statistic].mean() for statistic in sorted(kept)
        }
    return metrics


def _upcoming(parts: Parts, state: State) -> tuple[jax.Array, Tree, Contestant | None]:
    keys, opponent = step_keys(state), None
    if opponents := parts.agent.opponents:
        everyone = parts.everyone(state.variables)
        _, opponent = opponents.draw(state.agent.opponents, keys[1], everyone, state.iteration)
    return keys[1], propose(state, keys[0], parts)[1].levels, opponent
