"""Simple drawings in world coordinates, for environments' pictures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

COLOURS = {
    "paper": (246, 243, 236),
    "faint": (200, 204, 212),
    "dark": (58, 66, 80),
    "green": (38, 166, 110),
    "blue": (43, 108, 176),
    "gold": (232, 178, 48),
    "red": (222, 74, 56),
}
OVERSAMPLING = 2


class Sketch:
    """A picture of `size` pixels that shows `span` units across, around `centre`. y is up."""

    def __init__(
        self, span: float, centre: Sequence[float] = (0, 0), size: tuple[int, int] = (240, 240)
    ) -> None:
        self.pixels = OVERSAMPLING * np.array(size)
        self.scale, self.centre = self.pixels[0] / span, np.array(centre, float)
        self.image = Image.new("RGB", tuple(self.pixels), COLOURS["paper"])

    def stroke(self, points: Any, width: float, colour: str = "dark") -> None:
        """A line through points [n, 2], with round ends. One point makes a disc."""
        offsets = (np.array(points, float).reshape(-1, 2) - self.centre) * (self.scale, -self.scale)
        places = np.nan_to_num(offsets + self.pixels / 2).clip(-1e4, 1e4)
        draw, radius, fill = ImageDraw.Draw(self.image), width * self.scale / 2, COLOURS[colour]
        draw.line(places.ravel().tolist(), fill, max(round(2 * radius), 1))
        for place in places.tolist():
            draw.circle(place, radius, fill)

    def picture(self) -> np.ndarray:
        return np.asarray(self.image.reduce(OVERSAMPLING))
