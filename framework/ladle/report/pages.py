"""Pages that need no other file. Templates escape everything that they are given."""

import base64
import functools
from typing import Any

import jinja2

from ladle.evaluation.pictures import thinned
from ladle.store.folder import RunFolder

MAX_SNAPSHOTS = 6


def render_page(template: str, **content: Any) -> bytes:
    return _templates().get_template(template).render(**content).encode(errors="replace")


def timeline(folder: RunFolder) -> dict[int, bytes]:
    """Pictures of the sampler's best levels by iteration, spread over the run."""
    files = sorted(folder.snapshots.glob("[0-9]" * 10 + ".png"))
    return {int(file.stem): file.read_bytes() for file in thinned(files, MAX_SNAPSHOTS)}


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(loader=jinja2.PackageLoader("ladle.report"), autoescape=True)
    templates.filters["address"] = _address
    return templates


def _address(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
