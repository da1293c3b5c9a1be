"""Encoding pictures and animations."""

import io
import math
import threading
from collections.abc import Sequence

import numpy as np
from PIL import Image

from ladle.core.abilities import Pictured
from ladle.core.trees import Tree
from ladle.errors import Breach, blame

FORMATS = {".gif": "GIF", ".png": "PNG", ".webp": "WEBP"}
MAX_FRAMES = 500
FRAME_MILLISECONDS, PAUSE_MILLISECONDS = 80, 1000

# The runs of a sweep share a process, and Matplotlib is not safe for threads.
_DRAWING = threading.Lock()


def render(env: Pictured, state: Tree) -> np.ndarray:
    with _DRAWING, blame("env"):
        picture = np.asarray(env.render(state))
        if picture.dtype != np.uint8 or picture.shape[2:] != (3,):
            found = f"{picture.dtype}{list(picture.shape)}"
            raise Breach(f"render gives {found}. Return uint8[height, width, 3].")
    return picture


def thinned[T](frames: Sequence[T], most: int) -> list[T]:
    shown = np.linspace(0, len(frames) - 1, min(len(frames), most)).round().astype(int)
    return [frames[index] for index in shown]


def encode_frames(frames: Sequence[np.ndarray], suffix: str) -> bytes:
    """One picture, or an animation that pauses at its end. Long ones skip frames evenly."""
    images = list(map(Image.fromarray, thinned(frames, MAX_FRAMES)))
    if suffix == ".gif":
        # Pillow's own choice of a palette takes several times as long.
        images = [image.quantize(method=Image.Quantize.FASTOCTREE) for image in images]
    first, *rest = images
    timing = [FRAME_MILLISECONDS] * len(rest) + [PAUSE_MILLISECONDS]
    motion = {"save_all": True, "append_images": rest, "duration": timing, "loop": 0}
    data = io.BytesIO()
    first.save(data, FORMATS[suffix], optimize=False, **(motion if rest else {}))
    return data.getvalue()


def side_by_side(films: Sequence[Sequence[np.ndarray]], columns: int = 4) -> list[np.ndarray]:
    """Play several films at once in a grid. Each holds its last frame."""
    columns = min(columns, len(films))
    blanks = [np.full_like(films[0][0], 255)] * (-len(films) % columns)
    frames = []
    for time in range(max(map(len, films))):
        cells = [film[min(time, len(film) - 1)] for film in films] + blanks
        grid = np.pad(cells, ((0, 0), (4, 4), (4, 4), (0, 0)), constant_values=255)
        rows = np.split(grid, math.ceil(len(films) / columns))
        frames.append(np.vstack([np.hstack(list(row)) for row in rows]))
    return frames
