"""`ladle report` on several runs, whose directories the tests write."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import tomli_w

RELEASED_RUNS = Path(__file__).parents[1] / "data/release_0_1_0/runs"
DIGEST, OTHER_DIGEST = "0123456789abcdef", "fedcba9876543210"


@pytest.fixture
def write_run(tmp_path):
    """Writes a finished run with the next seed, which is also its return."""
    directories = []

    def write_run(recipe=(), summary=(), final=(), digest=None):
        recipe, seed = dict(recipe), len(directories)
        run_settings = recipe.get("run", {"iterations": 8})
        row = {"iteration": 8, "env_steps": 64, "eval/default/return": seed, **dict(final)}
        summary = {"status": "finished", "iterations": 8, "env_steps": 64, **dict(summary)}
        directories.append(directory := tmp_path / f"run{seed}")
        directory.mkdir()
        text = tomli_w.dumps(recipe | {"run": run_settings | {"seed": seed}})
        (directory / "recipe.toml").write_text(text)
        (directory / "metrics.jsonl").write_text(json.dumps(row) + "\n")
        (directory / "summary.json").write_text(json.dumps(summary | {"final": row}))
        if digest:
            data = {"media": {"shelves": {}, "films": {}}, "suite_digests": {"default": digest}}
            (directory / "report_data.json").write_text(json.dumps(data))
        return directory

    return write_run


@pytest.fixture
def compare(tmp_path, command):
    """Compares runs, loose or as the seeds of a sweep. Returns the return's rows and the page."""

    def compare(*runs, as_sweep=False):
        if as_sweep:
            members = {run.name: {"run.seed": str(seed)} for seed, run in enumerate(runs)}
            (tmp_path / "sweep.json").write_text(json.dumps({"format_version": 1, "runs": members}))
        page = tmp_path / "all.html"
        result = command("report", *([tmp_path] if as_sweep else runs), "--out", page)
        assert result.exit_code == 0, result.stderr
        with page.with_suffix(".csv").open(newline="") as file:
            rows = [row for row in csv.DictReader(file) if row["metric"] == "eval/default/return"]
        return rows, page.read_text()

    return compare


def create_prompts_setting(digest, name):
    return {"recipe": {"env": {"prompts": f"inputs/{digest}/{name}"}}}


@pytest.mark.parametrize("as_sweep", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "expected_counts"),
    [
        ({}, {"recipe": {"run": {"iterations": 8, "earlier_lengths": [[4, 4]]}}}, ["1", "1"]),
        ({}, {"recipe": {"run": {"iterations": 8, "earlier_steps": [[4, 9, 9]]}}}, ["1", "1"]),
        (
            {"recipe": {"run": {"iterations": 8, "earlier_steps": [[3, 9, 9]]}}},
            {"recipe": {"run": {"iterations": 8, "earlier_steps": [[4, 9, 9]]}}},
            ["2"],
        ),
        ({}, {"recipe": {"run": {"iterations": 8, "earlier_steps": []}}}, ["2"]),
        ({"summary": {"code": {"a.py": "1"}}}, {"summary": {"code": {"a.py": "2"}}}, ["1", "1"]),
        ({"summary": {"code": {"a.py": "1"}}}, {"summary": {"code": {"b.py": "1"}}}, ["2"]),
        ({"recipe": {"plugins": ["/a.py"]}}, {"recipe": {"plugins": ["/b.py"]}}, ["1", "1"]),
        (create_prompts_setting(DIGEST, "a"), create_prompts_setting(DIGEST, "b"), ["2"]),
        (create_prompts_setting(DIGEST, "a"), create_prompts_setting(OTHER_DIGEST, "a"), ["1"] * 2),
        (
            {"recipe": {"run": {"steps": 60}}},
            {"recipe": {"run": {"steps": 60}}, "summary": {"iterations": 9}},
            ["2"],
        ),
        (
            {"recipe": {"learner": {"name": "ppo"}}},
            {"recipe": {"learner": {"name": "ppo", "clip": 0.2, "optimizer": {"name": "adam"}}}},
            ["2"],
        ),
        (
            {"recipe": {"learner": {"name": "ppo"}}},
            {"recipe": {"learner": {"name": "ppo", "clip": 0.3}}},
            ["1", "1"],
        ),
    ],
    ids=[
        *("extended", "extended_steps", "extended_at_one_step", "never_extended"),
        *("edited_code", "renamed_code"),
        *("released_plugins", "renamed_data", "edited_data", "step_budget", "new_default"),
        "new_setting",
    ],
)
def test_only_seeds_of_one_experiment_are_pooled(
    write_run, compare, first, second, expected_counts, as_sweep
):
    rows, _ = compare(write_run(**first), write_run(**second), as_sweep=as_sweep)
    assert [row["runs"] for row in rows] == expected_counts


