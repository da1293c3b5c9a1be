"""`report_data.json`: what a page needs that only a run's code and input files can produce.

With it, `ladle report` writes the same page again without either.
"""

import base64
import json
import logging
from pathlib import Path
from typing import Any

import attrs

from ladle.core.records import Media
from ladle.errors import InputError, read_text
from ladle.store.folder import MAX_SUMMARY_BYTES, RunFolder, write_atomically

log = logging.getLogger("ladle")


@attrs.frozen
class ReportData:
    """The pictures at `iteration`, and a digest of each suite's levels by its label.

    A sweep has instead its `league`, which is valid while its runs have the digest `league_key`.
    """

    iteration: int | None = None
    media: Media = attrs.Factory(lambda: Media(shelves={}, films={}, samples={}))
    suite_digests: dict[str, str] = attrs.Factory(dict)
    league: dict[str, dict[str, float]] | None = None
    league_key: str | None = None


def write_report_data(folder: RunFolder, data: ReportData) -> None:
    text = json.dumps(attrs.asdict(data), default=lambda image: base64.b64encode(image).decode())
    write_atomically(_get_path(folder), text.encode())


def read_report_data(folder: RunFolder) -> ReportData:
    """The stored data, or an empty record if the file is absent or corrupt."""
    if not (path := _get_path(folder)).exists():
        return ReportData()
    try:
        data = json.loads(read_text(path, MAX_SUMMARY_BYTES))
        return ReportData(**data | {"media": _decode_media(data["media"])})
    except (InputError, ValueError, LookupError, TypeError, AttributeError):
        log.warning("%s is corrupt, and is ignored.", path)
        return ReportData()


def _get_path(folder: RunFolder) -> Path:
    return folder.path / "report_data.json"


def _decode_media(data: dict[str, Any]) -> Media:
    shelves = {
        title: [(caption, base64.b64decode(image)) for caption, image in images]
        for title, images in data["shelves"].items()
    }
    films = {label: base64.b64decode(film) for label, film in data["films"].items()}
    return Media(shelves=shelves, films=films, samples={})
