"""The label files and the server's routes, on a copy of the labels that release 0.1.0 wrote."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import ladle
from label_helpers import RELEASED_RUNS
from ladle_plugins.preferences.desk import Desk
from ladle_plugins.preferences.server import Training, create_app

RELEASED_ANSWERS = {"0002-f5f3c453": "right", "0000-750f417d": "left", "0001-d7add289": "skip"}
NEW_ANSWER = {"id": "0003-1aa7a2f0", "answer": "left"}
ORIGIN = {"Origin": "http://localhost"}


@pytest.fixture
def desk(tmp_path):
    return Desk(shutil.copytree(RELEASED_RUNS / "preferences_human", tmp_path / "run"))


@pytest.fixture
def app(desk):
    training = Training(desk.run)
    yield create_app(desk, training, "t")
    training.stop()


def post_answer(app, body):
    return app.test_client().post("/answer?token=t", json=body, headers=ORIGIN)


def test_released_labels_are_read_with_their_undo_and_skip(desk):
    assert list(desk.answers().items()) == list(RELEASED_ANSWERS.items())


@pytest.mark.parametrize("suffix", [b"", b"\n", b"\r\n"])
def test_line_truncated_at_any_byte_is_ignored_before_and_after_an_append(desk, suffix, caplog):
    original, line = desk.answers_file.read_bytes(), b'{"id": "0004-615412e6", "answer": 0.25}'
    for tail in [line[:length] for length in range(1, len(line))] + [b"\0" * 9]:
        desk.answers_file.write_bytes(original + tail + suffix)
        assert desk.answers() == RELEASED_ANSWERS
        desk.record(NEW_ANSWER)
        assert desk.answers() == RELEASED_ANSWERS | {NEW_ANSWER["id"]: "left"}
        assert desk.answers_file.read_bytes().startswith(original + tail + suffix)
    assert caplog.text.count("answers.jsonl, line 8: is incomplete") == 1


def test_incomplete_line_in_the_middle_is_an_error_and_nothing_is_appended(desk, app):
    text = '{"id": "0001-2f8\n' + desk.answers_file.read_text()
    desk.answers_file.write_text(text)
    with pytest.raises(ladle.InputError, match="line 1: is not a JSON object"):
        desk.answers()
    assert post_answer(app, NEW_ANSWER).status_code == 400
    assert desk.answers_file.read_text() == text


def test_concurrent_answers_to_one_query_store_exactly_one(desk, app):
    bodies = [NEW_ANSWER | {"answer": index / 8} for index in range(8)]
    with ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(lambda body: post_answer(app, body).status_code, bodies))
    assert sorted(statuses) == [200] + [409] * 7
    assert desk.answers()[NEW_ANSWER["id"]] == statuses.index(200) / 8


def test_finished_run_refuses_an_answer_from_a_stale_tab(desk, app):
    (desk.run / "summary.json").write_text('{"status": "finished"}')
    assert post_answer(app, NEW_ANSWER).status_code == 409
    assert desk.answers() == RELEASED_ANSWERS


def test_only_the_page_itself_may_post(desk, app):
    client, elsewhere = app.test_client(), {"Origin": "http://other.example"}
    other_host = elsewhere | {"Host": "other.example"}
    refused = [
        client.post("/answer?token=t", json=NEW_ANSWER),
        client.post("/answer?token=t", json=NEW_ANSWER, headers=elsewhere),
        client.post("/continue?token=t", headers=elsewhere),
        client.post("/answer?token=t", json=NEW_ANSWER, headers=other_host),
        client.post("/answer?token=t", data=json.dumps(NEW_ANSWER), headers=ORIGIN),
        post_answer(app, NEW_ANSWER | {"id": "9"}),
        client.get("/films/..%2frecipe.gif?token=t"),
    ]
    assert [response.status_code for response in refused] == [403, 403, 403, 400, 415, 400, 404]
    assert desk.answers() == RELEASED_ANSWERS
