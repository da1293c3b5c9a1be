"""One run's `report.html`."""

import logging
from pathlib import Path
from typing import Any

from ladle.errors import InputError
from ladle.evaluation import gallery
from ladle.evaluation.agent import open_run
from ladle.evaluation.examiner import MAX_COLUMNS, Examiner
from ladle.evaluation.identity import hash_suite
from ladle.evaluation.overlap import HELD_OUT, OVERLAP, describe_overlap
from ladle.graph.state import State
from ladle.report.charts import of_run
from ladle.report.pages import render_page, timeline
from ladle.report.recipes import may_import_files, read_recipe_data
from ladle.report.stored import ReportData, read_report_data, write_report_data
from ladle.store.folder import RunFolder, write_atomically

log = logging.getLogger("ladle")


def write_report(
    folder: RunFolder, summary: dict[str, Any], examiner: Examiner, state: State, out: Path
) -> None:
    """Render the pictures of a run that is open, store them in `folder`, and write its page."""
    data = _create_report_data(examiner, state)
    write_report_data(folder, data)
    _write_run_page(folder, summary, data, out)


def rewrite_report(folder: RunFolder, out: Path) -> None:
    """Write a run's page from its directory alone. None of its plugin files is imported.

    Pictures that are not stored are rendered if the installed components suffice for that.
    """
    recipe, summary = read_recipe_data(folder), folder.read_summary()
    data = read_report_data(folder)
    if data.iteration != summary["iterations"]:
        if may_import_files(recipe):
            log.warning(
                "No new pictures are rendered, because that would execute the run's plugin files. "
                "`ladle resume` executes them, and stores the pictures."
            )
        else:
            try:
                blueprint, state = open_run(folder)
                data = _create_report_data(Examiner(blueprint), state)
            except InputError as error:
                log.warning("No new pictures are rendered: %s", error)
    _write_run_page(folder, summary, data, out)


def _create_report_data(examiner: Examiner, state: State) -> ReportData:
    spec = examiner.blueprint.pipeline.parts.spec
    suites = examiner.suites if spec.level.leaves else {}
    digests = {label: hash_suite(spec.env, suite) for label, suite in suites.items()}
    return ReportData(int(state.iteration), gallery.media(examiner, state, {}), digests)


def _write_run_page(
    folder: RunFolder, summary: dict[str, Any], data: ReportData, out: Path
) -> None:
    results, recipe = _results(summary["final"]), read_recipe_data(folder)
    overlaps = {
        suite: describe_overlap([values.pop(OVERLAP, None)])
        for (suite, level), values in results.items()
        if not level
    }
    page = render_page(
        "report.html",
        name=folder.path.resolve().name,
        summary=summary,
        results=results,
        overlaps=overlaps,
        is_held_out=set(overlaps.values()) == {HELD_OUT},
        untrained=_results(summary["untrained"]),
        is_fine_tuned="start" in recipe,
        evaluated_at=None if summary["status"] == "finished" else _find_last_evaluation(folder),
        max_columns=MAX_COLUMNS,
        media=data.media,
        media_iteration=data.iteration,
        samples=summary["samples"],
        timeline=timeline(folder),
        sections=of_run(folder.rows(), next(iter(recipe.get("agents", ())), "all")),
        recipe=folder.recipe.read_text(encoding="utf-8-sig"),
    )
    write_atomically(out, page)


def _find_last_evaluation(folder: RunFolder) -> float | None:
    return max((row["iteration"] for row in folder.rows() if _results(row)), default=None)


def _results(metrics: dict[str, float]) -> dict[tuple[str, str], dict[str, float]]:
    """Evaluation metrics by suite and level. The level is "" for a suite as a whole."""
    table: dict[tuple[str, str], dict[str, float]] = {}
    for name, value in metrics.items():
        if name.startswith("eval/"):
            _, suite, *rest = name.split("/")
            is_level = rest[0] == "levels" and len(rest) > 2
            level, statistic = (rest[1:-1], rest[-1:]) if is_level else ([], rest)
            table.setdefault((suite, "/".join(level)), {})["/".join(statistic)] = value
    return table
