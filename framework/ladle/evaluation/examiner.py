"""Evaluation as runs, commands and reports use it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import attrs
import jax
import numpy as np

from ladle.core.abilities import Enumerable, Examined, Pictured, Probing, Transcribed, offers
from ladle.core.devices import briefly
from ladle.core.protocols import Env
from ladle.core.records import Contestant, LevelSet, Variables
from ladle.core.trees import Tree, num_bytes, replace, take
from ladle.errors import RunError, blame
from ladle.evaluation.baselines import as_baseline
from ladle.evaluation.identity import match_levels
from ladle.evaluation.pictures import MAX_FRAMES, render, thinned
from ladle.graph.attempts import MAX_WIDTH, Evaluator, film
from ladle.graph.building import Blueprint, located
from ladle.graph.player import Player
from ladle.graph.state import Parts

# Larger suites would swamp the log. `ladle eval` has every level of any suite.
MAX_LOGGED_LEVELS = 16
MAX_SAMPLES = 12

# A table with more statistics than this has a row for each, and no levels.
MAX_COLUMNS = 8

HEADLINE_STATISTICS = ("solve_rate", "return")

# A generator of larger levels may take long to compile, and is not sampled for overlap.
GENERATOR_SAMPLE_COUNT, MAX_SAMPLED_LEVEL_BYTES = 1024, 1024

# Keeps evaluation's keys apart from training's.
EVALUATION = 0xE7A1

type Results = dict[str, dict[str, Any]]
"""For each suite, its statistics, and under `levels` some of the same by level. If episodes can be
shown as text, `samples` has the first attempt at each of the first levels."""


@attrs.frozen(slots=False)
class Examiner:
    """Evaluates the first agent on a blueprint's suites, given every agent's variables.

    The same variables, iteration and `sitting` give the same results. A `baseline` plays in the
    agent's place.
    """

    blueprint: Blueprint
    baseline: str | None = None
    sitting: int = 0

    @cached_property
    def suites(self) -> Mapping[str, LevelSet]:
        loaded = {}
        for label, source in self.blueprint.suites.items():
            with located(self.blueprint.recipe), blame(f"eval.suites.{label}"):
                suite = source if isinstance(source, LevelSet) else source.load()
                loaded[label] = replace(suite, names=_number_duplicates(suite.names))
        return loaded

    @cached_property
    def generator_masks(self) -> dict[str, np.ndarray]:
        """For each suite, a mask of the levels that the environment is known to generate.

        Unless it is `Enumerable`, a sample stands in for its levels. That finds the levels that
        training draws again and again, as it does where there are few.
        """
        spec, suites = self.blueprint.pipeline.parts.spec, self.suites
        env, is_sampled = spec.env, 0 < num_bytes(spec.level.tree()) <= MAX_SAMPLED_LEVEL_BYTES
        if not offers(env, Enumerable) and not is_sampled:
            return {}
        with blame("env"):
            levels = (
                env.list_levels() if offers(env, Enumerable) else briefly(_sample_generator)(env)
            )
            return {label: match_levels(env, suite, levels) for label, suite in suites.items()}

    @cached_property
    def evaluator(self) -> Evaluator:
        settings, spec = self.blueprint.recipe.eval, self.blueprint.pipeline.parts.spec
        most = max(len(suite.names) for suite in self.suites.values()) * settings.episodes
        # Whole episodes are kept, so only the width of training is known to fit in memory.
        once = spec.rollout.mode == "once"
        width = min(most, spec.rollout.num_envs if once else MAX_WIDTH)
        return Evaluator(settings.episodes, spec.devices, width, once)

    def results(self, variables: Sequence[Variables], iteration: int) -> Results:
        return {label: self.result(variables, iteration, label) for label in self.suites}

    def result(
        self,
        variables: Sequence[Variables],
        iteration: int,
        label: str,
        opponent: Contestant | None = None,
    ) -> dict[str, Any]:
        """The results on one suite, against its own opponent unless one is given."""
        candidate = self._candidate(variables, iteration, label, opponent)
        player, key = self.blueprint.devices.place(candidate)
        parts, suite, env = self.blueprint.pipeline.parts, self.suites[label], player.env
        attempts = self.evaluator(player, key, suite)
        table = attempts.by_level()
        result: dict[str, Any] = {"return": 0.0}
        if (error := attempts.return_error) is not None:
            result["return_error"] = error
        result |= {name: float(values.mean()) for name, values in table.items()}
        result |= self.evaluator.summary(env, attempts)
        is_self_play = select_opponent(parts, label) == parts.spec.agent and not suite.opponents
        if offers(env, Probing) and is_self_play and not (opponent or self.baseline):
            result |= self.evaluator.probe(player)
        if spoilt := [name for name, value in result.items() if not np.isfinite(value)]:
            raise RunError(f"The suite {label} gave non-finite values for {', '.join(spoilt)}.")
        result["levels"] = {
            name: {statistic: float(values[index]) for statistic, values in table.items()}
            for index, name in enumerate(suite.names)
        }
        if offers(env, Transcribed):
            result["samples"] = [
                {**env.transcribe(take(attempts.state, (index, 0))), "return": float(earned)}
                for index, earned in enumerate(attempts.earned[:MAX_SAMPLES, 0])
            ]
        return result

    def frames(
        self,
        variables: Sequence[Variables],
        iteration: int,
        label: str,
        index: int,
        most: int = MAX_FRAMES,
    ) -> list[np.ndarray]:
        """Pictures of the first attempt at one level, if the environment can draw."""
        env = self.suites[label].env or self.blueprint.pipeline.parts.spec.env
        if not offers(env, Pictured):
            return []
        player, key = self._candidate(variables, iteration, label)
        states = film(player, key, self.suites[label], index)
        shown = thinned(states, min(most, getattr(env, "max_frames", most)))
        return [render(env, state) for state in shown]

    def _candidate(
        self,
        variables: Sequence[Variables],
        iteration: int,
        label: str,
        opponent: Contestant | None = None,
    ) -> tuple[Player, jax.Array]:
        parts, seed = self.blueprint.pipeline.parts, np.uint32(self.blueprint.recipe.run.seed)
        key = jax.random.fold_in(
            jax.random.fold_in(jax.random.key(seed), EVALUATION + self.sitting), iteration
        )
        if parts.spec.num_seats > 1 and not opponent:
            everyone = parts.everyone(variables)
            opponent = everyone[select_opponent(parts, label)]
            if listed := self.suites[label].opponents:
                _, opponent = listed.draw(listed.init(everyone), key, everyone, np.int32(0))
        player = parts.agent.player(variables[0], opponent)
        env, greedy = self.suites[label].env or player.env, self.blueprint.recipe.eval.greedy
        player = replace(player, env=env, greedy=greedy)
        player = as_baseline(player, self.baseline) if self.baseline else player
        return player, key


def select_opponent(parts: Parts, label: str) -> str:
    """The agent in the other seat of the suite `label`, if that suite has no `opponents`.

    It is the agent named `label`, or else the second agent, since a game's seats may differ. It is
    the first agent itself in the suite `self`, and in a game that declares its own suites.
    """
    first, *rivals = parts.spec.agents
    if parts.spec.num_seats == 1 or not rivals:
        return first
    if label in rivals:
        return label
    return first if label == "self" or offers(parts.spec.env, Examined) else rivals[0]


def _number_duplicates(names: Sequence[str]) -> tuple[str, ...]:
    """Results are keyed by level name, so the second `a` becomes `a (2)`."""
    counts, unique = Counter[str](), []
    for name in names:
        counts[name] += 1
        unique.append(name if counts[name] == 1 else f"{name} ({counts[name]})")
    return tuple(unique)


def _sample_generator(env: Env) -> Tree:
    keys = jax.random.split(jax.random.key(EVALUATION), GENERATOR_SAMPLE_COUNT)
    return jax.vmap(env.sample_level)(keys)


def statistics(result: Mapping[str, Any]) -> dict[str, float]:
    return {name: value for name, value in result.items() if isinstance(value, float)}


def is_headline(metric: str) -> bool:
    """Whether it is a whole suite's return or solve rate."""
    section, *rest = metric.split("/")
    return section == "eval" and "/".join(rest[1:]) in HEADLINE_STATISTICS


def samples(results: Results) -> dict[str, list[dict[str, Any]]]:
    return {label: suite["samples"] for label, suite in results.items() if "samples" in suite}


def as_metrics(results: Results) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for label, suite in results.items():
        metrics |= {f"eval/{label}/{name}": x for name, x in statistics(suite).items()}
        if 1 < len(suite["levels"]) <= MAX_LOGGED_LEVELS:
            for level, values in suite["levels"].items():
                metrics |= {f"eval/{label}/levels/{level}/{n}": x for n, x in values.items()}
    return metrics
