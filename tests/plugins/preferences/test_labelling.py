import json
import shutil

import pytest

import ladle
from helpers import saved_arrays
from label_helpers import RELEASED_RUNS, press_key, serve_labels
from ladle_plugins.preferences.desk import Desk

SMALL = {
    "run.iterations": 3,
    "rollout": {"num_envs": 4, "num_steps": 16},
    "eval.episodes": 2,
    "reward": {"num_queries": 7, "first_queries": 5, "num_rounds": 2, "fragment_length": 4},
    "reward.random_steps": 64,
    "reward.round_steps": 64,
}


@pytest.fixture(scope="module")
def waiting_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("human") / "run"
    with pytest.raises(ladle.Waiting, match="Waiting for 5 labels"):
        ladle.run("preferences/pendulum_human", SMALL, out=out)
    return out


@pytest.fixture
def desk(waiting_run, tmp_path):
    return Desk(shutil.copytree(waiting_run, tmp_path / "<b>run"))


def lines(desk, answers):
    pairs = zip(desk.queries(), answers, strict=False)
    return "".join(
        json.dumps({"id": query["id"], "answer": answer}) + "\n" for query, answer in pairs
    )


def stored(desk):
    data = ladle.load_run(desk.run)[1].reward.labelled.data
    return [
        float(label) if valid else None for label, valid in zip(data.label, data.valid, strict=True)
    ][:7]


def test_answers_in_a_file_carry_the_run_through_its_rounds(desk, command):
    assert json.loads((desk.run / "summary.json").read_text())["status"] == "waiting"
    desk.answers_file.write_text(lines(desk, ["left", "right", "tie", "skip"]))
    assert "Waiting for 1 labels" in command("resume", desk.run).stderr
    desk.answers_file.write_text(lines(desk, ["left", "right", "tie", "skip", 0.25]))
    assert command("resume", desk.run).exit_code == 3
    desk.answers_file.write_text(
        lines(desk, ["left", "right", "tie", "skip", 0.25, "left", "left"])
    )
    assert command("resume", desk.run).exit_code == 0
    assert stored(desk) == [1, 0, 0.5, None, 0.25, 1, 1]

    finished = saved_arrays(desk.run)
    shutil.rmtree(desk.run / "checkpoints")
    (desk.run / "summary.json").unlink()
    final = ladle.resume(desk.run).final
    assert (final["reward/queries"], final["reward/labels"]) == (7, 6)
    assert saved_arrays(desk.run) == finished


def test_files_as_people_save_them_read_like_a_clean_one(desk):
    text = lines(desk, ["left", "tie"])
    desk.answers_file.write_text(text)
    clean = desk.answers()
    desk.answers_file.write_bytes(
        f"\ufeff\n{text.upper()}  \n{text}".rstrip().replace("\n", "\r\n").encode()
    )
    assert desk.answers() == clean
    desk.record({"id": desk.queries()[2]["id"], "answer": "skip"})
    assert list(desk.answers().values()) == ["left", "tie", "skip"]


def test_faulty_answers_are_named_by_line_and_no_label_is_lost(desk, command):
    good = lines(desk, ["left"] * 5)
    text = good + '{"id": "9", "answer": "left"}\n\n{"id": \n[1]\n' + lines(desk, ["both", 2, True])
    desk.answers_file.write_text(text)
    for words in ("resume", "label"):
        result = command(words, desk.run)
        found = [
            line.split(", line ")[1].split(":")[0]
            for line in result.stderr.splitlines()
            if "error" in line
        ]
        assert (result.exit_code, found) == (2, ["6", "8", "9", "10", "11", "12"])
    assert desk.answers_file.read_text() == text
    assert json.loads((desk.run / "summary.json").read_text())["status"] == "waiting"
    desk.answers_file.write_text(good)
    assert command("resume", desk.run).exit_code == 3
    assert stored(desk)[:5] == [1] * 5


@pytest.mark.slow
def test_short_human_run_asks_all_queries_and_extension_asks_none(tmp_path):
    settings = SMALL | {"run.iterations": 2, "reward.round_steps": 640}
    with pytest.raises(ladle.Waiting):
        ladle.run("preferences/pendulum_human", settings, out=tmp_path)
    desk = Desk(tmp_path)
    desk.answers_file.write_text(lines(desk, ["left"] * 7))
    queries = desk.queries()
    assert ladle.resume(tmp_path).final["reward/labels"] == len(queries) == 7
    assert ladle.resume(tmp_path, {"run.iterations": 13}).final["reward/queries"] == 7
    assert desk.queries() == queries


@pytest.mark.slow
def test_released_run_resumes_with_its_labels_and_query_ids(tmp_path):
    desk = Desk(shutil.copytree(RELEASED_RUNS / "preferences_human", tmp_path / "run"))
    queries = desk.queries_file.read_text()
    with pytest.raises(ladle.Waiting, match="Waiting for 3 labels"):
        ladle.resume(desk.run, {"run.iterations": 6})
    for query, answer in zip(desk.queries()[3:], ["tie", "left", 0.25], strict=True):
        desk.record({"id": query["id"], "answer": answer})
    assert ladle.resume(desk.run).final["reward/queries"] == 6
    assert stored(desk)[:6] == [1, None, 0, 0.5, 1, 0.25]
    assert desk.queries_file.read_text() == queries


@pytest.mark.slow
def test_no_answer_is_lost_or_counted_twice_in_a_real_browser(desk, page):
    from playwright.sync_api import expect

    def press(key, count):
        press_key(page, key, count, timeout=90_000)

    with serve_labels(desk.run) as (server, address):
        assert address.startswith("http://127.0.0.1:")
        page.goto(address)
        expect(page.locator("#run")).to_have_text("<b>run")
        assert page.evaluate("[left.naturalWidth, right.naturalWidth]") == [240, 240]
        press("ArrowLeft", "1 of 5")
        press("ArrowLeft", "2 of 5")
        press("u", "1 of 5")
        press("ArrowRight", "2 of 5")
        page.reload()
        expect(page.locator("#count")).to_have_text("2 of 5 answered")
        press("t", "3 of 5")
        server.kill()
        server.wait()
        press("ArrowLeft", "3 of 5")
        expect(page.locator("#error")).to_contain_text("No reply")

    with serve_labels(desk.run) as (_, address):
        page.goto(address)
        expect(page.locator("#count")).to_have_text("3 of 5 answered")
        press("s", "4 of 5")
        page.get_by_role("button", name="Right").click()
        expect(page.locator("#count")).to_have_text("5 of 5 answered")
        press("Enter", "5 of 7")
        expect(page.locator("#pair")).to_be_visible(timeout=30_000)
        expect(page.locator("body")).to_have_attribute("aria-busy", "false")
        press("ArrowLeft", "6 of 7")
        press("t", "7 of 7")
        page.keyboard.press("Enter")
        expect(page.locator("#status")).to_have_text("The run has finished", timeout=90_000)
    assert stored(desk) == [1, 0, 0.5, None, 0, 1, 0.5]
