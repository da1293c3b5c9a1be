import contextlib
import json
import os
import pty
import subprocess
import sys

import pytest
from PIL import Image


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["--help"], 0),
        (["list"], 0),
        (["list", "recipes"], 0),
        (["run", "broken.toml"], 2),
        (["run", "cycle.toml"], 2),
        (["run", "maze/plr", "--set", "scorer=nothing"], 2),
        (["check", "maze/plr", "--set", "scorrer=pvl"], 2),
    ],
)
def test_quick_answers_never_import_jax(write, tmp_path, words, status):
    write("[run", "broken.toml")
    write('extends = "cycle.toml"', "cycle.toml")
    arguments = [sys.executable, "-X", "importtime", "-m", "ladle", *words]
    result = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == status
    assert " jax" not in result.stderr
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "runs").exists()


def test_list_names_each_component_with_its_plugin(command):
    rows = [line.split() for line in command("list", "scorers").stdout.splitlines()]
    assert ["scorer", "max_mc", "curricula", "(ladle)"] in rows
    assert "maze/quickstart" in command("list", "recipes").stdout
    assert 'Did you mean "sampler"?' in command("list", "sampelr").stderr


def test_every_component_describes_every_setting(command):
    for kind, name, *_ in map(str.split, command("list").stdout.splitlines()[1:]):
        result = command("describe", kind, name)
        assert result.exit_code == 0
        assert "\n    Takes" not in result.stdout
    assert (
        "capacity = 4000\n    Levels kept. Takes a whole"
        in command("describe", "sampler", "PLR").stdout
    )
    assert "num_envs = 32" in command("describe", "rollout").stdout


def test_check_prints_wiring_shapes_and_bytes(command):
    rows = [line.split() for line in command("check", "maze/accel").stdout.splitlines()]
    assert ["sampler.mutator", "maze_edits"] in rows
    assert ["observation", "image", "float32[5,", "5,", "3]"] in rows
    # Convolution, heading, LSTM, and the two heads.
    count = 448 + 25 + (149 + 256 + 1) * 1024 + 2 * 257 * 32 + 33 * 7 + 33
    assert ["policy", f"{4 * count:,}", "bytes"] in rows


def test_eval_repeats_the_last_evaluation(finished_run, command):
    result = json.loads(command("eval", finished_run.folder, "--json").stdout)
    assert result["return"] == pytest.approx(finished_run.final["eval/default/return"])
    assert result["solve_rate"] == pytest.approx(finished_run.final["eval/default/solve_rate"])
    assert (len(result["levels"]), list(result["suites"])) == (6, ["default", "perfect"])


def test_eval_on_level_files_with_a_video(finished_run, command, write, tmp_path):
    write("\ufeff>g\r\n", "levels/Near.TXT")
    write(">#G", "levels/walled.txt")
    write("not a level", "levels/README.md")
    options = ("--levels", tmp_path / "levels", "--episodes", 50, "--video", tmp_path / "a.gif")
    levels = json.loads(command("eval", finished_run.folder, "--json", *options).stdout)["levels"]
    assert levels["Near"]["solve_rate"] > 0
    assert (levels["walled"]["solve_rate"], levels["walled"]["length"]) == (0, 12)
    assert Image.open(tmp_path / "a.gif").n_frames > 1


def test_eval_on_one_suite_greedily(finished_run, command):
    for suite, count in [("perfect", 2), ('{ name = "rooms", num_rooms = 2, count = 3 }', 3)]:
        result = command("eval", finished_run.folder, "--suite", suite, "--greedy", "--json")
        levels = json.loads(result.stdout)["levels"]
        assert [level["learnability"] for level in levels.values()] == [0] * count


def test_bad_input_exits_2_and_lists_every_faulty_file(finished_run, command, write, tmp_path):
    write(">.G\n.x.", "levels/a.txt")
    write(">GG", "levels/b.txt")
    result = command("eval", finished_run.folder, "--levels", tmp_path / "levels")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "a.txt, line 2: 'x' is no cell" in result.stderr
    assert "b.txt, line 1: has a second goal" in result.stderr
    for words in [
        ("eval", tmp_path),
        ("resume", tmp_path / "missing"),
        ("eval", finished_run.folder, "--video", tmp_path / "a.avi"),
        ("run", "maze/dr", "--set", "run.seed"),
        ("describe", "scorer", "nothing"),
    ]:
        assert command(*words).exit_code == 2


def test_run_puts_results_on_stdout_and_plain_progress_on_stderr(
    small_maze, command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    result = command("run", small_maze, "--set", "run.iterations=1")
    (report,) = tmp_path.glob("runs/small-*/report.html")
    assert str(report.relative_to(tmp_path)) in result.stdout
    assert "1/1" in result.stderr
    assert "\x1b" not in result.stderr
    report.unlink()
    assert command("report", report.parent).exit_code == 0
    assert report.exists()


def test_a_terminal_gets_a_bar(small_maze, tmp_path):
    reader, terminal = pty.openpty()
    arguments = [sys.executable, "-m", "ladle", "run", small_maze, "--out", tmp_path / "run"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    process, shown = subprocess.Popen(arguments, stderr=terminal, env=environment), b""
    os.close(terminal)
    # A terminal that nobody reads would block the run. Reading it fails once the run has ended.
    with contextlib.suppress(OSError):
        while chunk := os.read(reader, 1 << 16):
            shown += chunk
    assert process.wait() == 0
    assert all(part.encode() in shown for part in ("━", "6/6", "steps/s", "left", "default"))


def test_legacy_console_encoding_gets_replacement_characters():
    command = [sys.executable, "-m", "ladle", "describe", "learner", "ppo"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    output = subprocess.run(command, env=environment, capture_output=True, check=True).stdout
    assert b"gae_lambda" in output
    assert b"?" in output
