"""Pictures of a maze."""

import numpy as np
from PIL import Image, ImageDraw

from ladle_plugins.maze.level import FORWARD, Level

SIDE = 208
FLOOR, SEEN, WALL = (246, 243, 236), (255, 228, 178), (58, 66, 80)
GOAL, AGENT = (38, 166, 110), (222, 74, 56)


def draw(level: Level, seen: np.ndarray) -> np.ndarray:
    """A picture about `SIDE` pixels across, with the positions [..., 2] in `seen` lit."""
    height, width = level.walls.shape
    tile = max(SIDE // max(width, height), 4)
    cells = np.full((height, width, 3), FLOOR, np.uint8)
    x, y = seen[((seen >= 0) & (seen < (width, height))).all(axis=-1)].T
    cells[y, x] = SEEN
    cells[level.walls] = WALL
    cells[level.goal[1], level.goal[0]] = GOAL
    image = Image.fromarray(cells.repeat(tile, axis=0).repeat(tile, axis=1))

    ahead, right = FORWARD[level.heading], FORWARD[(level.heading + 1) % 4]
    corners = level.agent + 0.5 + 0.38 * np.array([ahead, right - ahead, -right - ahead])
    ImageDraw.Draw(image).polygon((corners * tile - 0.5).ravel().tolist(), fill=AGENT)
    return np.asarray(image)
