"""Passing a run's news to its sinks, each on a thread of its own so that none can stop it."""

import logging
import queue
import threading
from pathlib import Path
from typing import Any

from ladle.core.protocols import Sink
from ladle.errors import explain
from ladle.recipe.sections import Recipe
from ladle.recipe.writing import as_data

MAX_BACKLOG = 10_000

# A run that is being stopped has little time. One that has ended can wait for its uploads.
SECONDS_WHEN_STOPPED, SECONDS_WHEN_ENDED = 10, 600

log = logging.getLogger("ladle")


class Sinks:
    def __init__(self, recipe: Recipe, folder: Path, group: str | None) -> None:
        sinks = recipe.sinks if recipe.hosts.leads else {}
        self.want_media = any(getattr(sink, "media", True) for sink in sinks.values())
        self.signals: list[int] = []
        self.couriers = [
            Courier(f"sinks.{label}", sink, (folder, as_data(recipe), group))
            for label, sink in sinks.items()
        ]
        for courier in self.couriers:
            courier.start()

    def send(self, method: str, *arguments: Any) -> None:
        """Call a method of every `Stream`. Only a sink that accepts media is shown any."""
        for courier in self.couriers:
            if method == "show" and not getattr(courier.sink, "media", True):
                continue
            if method == "close" or courier.backlog.qsize() < MAX_BACKLOG:
                courier.backlog.put((method, arguments))
            else:
                courier.warn("is too far behind, and misses some rows")

    def close(self, summary: dict[str, Any]) -> None:
        self.send("close", summary)
        waited = 0.0
        for courier in self.couriers:
            while courier.is_alive():
                stopped = self.signals or summary["status"] == "interrupted"
                if waited >= (SECONDS_WHEN_STOPPED if stopped else SECONDS_WHEN_ENDED):
                    courier.warn("has not finished. The run's folder has everything")
                    break
                courier.join(0.25)
                waited += 0.25


class Courier(threading.Thread):
    def __init__(self, key: str, sink: Sink, opening: tuple[Any, ...]) -> None:
        super().__init__(name=key, daemon=True)
        self.sink, self.opening, self.has_warned = sink, opening, False
        self.backlog: queue.SimpleQueue[tuple[str, tuple[Any, ...]]] = queue.SimpleQueue()

    def run(self) -> None:
        stream, method = self._call(self.sink, "open", self.opening), ""
        while method != "close":
            method, arguments = self.backlog.get()
            if hasattr(stream, method):
                self._call(stream, method, arguments)

    def warn(self, message: str) -> None:
        if not self.has_warned:
            log.warning("%s: %s.", self.name, message)
        self.has_warned = True

    def _call(self, owner: object, method: str, arguments: tuple[Any, ...]) -> Any:
        try:
            return getattr(owner, method)(*arguments)
        except Exception as error:
            self.warn(f"failed with {explain(error)}. Training goes on")
            return None
