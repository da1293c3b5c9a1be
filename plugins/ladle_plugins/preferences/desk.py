"""The plain files through which a run and a person exchange queries and answers."""

import fcntl
import functools
import json
import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import attrs

import ladle
from ladle import kit

FORMAT_VERSION = 1
MAX_FILE_BYTES = 1 << 27
LABELS = {"left": 1.0, "right": 0.0, "tie": 0.5, "skip": None}
UNDO = "undo"
# What an interrupted write leaves: an unclosed object, or the null bytes of an unwritten block.
INCOMPLETE_LINE = re.compile(r"\s*(\{[^}]*|\0+\s*)")
# Marks a row that was appended after such a line, so that the line stays ignored.
RECOVERY_KEY = "follows_incomplete_line"

log = logging.getLogger("ladle")

type Answer = str | float


class AnswerConflictError(Exception):
    """A query's answer has changed since the client read it."""


@attrs.frozen
class AnswerLog:
    """`answers` has each query's current answer, oldest first, and `revisions` its row count."""

    answers: dict[str, Answer]
    revisions: Counter[str]
    has_incomplete_tail: bool


@attrs.frozen
class Desk:
    """A run's `labels` folder. Answers are only ever appended, and the last for a query counts."""

    run: Path

    @property
    def folder(self) -> Path:
        return self.run / "labels"

    @property
    def queries_file(self) -> Path:
        return self.folder / "queries.jsonl"

    @property
    def answers_file(self) -> Path:
        return self.folder / "answers.jsonl"

    def queries(self) -> list[dict[str, Any]]:
        """Every query that was ever posted. `current` is false for those the run has dropped."""

        def read(row: dict[str, Any]) -> dict[str, Any]:
            if row.get("format_version") != FORMAT_VERSION or not {"id", "current"} <= row.keys():
                raise ValueError("is no query of this version. Delete the file and resume the run.")
            return row

        return _rows(self.queries_file, read)[0]

    def post(self, names: Iterable[str], suffix: str = ".gif") -> None:
        """Make these the current queries. Earlier ones stay listed, so their answers stay known."""
        current = dict.fromkeys(names, True)
        listed = {query["id"]: False for query in self.queries()} | current
        rows = [
            {"id": name, "left": f"{name}-left{suffix}", "right": f"{name}-right{suffix}"}
            | {"current": wanted, "format_version": FORMAT_VERSION}
            for name, wanted in listed.items()
        ]
        kit.write_atomically(self.queries_file, "".join(map(_line, rows)).encode())

    def answers(self) -> dict[str, Answer]:
        """The standing answer to each query, oldest first. Every faulty line is raised."""
        return self.read_answer_log().answers

    def read_answer_log(self) -> AnswerLog:
        """Parse `answers.jsonl`. Raises `InputError` with every invalid line."""
        known = {query["id"] for query in self.queries()}
        rows, has_incomplete_tail = _rows(
            self.answers_file, lambda row: _understand(row, known), allow_incomplete=True
        )
        standing: dict[str, Answer] = {}
        for name, answer in rows:
            standing.pop(name, None)
            if answer != UNDO:
                standing[name] = answer
        return AnswerLog(standing, Counter(name for name, _ in rows), has_incomplete_tail)

    def record(self, row: dict[str, Any]) -> None:
        """Append an answer, and return once it is on disk.

        The row's `revision`, by default 0, must equal the query's. Nothing is written if it does
        not (`AnswerConflictError`), or if the row or the file is invalid (`ValueError`).
        """
        name, answer = _understand(row, {query["id"] for query in self.queries()})
        with self.answers_file.open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            answer_log = self.read_answer_log()
            if row.get("revision", 0) != answer_log.revisions[name]:
                current = json.dumps(answer_log.answers.get(name, UNDO))
                raise AnswerConflictError(
                    f"Conflict: another tab or an earlier request has set pair {name} to {current}."
                )
            recovery = {RECOVERY_KEY: True} if answer_log.has_incomplete_tail else {}
            file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
            gap = "" if file.read(1) in (b"", b"\n") else "\n"
            file.write((gap + _line({"id": name, "answer": answer} | recovery)).encode())
            file.flush()
            os.fsync(file.fileno())


def _line(row: dict[str, Any]) -> str:
    return json.dumps(row) + "\n"


def _understand(row: dict[str, Any], known: set[str]) -> tuple[str, Answer]:
    fields = {key.strip().lower(): value for key, value in row.items()}
    name, answer = str(fields.get("id")).strip().lower(), fields.get("answer")
    if name not in known:
        raise ValueError(
            f"{json.dumps(fields.get('id'))} is no query's id. Take it from queries.jsonl."
        )
    if isinstance(answer, str) and (word := answer.strip().lower()) in (*LABELS, UNDO):
        return name, word
    if isinstance(answer, int | float) and not isinstance(answer, bool) and 0 <= answer <= 1:
        return name, float(answer)
    choices = f"{', '.join(LABELS)}, {UNDO}, or the chance from 0 to 1 that left is better"
    raise ValueError(f"{json.dumps(answer)[:40]} is no answer. Use {choices}.")


def _rows(
    file: Path, read: Callable[[dict[str, Any]], Any], allow_incomplete: bool = False
) -> tuple[list[Any], bool]:
    """What `read` returns for each line, and whether the file ends in an incomplete line.

    With `allow_incomplete`, such lines are ignored at the end and before a `RECOVERY_KEY` row.
    """
    text = kit.read_text(file, MAX_FILE_BYTES) if file.exists() else ""
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    rows, problems, may_ignore, has_incomplete_tail = [], [], allow_incomplete, False
    for number, line in reversed(lines):
        if may_ignore and INCOMPLETE_LINE.fullmatch(line):
            if number == lines[-1][0]:
                has_incomplete_tail = True
                _warn_once(f"{file}, line {number}: is incomplete, and is ignored.")
            continue
        may_ignore = False
        try:
            rows.append(read(row := _object(line)))
            may_ignore = allow_incomplete and RECOVERY_KEY in row
        except ValueError as error:
            problems.append(ladle.Problem("", str(error), f"{file}, line {number}"))
    if problems:
        raise ladle.InputError(*reversed(problems))
    return rows[::-1], has_incomplete_tail


@functools.cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _object(line: str) -> dict[str, Any]:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        row = None
    if not isinstance(row, dict):
        raise ValueError('is not a JSON object like {"id": "...", "answer": "left"}. Correct it.')
    return row
