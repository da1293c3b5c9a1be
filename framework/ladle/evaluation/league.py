"""Trained runs of one game, each against every other."""

from collections.abc import Mapping, Sequence

from ladle.core.spec import num_seats
from ladle.core.trees import replace
from ladle.errors import InputError, Problem
from ladle.evaluation.agent import open_agents, stored_recipe
from ladle.evaluation.examiner import Examiner, select_opponent, statistics
from ladle.store.folder import RunFolder

type Table = dict[str, dict[str, dict[str, float]]]
"""The statistics of each run's first agent against each run's agent for the other seat."""

MAX_RUNS = 64


def named(folders: Sequence[RunFolder]) -> dict[str, RunFolder]:
    """The runs by their folders' names, or by their paths if two names are the same."""
    if len(folders) > MAX_RUNS:
        raise InputError(
            Problem("", f"{len(folders)} runs pass the limit of {MAX_RUNS}. Give fewer.")
        )
    by_name = {folder.path.resolve().name: folder for folder in folders}
    return by_name if len(by_name) == len(folders) else {str(f.path): f for f in folders}


def play_league(runs: Mapping[str, RunFolder], episodes: int | None = None) -> Table:
    """Every pair plays the first run's first suite of levels, with the row's run in seat 0."""
    recipes = {name: stored_recipe(folder) for name, folder in runs.items()}
    first, leader = next(iter(recipes.items()))
    if num_seats(leader.env) == 1:
        raise runs[first].refusal("is no run of a game for two. Use `ladle eval`.")
    for name, recipe in recipes.items():
        if recipe.env != leader.env:
            raise runs[name].refusal(f"has other env settings than {first}. Leave one out.")
    settings = leader.eval
    label, source = next(iter(settings.suites.items()))
    settings = replace(settings, suites={label: source}, episodes=episodes or settings.episodes)

    opened = {n: open_agents(runs[n], replace(r, eval=settings)) for n, r in recipes.items()}
    rivals = {}
    for name, (blueprint, variables, _) in opened.items():
        parts = blueprint.pipeline.parts
        rivals[name] = parts.everyone(variables)[select_opponent(parts, "default")]
    table = {}
    for name, (blueprint, variables, iteration) in opened.items():
        result = Examiner(blueprint).result
        table[name] = {
            other: statistics(result(variables, iteration, label, rival))
            for other, rival in rivals.items()
        }
    return table


def per_step(table: Table) -> dict[str, dict[str, float]]:
    return {
        name: {other: result["return"] / result["length"] for other, result in row.items()}
        for name, row in table.items()
    }
