"""The labelling page's server. It listens on loopback, and each request needs its token."""

import json
import logging
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

import flask
from werkzeug.exceptions import HTTPException
from werkzeug.serving import make_server

import ladle
from ladle_plugins.preferences.desk import AnswerConflictError, Desk

HOST = "127.0.0.1"
WAITING = 3
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src blob: data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Training:
    """`ladle resume`, as a child of the server."""

    def __init__(self, run: Path) -> None:
        self.run = run
        self.process: subprocess.Popen[bytes] | None = None
        self.scratch = tempfile.TemporaryDirectory()
        self.log = Path(self.scratch.name, "log")
        self.start_lock = threading.Lock()

    def start(self) -> None:
        with self.start_lock:
            if self.status()[0] == "training":
                return
            command = [sys.executable, "-m", "ladle", "resume", str(self.run.absolute())]
            # In its own session it gets one signal, from `stop`, and so has time to save.
            with self.log.open("wb") as log:
                self.process = subprocess.Popen(
                    command, stdout=log, stderr=log, start_new_session=True
                )

    def stop(self) -> None:
        if self.process:
            self.process.terminate()
            self.process.wait()
        self.scratch.cleanup()

    def status(self) -> tuple[str, str]:
        """What the run is doing, and the last thing that it said."""
        if self.process and (code := self.process.poll()) not in (0, WAITING):
            said = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
            return "training" if code is None else "failed", said
        finished = json.loads((self.run / "summary.json").read_bytes())["status"] == "finished"
        return "finished" if finished else "waiting", ""


def create_app(desk: Desk, training: Training, token: str) -> flask.Flask:
    app = flask.Flask(__name__, static_folder="page", static_url_path="", template_folder="page")
    # Refusing other host names defeats a site that points its own name at this address.
    app.config.update(TRUSTED_HOSTS=[HOST, "localhost"], MAX_CONTENT_LENGTH=4096)

    # The token is not put in a cookie, which a browser would also send to other users' ports.
    @app.before_request
    def require_token() -> None:
        if not secrets.compare_digest(flask.request.args.get("token", "").encode(), token.encode()):
            flask.abort(
                403, "Missing or invalid token. Open the address that `ladle label` printed."
            )

    @app.before_request
    def refuse_other_sites() -> None:
        request = flask.request
        if request.method == "POST" and request.origin != request.host_url.rstrip("/"):
            flask.abort(403)

    @app.after_request
    def add_headers(response: flask.Response) -> flask.Response:
        response.headers.update(HEADERS)
        return response

    @app.errorhandler(ValueError)
    @app.errorhandler(OSError)
    def explain(error: Exception) -> tuple[dict[str, str], int]:
        return {"error": str(error)}, 400 if isinstance(error, ValueError) else 500

    @app.errorhandler(HTTPException)
    def format_http_error(error: HTTPException) -> tuple[dict[str, str | None], int]:
        return {"error": error.description}, error.code or 500

    @app.errorhandler(AnswerConflictError)
    def format_conflict(error: AnswerConflictError) -> tuple[dict[str, Any], int]:
        return state() | {"error": str(error)}, 409

    @app.get("/")
    def page() -> str:
        return flask.render_template("index.html", token=token)

    @app.get("/films/<name>.<any(gif, txt):suffix>")
    def film(name: str, suffix: str) -> flask.Response:
        return flask.send_from_directory(desk.folder.absolute(), f"{name}.{suffix}")

    @app.get("/state")
    def state() -> dict[str, Any]:
        # The status comes first, so that a run that has just stopped is seen with its queries.
        status, detail = training.status()
        queries = [query for query in desk.queries() if query["current"]]
        answer_log, current = desk.read_answer_log(), {query["id"] for query in queries}

        def get_reference(name: str) -> dict[str, Any]:
            return {"id": name, "revision": answer_log.revisions[name]}

        unanswered = (
            query | get_reference(query["id"])
            for query in queries
            if query["id"] not in answer_log.answers
        )
        return {
            "run": desk.run.resolve().name,
            "status": status,
            "detail": detail,
            "total": len(current),
            "answered": [get_reference(name) for name in answer_log.answers if name in current],
            "next": next(unanswered, None),
        }

    @app.post("/answer")
    def answer() -> dict[str, Any]:
        row = flask.request.get_json()
        if (status := training.status()[0]) in ("training", "finished"):
            raise AnswerConflictError(f'Conflict: the run\'s status is now "{status}".')
        desk.record(row if isinstance(row, dict) else {})
        return state()

    @app.post("/continue")
    def go_on() -> dict[str, Any]:
        training.start()
        return state()

    return app


def serve(run: Path, port: int) -> None:
    desk = Desk(run)
    if not desk.queries():
        message = 'has no queries. Run a recipe with reward.teacher = "human" first.'
        raise ladle.InputError(ladle.Problem("", message, str(run)))
    desk.answers()
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise ladle.InputError(
            ladle.Problem("--port", f"{error.strerror}. Use another.")
        ) from error
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    training, token = Training(run), secrets.token_urlsafe(32)
    server = make_server(
        HOST, port, create_app(desk, training, token), threaded=True, fd=listener.fileno()
    )
    print(f"http://{HOST}:{server.port}/?token={token}", flush=True)
    print("Open that address to label. Ctrl-C stops the server.", file=sys.stderr)
    # Leave by way of `finally`, so that a run in progress is stopped and saves.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        server.serve_forever()
    finally:
        training.stop()
