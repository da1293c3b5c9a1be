import csv
import json
import shutil

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from ladle.report import charts, statistics

NUMBERS = st.floats(-1e30, 1e30, width=64, allow_subnormal=False).map(
    lambda x: float(np.float32(x))
)


@given(st.lists(st.floats(-100, 100), min_size=1, max_size=13))
def test_the_interquartile_mean_is_scipys(values):
    expected = scipy.stats.trim_mean(values, 0.25)
    assert statistics.interquartile_mean(np.array(values)) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("run_count", [2, 3, 5, 10])
@pytest.mark.parametrize(
    ("distribution", "minimum_coverage"),
    # No interval that is exact for normal values reaches 93% on two or three of the others.
    [(scipy.stats.norm(), 0.93), (scipy.stats.uniform(), 0.91), (scipy.stats.beta(8, 2), 0.92)],
    ids=["normal", "uniform", "skewed"],
)
def test_the_interval_covers_the_true_mean(distribution, minimum_coverage, run_count):
    values = distribution.rvs((8000, run_count), random_state=np.random.default_rng(run_count))
    _, low, high = statistics.estimate(values).T
    coverage = ((low < distribution.mean()) & (distribution.mean() < high)).mean()
    assert minimum_coverage <= coverage <= 0.97


def test_the_interval_of_three_runs_is_students():
    values = np.array([0.2, 0.5, 0.6])
    expected = scipy.stats.ttest_1samp(values, 0).confidence_interval()
    assert statistics.estimate(values[None])[0] == pytest.approx([values.mean(), *expected])


@given(st.lists(st.floats(-100, 100), min_size=1, max_size=30))
def test_the_interval_contains_the_iqm_and_the_mean(values):
    iqm, low, high = statistics.estimate(np.array([values]))[0]
    assert low <= min(iqm, np.mean(values)) <= max(iqm, np.mean(values)) <= high


@given(st.lists(NUMBERS, min_size=1, max_size=5))
def test_any_curve_lies_between_distinct_ticks(values):
    rows = [{"env_steps": 10 * (n + 1), "train/return": x} for n, x in enumerate(values)]
    ((chart,),) = charts.of_run(rows).values()
    assert 2 <= len(chart.y_ticks) == len(set(chart.y_ticks)) <= 7
    ticks = charts._ticks(min(values), max(values))
    slack = 1e-6 * (ticks[-1] - ticks[0])
    assert ticks[0] - slack <= min(values) <= max(values) <= ticks[-1] + slack


def test_runs_that_differ_only_in_their_seeds_are_one_row(tmp_path, command):
    scores = {"=cmd<b>": [0.0, 0.4, 0.6, 9.0], "plain": [-1.0]}
    for name, values in scores.items():
        for seed, value in enumerate(values):
            (run := tmp_path / f"{len(name)}-{seed}").mkdir()
            recipe = f'[run]\nseed = {seed}\niterations = 1\n[scorer]\nname = "{name}"'
            row = {"iteration": 1, "env_steps": 8, "eval/default/return": value}
            (run / "recipe.toml").write_text(recipe)
            (run / "metrics.jsonl").write_text(json.dumps(row) + "\n")
            (run / "summary.json").write_text(
                json.dumps({"status": "finished", "iterations": 1, "final": row})
            )
    runs, page = sorted(tmp_path.iterdir(), reverse=True), tmp_path / "all.html"
    twin = shutil.copytree(runs[0], tmp_path / "twin")
    assert command("report", *runs, runs[0], twin, "--out", page).exit_code == 0

    many, one = csv.DictReader(page.with_suffix(".csv").read_text().splitlines())
    assert (many["scorer"], many["runs"], many["iqm"]) == ("'=cmd<b>", "4", "0.5")
    assert float(many["low"]) < 0.5 < float(many["high"])
    assert list(one.values()) == ["plain", "eval/default/return", "1", "-1", "", ""]
    assert "cmd<b>" not in page.read_text()
    assert "twin (repeats another" in page.read_text()
    assert "<polygon" in page.read_text()


def test_a_line_named_all_does_not_replace_the_overall_line():
    ((chart,),) = charts.of_run(
        [{"env_steps": 1, "train/return": 1, "train/all/return": 2}]
    ).values()
    assert [line.label for line in chart.lines] == ["(all)", "all"]


def test_a_wide_band_does_not_flatten_its_line():
    (chart,) = charts.of_groups({"train/return": {0: np.array([[1, 0, -9, 9], [2, 1, -9, 9]])}})
    assert (chart.y_ticks[0], chart.y_ticks[-1]) == ("−0.5", "1.5")
