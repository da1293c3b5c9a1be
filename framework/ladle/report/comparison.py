"""A page and a CSV table that compare runs."""

import hashlib
import json
import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ladle.errors import InputError
from ladle.evaluation.league import named, per_step, play_league
from ladle.evaluation.overlap import HELD_OUT
from ladle.recipe.writing import flattened
from ladle.report import charts
from ladle.report.groups import Group, grouped
from ladle.report.pages import render_page, timeline
from ladle.report.recipes import may_import_files
from ladle.report.statistics import CONFIDENCE, estimate
from ladle.report.stored import ReportData, read_report_data, write_report_data
from ladle.report.suites import (
    SuiteVariant,
    describe_differences,
    find_variant,
    list_columns,
    list_variants,
)
from ladle.report.table import check_table_path, format_table, get_table_path, hash_table
from ladle.store.folder import RunFolder, write_atomically

MAX_LEAGUE = 8
MAX_POINTS = 100
SECTIONS = {
    "Evaluation curves": r"eval/[^/]+/(solve_rate|return)",
    "Training": r"train/(solve_rate|return)|reward/(task|kl|accuracy|correlation)",
    "The buffer's levels": r"buffer/.*|sampler/mean_score",
    "The levels played": r"levels/.*",
}

log = logging.getLogger("ladle")


def write_comparison(
    folders: Sequence[RunFolder], out: Path, allow_plugins: bool = False
) -> list[Group]:
    """Write the page, and beside it the CSV. Each folder is a run or a sweep.

    The runs' plugin files are imported only with `allow_plugins`, in order to play a league.
    """
    groups = grouped(folders)
    variants = list_variants(groups)
    table = format_table(groups, variants)
    check_table_path(out, table)
    drawn = groups[: charts.MAX_LINES]
    page = render_page(
        "comparison.html",
        name=", ".join(folder.path.resolve().name for folder in folders[:4])
        + (f" and {len(folders) - 4} more" if len(folders) > 4 else ""),
        table_digest=hash_table(table),
        groups=groups,
        drawn=drawn,
        colours=charts.COLOURS,
        columns=list_columns(groups, variants),
        is_held_out={variant.overlap_description for variant in variants} == {HELD_OUT},
        notes=describe_differences(variants),
        confidence=CONFIDENCE,
        league=_league(folders, groups, allow_plugins),
        sections=_curves(drawn, variants),
        timelines={g.label: shots for g in drawn if g.shown and (shots := timeline(g.shown[0]))},
    )
    # The table comes first: if the page then fails, an equal table is accepted the next time.
    out.parent.mkdir(exist_ok=True)
    write_atomically(get_table_path(out), table)
    write_atomically(out, page)
    return groups


def _curves(
    groups: Sequence[Group], variants: Sequence[SuiteVariant]
) -> dict[str, list[charts.Chart]]:
    wanted = re.compile("|".join(SECTIONS.values()))
    bands: dict[str, dict[int, np.ndarray]] = {}
    for index, group in enumerate(groups):
        runs = [charts.curves(run.rows(), wanted.fullmatch) for run in group.shown]
        for name in dict.fromkeys(name for run in runs for name in run):
            variant = find_variant(variants, group, name)
            title = f"eval/{variant.title}/{name.split('/')[2]}" if variant else name
            bands.setdefault(title, {})[index] = _band([run[name] for run in runs if name in run])
    sections = {
        title: charts.of_groups({n: bands[n] for n in bands if re.fullmatch(pattern, n)})
        for title, pattern in SECTIONS.items()
    }
    return {title: members for title, members in sections.items() if members}


def _band(curves: list[np.ndarray]) -> np.ndarray:
    """Rows of steps, IQM and interval, at the steps of the run that ends first."""
    curves = [charts.thinned(curve, MAX_POINTS) for curve in curves]
    steps = min(curves, key=lambda curve: curve[-1, 0])[:, 0]
    steps = steps[steps >= min(max(curve[0, 0] for curve in curves), steps[-1])]
    values = np.array([np.interp(steps, *curve.T) for curve in curves]).T
    return np.column_stack([steps, estimate(values)])


def _league(
    folders: Sequence[RunFolder], groups: Sequence[Group], allow_plugins: bool
) -> dict[str, dict[str, float]] | None:
    """Rewards per step of the finished runs of a game. A sweep stores those that need plugins."""
    runs = [run for group in groups for run in group.members if run.folder in group.finished]
    if not 1 < len(runs) <= MAX_LEAGUE:
        return None
    if not all(any(key.endswith("opponents.name") for key in flattened(x.recipe)) for x in runs):
        return None
    needs_plugins = any(may_import_files(run.recipe) for run in runs)
    key = hashlib.sha256(json.dumps([run.summary["final"] for run in runs]).encode()).hexdigest()
    if needs_plugins and not allow_plugins:
        if (stored := read_report_data(folders[0])).league_key == key:
            return stored.league
        log.warning(
            "There is no league, because it would execute the runs' plugin files. "
            "`ladle league` executes them, and prints it."
        )
        return None
    try:
        league = per_step(play_league(named([run.folder for run in runs])))
    except InputError as error:
        log.warning("There is no league: %s", error)
        return None
    if needs_plugins and folders[0].sweep.exists():
        write_report_data(folders[0], ReportData(league=league, league_key=key))
    return league
