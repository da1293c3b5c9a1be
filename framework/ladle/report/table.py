"""The CSV file that accompanies a comparison's page."""

import csv
import hashlib
import io
import re
from collections.abc import Sequence
from pathlib import Path

from ladle.errors import InputError, Problem
from ladle.recipe.sweeps import CASES
from ladle.report.groups import Group
from ladle.report.statistics import estimate_interval
from ladle.report.suites import SuiteVariant, find_variant
from ladle.store.folder import RunFolder

HEADINGS = ("metric", "runs", "iqm", "low", "high")

# The page records its table's digest within this many bytes of its start.
MAX_HEAD_BYTES = 1 << 16


def get_table_path(page: Path) -> Path:
    return page.with_suffix(".csv")


def format_table(groups: Sequence[Group], variants: Sequence[SuiteVariant]) -> bytes:
    """A row for each group and metric. If a label has several variants, `suite` tells which."""
    keys = list(dict.fromkeys(key for group in groups for key in group.settings))
    finals = (group.summaries[run]["final"] for group in groups for run in group.finished)
    metrics = dict.fromkeys(name for final in finals for name in final if "/" in name)
    has_variants = any(variant.number for variant in variants)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    headings = ["case" if key == CASES else key for key in keys] + ["suite"] * has_variants
    writer.writerow([*map(_as_text, headings), *HEADINGS])
    for group in groups:
        for metric in metrics:
            if values := group.finals(metric):
                cells = [group.settings.get(key, "") for key in keys]
                if has_variants:
                    variant = find_variant(variants, group, metric)
                    cells.append(variant.title if variant else "")
                figures = [*(f"{x:.8g}" for x in estimate_interval(values)), "", ""][:3]
                writer.writerow([*map(_as_text, [*cells, metric]), len(values), *figures])
    return text.getvalue().encode(errors="replace")


def hash_table(table: bytes) -> str:
    return hashlib.sha256(table).hexdigest()


def check_table_path(page: Path, table: bytes) -> None:
    """Refuse to replace a file beside `page` with `table`, unless ladle wrote that file."""
    path = get_table_path(page)
    is_vacant = not path.exists(follow_symlinks=False)
    if is_vacant or _is_own_table(page) or (path.is_file() and path.read_bytes() == table):
        return
    message = (
        f"would be replaced by the table of {page.name}, but ladle did not write it, or it was "
        "edited since. Move it, or give `ladle report` another --out."
    )
    raise InputError(Problem("", message, str(path)))


def remove_comparison(page: Path) -> None:
    """Delete a comparison's page, and its table if ladle wrote that."""
    if _is_own_table(page):
        get_table_path(page).unlink()
    page.unlink(missing_ok=True)


def _is_own_table(page: Path) -> bool:
    path, head = get_table_path(page), b""
    if not path.is_file():
        return False
    if page.is_file():
        with page.open("rb") as file:
            head = file.read(MAX_HEAD_BYTES)
    if recorded := re.search(rb'<meta name="ladle-table" content="(\w+)">', head):
        return recorded[1].decode() == hash_table(path.read_bytes())
    # Release 0.1.0 recorded no digest, and a sweep's page may have been deleted.
    parent = RunFolder(page.parent)
    is_sweep_page = parent.sweep.exists() and page.name == parent.report.name
    if not is_sweep_page and b" ladle</title>" not in head:
        return False
    with path.open(encoding="utf-8", errors="replace", newline="") as lines:
        return lines.readline().rstrip().endswith(",".join(HEADINGS))


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that opens like a formula."""
    is_number = re.fullmatch(r"-[\d.]+(e[-+]?\d+)?", cell)
    return f"'{cell}" if re.match(r"\s*[=+@-]", cell) and not is_number else cell
