"""The labelling page in a real browser, on a copy of the labels that release 0.1.0 wrote."""

import json
import shutil
import signal
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from label_helpers import RELEASED_RUNS, press_key, serve_labels, wait_for_count

RELEASED_RUN = RELEASED_RUNS / "preferences_human"
RELEASED_ROW_COUNT = 7
UNANSWERED_IDS = ["0003-1aa7a2f0", "0004-615412e6", "0005-615412e6"]


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    run_directory = shutil.copytree(RELEASED_RUN, tmp_path_factory.mktemp("page") / "run")
    with serve_labels(run_directory) as (process, address):
        yield SimpleNamespace(process=process, address=address, labels=run_directory / "labels")


@pytest.fixture
def server(shared_server, page):
    """The server with the released labels restored, and with `page` on its first pair."""
    shutil.copytree(RELEASED_RUN / "labels", shared_server.labels, dirs_exist_ok=True)
    open_page(page, shared_server, "3 of 6")
    yield shared_server
    shared_server.process.send_signal(signal.SIGCONT)


def open_page(page, server, expected_count):
    page.goto(server.address)
    wait_for_count(page, expected_count)
    return page


def read_new_answers(server):
    lines = (server.labels / "answers.jsonl").read_text().splitlines()[RELEASED_ROW_COUNT:]
    return [(row["id"], row["answer"]) for row in map(json.loads, lines)]


def expect_error(page, *fragments):
    error = page.get_by_role("alert")
    for fragment in fragments:
        expect(error).to_contain_text(fragment, timeout=8000)
    expect(error).to_be_in_viewport(ratio=1)


def test_released_labels_are_served_and_their_last_answer_can_be_undone(server, page):
    assert page.evaluate("[left.naturalWidth, right.naturalWidth]") == [240, 240]
    press_key(page, "u", "2 of 6")
    press_key(page, "t", "3 of 6")
    assert read_new_answers(server) == [("0001-d7add289", "undo"), ("0001-d7add289", "tie")]


def test_text_pair_is_shown_as_plain_text(server, page):
    queries_file = server.labels / "queries.jsonl"
    queries_file.write_text(queries_file.read_text().replace(".gif", ".txt"))
    for side in ("left", "right"):
        (server.labels / f"{UNANSWERED_IDS[0]}-{side}.txt").write_bytes(f"<b>{side} é".encode())
    open_page(page, server, "3 of 6")
    expect(page.locator(".films > :visible")).to_have_text(["<b>left é", "<b>right é"])


def test_stale_tab_cannot_overwrite_an_answer(server, page):
    stale_tab = open_page(page.context.new_page(), server, "3 of 6")
    press_key(page, "ArrowLeft", "4 of 6")
    press_key(stale_tab, "ArrowRight", "4 of 6")
    assert read_new_answers(server) == [(UNANSWERED_IDS[0], "left")]
    expect_error(stale_tab, "Answer not saved", "Conflict", '"left"')


def test_stale_tab_cannot_undo_an_answer_that_another_tab_changed(server, page):
    press_key(page, "ArrowLeft", "4 of 6")
    other_tab = open_page(page.context.new_page(), server, "4 of 6")
    press_key(other_tab, "u", "3 of 6")
    press_key(other_tab, "ArrowRight", "4 of 6")
    page.keyboard.press("u")
    expect_error(page, "Undo not saved", "Conflict")
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")
    press_key(page, "u", "3 of 6")
    assert read_new_answers(server)[2:] == [(UNANSWERED_IDS[0], "right"), ("0001-d7add289", "undo")]


def test_double_click_stores_one_answer(server, page):
    box = page.get_by_role("button", name="Left").bounding_box()
    page.mouse.click(box["x"] + 5, box["y"] + 5)
    page.wait_for_timeout(150)
    page.mouse.click(box["x"] + 5, box["y"] + 5)
    page.wait_for_timeout(700)
    assert read_new_answers(server) == [(UNANSWERED_IDS[0], "left")]


@pytest.mark.parametrize("keys", [["ArrowDown", "ArrowUp"], ["Space", "Enter"]], ids="+".join)
def test_scroll_keys_and_enter_after_a_click_store_no_answer(server, page, keys):
    page.get_by_role("button", name="Left").click()
    wait_for_count(page, "4 of 6")
    page.set_viewport_size({"width": 800, "height": 300})
    page.evaluate("scrollTo(0, 0)")
    page.keyboard.press(keys[0])
    page.wait_for_function("() => scrollY > 0", timeout=5000)
    page.keyboard.press(keys[1])
    page.wait_for_timeout(300)
    assert read_new_answers(server) == [(UNANSWERED_IDS[0], "left")]


@pytest.mark.slow
def test_hung_server_shows_a_visible_timeout_and_the_page_recovers(server, page):
    page.set_viewport_size({"width": 800, "height": 300})
    server.process.send_signal(signal.SIGSTOP)
    for key in ("ArrowLeft", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    expect_error(page, "Answer not saved", "timeout of 5 seconds")
    assert read_new_answers(server) == []
    server.process.send_signal(signal.SIGCONT)
    press_key(page, "ArrowLeft", "4 of 6")
    assert read_new_answers(server) == [(UNANSWERED_IDS[0], "left")]


@pytest.mark.parametrize("is_deleted", [True, False], ids=["deleted", "corrupt"])
def test_unloadable_clip_is_named_and_its_pair_can_only_be_skipped(server, page, is_deleted):
    clip = server.labels / f"{UNANSWERED_IDS[1]}-right.gif"
    clip.unlink() if is_deleted else clip.write_bytes(b"not a GIF")
    press_key(page, "ArrowLeft", "4 of 6")
    expect_error(page, clip.name)
    page.keyboard.press("ArrowLeft")
    expect_error(page, "Answer not saved", clip.name)
    page.get_by_role("button", name="Skip").click()
    wait_for_count(page, "5 of 6")
    expect(page.get_by_role("alert")).to_be_empty()
    assert read_new_answers(server) == [(UNANSWERED_IDS[0], "left"), (UNANSWERED_IDS[1], "skip")]


def test_incomplete_last_line_does_not_block_the_page(server, page):
    with (server.labels / "answers.jsonl").open("a") as file:
        file.write('{"id": "0001-2f8')
    press_key(page, "ArrowLeft", "4 of 6", timeout=5000)
    expect(page.get_by_role("alert")).to_be_empty()


def test_every_route_refuses_a_request_without_the_token(server, page):
    origin = server.address.partition("/?")[0].rstrip("/")
    paths = ["", "state", "page.js", "index.html", f"films/{UNANSWERED_IDS[0]}-left.gif"]
    post = {"data": {"id": UNANSWERED_IDS[0], "answer": "left"}, "headers": {"Origin": origin}}
    for query in ("", "?token=", "?token=%C3%A9"):
        responses = [page.request.get(f"{origin}/{path}{query}") for path in paths]
        responses += [page.request.post(f"{origin}/answer{query}", **post)]
        assert {response.status for response in responses} == {403}
        assert page.request.post(f"{origin}/continue{query}", **post).status == 403
    assert read_new_answers(server) == []

    token = server.address.partition("?token=")[2].encode()
    files = [path for path in server.labels.parent.rglob("*") if path.is_file()]
    assert len(token) >= 32
    assert not any(token in path.read_bytes() for path in files)
    assert page.context.cookies() == []
