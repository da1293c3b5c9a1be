"""What `run`, `resume`, `check` and `eval` print."""

import jax

from ladle.cli.tables import aligned
from ladle.core.trees import num_bytes
from ladle.evaluation.examiner import (
    MAX_COLUMNS,
    MAX_LOGGED_LEVELS,
    Results,
    is_headline,
    statistics,
)
from ladle.evaluation.league import Table, per_step
from ladle.evaluation.overlap import OVERLAP, describe_overlap
from ladle.graph.building import Blueprint
from ladle.graph.contracts import signature
from ladle.host.runs import Result
from ladle.recipe.writing import flattened
from ladle.registry import Registry
from ladle.report.groups import grouped
from ladle.report.recipes import read_recipe_data
from ladle.report.suites import describe_differences, list_columns, list_variants
from ladle.report.table import get_table_path
from ladle.settings import nested
from ladle.store.folder import RunFolder
from ladle.store.sweeps import describe


def finished(result: Result) -> str:
    summary = result.summary
    if "final" not in summary:
        return _swept(result)
    folder, final, untrained = RunFolder(result.folder), result.final, summary["untrained"]
    baseline = "starting policy" if "start" in read_recipe_data(folder) else "untrained"
    rows = [
        (
            name,
            f"{value:.3f}",
            f"{untrained[name]:.3f}" if name in untrained else "",
            describe_overlap([final.get(f"{name.rpartition('/')[0]}/{OVERLAP}")]),
        )
        for name, value in final.items()
        if is_headline(name)
    ]
    return (
        f"Finished {summary['iterations']:,} iterations ({summary['env_steps']:,} steps).\n"
        f"{aligned([('', 'trained', baseline if untrained else ''), *rows])}\n"
        f"Report: {folder.report}"
    )


def _swept(result: Result) -> str:
    root = RunFolder(result.folder)
    groups = grouped([root])
    statuses = {summary["status"] for group in groups for summary in group.summaries.values()}
    if statuses - {"finished", "missing"} or not root.report.exists():
        return f"Finished {len(result.runs):,} runs. `ladle report` compares all the shards."

    def format_cell(cell: tuple[float, ...]) -> str:
        interval = " ({1:.3f} to {2:.3f})".format(*cell) if cell[1:] else ""
        return f"{cell[0]:.3f}{interval}" if cell else ""

    variants = list_variants(groups)
    columns = list_columns(groups, variants)
    rows = [("", *(f"eval/{column.variant.title}/{column.statistic}" for column in columns))]
    if any(overlaps := [column.variant.overlap_description for column in columns]):
        rows.append(("", *overlaps))
    for index, group in enumerate(groups):
        rows.append((group.label, *(format_cell(column.cells[index]) for column in columns)))
    return "\n".join(
        [
            f"Finished {len(result.runs):,} runs.",
            aligned(rows),
            *describe_differences(variants),
            f"Table: {get_table_path(root.report)}",
            f"Report: {root.report}",
        ]
    )


def evaluated(results: Results) -> str:
    names = list(dict.fromkeys(name for suite in results.values() for name in statistics(suite)))
    rows = [["", *names]]
    upright = len(names) <= MAX_COLUMNS
    for label, suite in results.items():
        levels = (
            suite["levels"] if upright and 1 < len(suite["levels"]) <= MAX_LOGGED_LEVELS else {}
        )
        for name, values in [(label, suite), *((f"  {n}", v) for n, v in levels.items())]:
            rows.append([name, *(f"{values[n]:.3f}" if n in values else "" for n in names)])
    sources = [
        f"The levels of {label}: {describe(flattened(suite['source']))}"
        for label, suite in results.items()
        if "source" in suite
    ]
    return "\n".join([aligned(rows if upright else zip(*rows, strict=True)), *sources])


def standings(table: Table) -> str:
    rows = [[name, *(f"{x:.3f}" for x in row.values())] for name, row in per_step(table).items()]
    return aligned([["reward per step against", *table], *rows])


def wiring(blueprint: Blueprint) -> str:
    recipe, spec, state = blueprint.recipe, blueprint.pipeline.parts.spec, blueprint.state
    registry, rollout, iterations = Registry(recipe.plugins), recipe.rollout, recipe.run.iterations
    parts = [
        (path, registry.name_of(kind, type(part)) or "")
        for path, kind, part in nested(recipe, sealed=True)
    ]
    shapes = [
        (f"{what} {name}".strip(), shape)
        for what, tree in (("observation", spec.obs.tree()), ("level", spec.level.tree()))
        for name, shape in signature(tree).items()
    ]
    length = f"{iterations:,} iterations, {iterations * recipe.steps_per_iteration:,} steps"
    if recipe.run.steps is not None:
        length = f"at least {iterations:,} iterations, {recipe.run.steps:,} steps"
    sizes = [
        ("actions", repr(spec.env.action_space)),
        ("parameters", f"{sum(x.size for x in jax.tree.leaves(state.agent.variables.params)):,}"),
        (
            "iteration",
            f"{rollout.num_envs} lanes × {rollout.num_steps} steps × {rollout.num_updates} "
            f"updates, in {rollout.mode} mode",
        ),
        ("run", length),
        ("devices", f"{len(spec.devices)} × {spec.devices.members[0].device_kind}"),
    ]
    owners = {
        "policy": state.variables,
        "learner": [agent.learner for agent in state.agents],
        "opponents": [agent.opponents for agent in state.agents],
        "sampler": state.sampler,
        "scorers": state.scorers,
        "reward": state.reward,
        "lanes": [agent.lanes for agent in state.agents],
        "total": state,
    }
    held = [
        (owner, f"{size:,} bytes") for owner, tree in owners.items() if (size := num_bytes(tree))
    ]
    blocks = {"Wiring": parts, "Shapes": shapes + sizes, "State": held}
    return aligned(
        row
        for title, rows in blocks.items()
        for row in [(title,), *((f"  {name}", value) for name, value in rows)]
    )
