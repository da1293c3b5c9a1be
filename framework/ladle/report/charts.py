"""Curves of metrics, laid out for the template that draws them as SVG."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import attrs
import numpy as np

from ladle.store.folder import Row

WIDTH, HEIGHT = 250, 150
MAX_POINTS = 400
MAX_DOTS = 30
COUNTS = ("iteration", "env_steps", "trained_steps", "updates", "seconds")
SECTIONS = {"eval": "Evaluation", "train": "Training episodes"}
SUFFIXES = {1e9: "G", 1e6: "M", 1e3: "k"}
COLOURS = (
    *("#2b6cb0", "#dd6b20", "#26a66e", "#9f4fc4", "#d23c57", "#7a8599"),
    *("#b7952b", "#18a5b8", "#1f2733", "#e87bb8", "#7a4a21", "#8fbf26"),
)
MAX_LINES = len(COLOURS)


@attrs.frozen(kw_only=True)
class Line:
    """`points` and the outline of its `band` are SVG coordinates within `WIDTH` and `HEIGHT`."""

    colour: str
    label: str
    points: str
    band: str
    dotted: bool


@attrs.frozen(kw_only=True)
class Chart:
    """Ticks are evenly spaced, from one end of their axis to the other."""

    title: str
    x_ticks: list[str]
    y_ticks: list[str]
    lines: list[Line]
    width = WIDTH
    height = HEIGHT


def curves(rows: Iterable[Row], wanted: Callable[[str], object]) -> dict[str, np.ndarray]:
    """The points [n, 2] of steps and values of each metric that is wanted."""
    points: dict[str, list[tuple[float, float]]] = {}
    for row in rows:
        for name, value in row.items():
            points.setdefault(name, []).append((row["env_steps"], value))
    return {name: np.array(found, float) for name, found in points.items() if wanted(name)}


def thinned(points: np.ndarray, most: int = MAX_POINTS) -> np.ndarray:
    """Average neighbours until at most so many are left."""
    starts = np.unique(np.linspace(0, len(points), most, endpoint=False).astype(int))
    return np.add.reduceat(points, starts) / np.diff(starts, append=len(points))[:, None]


def of_run(rows: Iterable[Row], total_label: str = "all") -> dict[str, list[Chart]]:
    """A chart for each statistic, by section. `train/new/return` is a line in `train/return`'s.

    The line of `train/return` itself has `total_label`.
    """

    def wanted(name: str) -> bool:
        return name not in COUNTS and name.count("/") < 3 and not name.endswith("_error")

    found = curves(rows, wanted)
    grouped: dict[str, dict[str, dict[str, np.ndarray]]] = {name: {} for name in SECTIONS}
    for name in sorted(found, key=lambda name: ("/" not in name, *_priority(name))):
        section, *line, statistic = name.split("/") if "/" in name else ("speed", name)
        lines = grouped.setdefault(section, {}).setdefault(statistic, {})
        lines["".join(line)] = thinned(found[name])
    return {
        SECTIONS.get(section, section.capitalize()): [
            _draw(title, dict(enumerate(lines.values())), _create_legend([*lines], total_label))
            for title, lines in members.items()
        ]
        for section, members in grouped.items()
        if members
    }


def of_groups(bands: Mapping[str, Mapping[int, np.ndarray]]) -> list[Chart]:
    """A chart for each metric, from rows of steps, value and interval for each group's number."""
    titles = {name: name.removeprefix("eval/").replace("/", " ") for name in bands}
    return [_draw(titles[name], bands[name], []) for name in sorted(bands, key=_priority)]


def _create_legend(names: Sequence[str], total_label: str) -> list[str]:
    """The line without a name, such as `train/return`, is labelled only among others."""
    total_label = f"({total_label})" if total_label in names else total_label
    return [name or total_label for name in names] if any(names) else []


def _priority(name: str) -> tuple[bool, bool, int]:
    return not name.endswith("/solve_rate"), not name.endswith("/return"), name.count("/")


def _draw(title: str, lines: Mapping[int, np.ndarray], legend: Sequence[str]) -> Chart:
    """A line's number picks its colour. Columns after its first two bound a band."""
    everything = np.concatenate(list(lines.values()))
    steps, values = _ticks(0, everything[:, 0].max()), everything[:, 1:]
    low, high = values.min(), values.max()
    # The wide bands of few runs would flatten the lines, so they are clipped to the axis.
    if margin := np.ptp(values[:, 0]) / 2:
        low, high = max(low, values[:, 0].min() - margin), min(high, values[:, 0].max() + margin)
    heights = _ticks(low, high)

    def placed(x: np.ndarray, y: np.ndarray) -> str:
        across = np.interp(x, (0, steps[-1]), (0, WIDTH))
        down = np.interp(y, heights[[0, -1]], (HEIGHT, 0))
        return " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(across, down, strict=True))

    def band(points: np.ndarray) -> str:
        return f"{placed(*points.T[[0, 2]])} {placed(*points[::-1].T[[0, 3]])}"

    return Chart(
        title=title.replace("_", " "),
        x_ticks=_labels(steps),
        y_ticks=_labels(heights),
        lines=[
            Line(
                colour=COLOURS[number % len(COLOURS)],
                label=legend[number] if legend else "",
                points=placed(*points.T[:2]),
                band=band(points) if points.shape[1] > 2 else "",
                dotted=len(points) < MAX_DOTS,
            )
            for number, points in lines.items()
        ],
    )


def _ticks(low: float, high: float) -> np.ndarray:
    """A few round numbers, evenly spaced, that span the range."""
    if high - low <= 1e-6 * max(abs(low), abs(high)):
        low, high = low - (abs(low) or 1) / 10, high + (abs(high) or 1) / 10
    unit = 10.0 ** np.floor(np.log10((high - low) / 5))
    step = next(n * unit for n in (1, 2, 5, 10) if high - low <= 5 * n * unit * (1 + 1e-9))
    return step * np.arange(np.floor(low / step + 1e-9), np.ceil(high / step - 1e-9) + 1)


def _labels(ticks: np.ndarray) -> list[str]:
    largest = np.abs(ticks).max()
    scale, suffix = next(((s, x) for s, x in SUFFIXES.items() if largest >= 2 * s), (1, ""))
    return [f"{tick / scale:.7g}{suffix}".replace("-", "−") if tick else "0" for tick in ticks]