def test_different_step_budgets_are_different_groups(write_run, compare):
    rows, _ = compare(*(write_run({"run": {"steps": steps}}) for steps in (50, 60)))
    assert [row["run.steps"] for row in rows] == ["50", "60"]


def test_a_deleted_run_of_a_sweep_is_named_and_left_out(write_run, compare):
    runs = [write_run(), write_run()]
    shutil.rmtree(runs[0])
    rows, page = compare(*runs, as_sweep=True)
    assert [(row["runs"], row["iqm"]) for row in rows] == [("1", "1")]
    assert "Left out of the table: run0 (missing)" in page


def test_a_carriage_return_in_a_name_stays_in_its_cell(write_run, compare):
    rows, _ = compare(*(write_run({"scorer": {"name": name}}) for name in ("a\rb", "c")))
    assert [row["scorer"] for row in rows] == ["a\rb", "c"]


def test_different_suites_with_one_label_get_separate_columns(write_run, compare):
    suites = [{"default": {"name": "solvable_mazes", "num_walls": count}} for count in (25, 60)]
    rows, page = compare(*(write_run({"eval": {"suites": suite}}) for suite in suites))
    assert [row["suite"] for row in rows] == ["default [1]", "default [2]"]
    assert "default [2] is evaluated with eval.suites.default.num_walls=60." in page
    assert "Curve of default [2] return" in page
    assert "<b>" not in page


@pytest.mark.parametrize(
    ("digests", "expected"),
    [
        (("a", "a"), "default has the same levels, but differs in env.num_walls."),
        (("a", "b"), "default [2] is evaluated with env.num_walls=2."),
        ((None, None), "default [2] is evaluated with env.num_walls=2."),
    ],
)
def test_environments_share_a_column_only_with_equal_levels(write_run, compare, digests, expected):
    runs = [write_run({"env": {"num_walls": n}}, digest=x) for n, x in enumerate(digests, 1)]
    assert expected in compare(*runs)[1]


@pytest.mark.parametrize(
    ("overlaps", "expected"),
    [
        ((0, 0), "Held-out results"),
        ((0, 0.5), "at least 50% training levels in one run"),
        ((0, None), "Evaluation res"),
    ],
)
def test_a_comparison_is_held_out_only_if_every_run_is(write_run, compare, overlaps, expected):
    finals = [{} if x is None else {"eval/default/training_overlap": x} for x in overlaps]
    _, page = compare(*(write_run(final=final) for final in finals))
    assert expected in page
    assert ("held-out" in page.lower()) == (overlaps == (0, 0))


def test_a_users_csv_file_is_not_overwritten(write_run, write, command, tmp_path):
    table, page = write("mine\n", "X.csv"), tmp_path / "X.html"
    result = command("report", write_run(), write_run(), "--out", page)
    assert (result.exit_code, table.read_text(), page.exists()) == (2, "mine\n", False)
    assert "X.csv: would be replaced" in result.stderr


def test_a_comparison_replaces_its_own_table_until_that_is_edited(write_run, command, tmp_path):
    runs, page, table = [write_run(), write_run()], tmp_path / "X.html", tmp_path / "X.csv"
    assert command("report", *runs, "--out", page).stdout.splitlines() == [str(page), str(table)]
    assert command("report", *runs, write_run(), "--out", page).exit_code == 0
    assert "eval/default/return,3," in table.read_text()
    table.write_text(edited := table.read_text() + "my note\n")
    assert command("report", *runs, "--out", page).exit_code == 2
    assert table.read_text() == edited


def test_a_released_sweep_replaces_its_table(tmp_path, command):
    sweep = shutil.copytree(RELEASED_RUNS / "sweep", tmp_path / "sweep")
    assert command("report", sweep).exit_code == 0
    # The two runs' values are 2.75 and 4.375, and t is 12.706 with one degree of freedom.
    assert "levels/shortest_path,2,3.5625,-6.76129" in (sweep / "report.csv").read_text()
