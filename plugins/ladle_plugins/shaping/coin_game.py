"""The Coin Game (Lerer and Peysakhovich, 2017), with one coin as in LOQA."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

import ladle
from ladle import kit, setting
from ladle_plugins.shaping.games import Game

MOVES = np.array([[0, -1], [0, 1], [-1, 0], [1, 0]], np.int32)
SEATS = np.arange(2, dtype=np.int32)
COLOURS = ("red", "blue")


@ladle.record
class Layout:
    """A level, and a state: the (row, column) of the `players` [2, 2] and of the `coin`."""

    players: jax.Array
    coin: jax.Array
    owner: jax.Array


@ladle.component
class CoinGame(Game):
    """Two players on a torus. A coin pays its taker 1, and costs its owner 2 if the other took it.

    Coins belong to each player in turn. Observations are four one-hot planes, flattened: me, the
    other, my coin and theirs.
    """

    height: int = setting(default=3, doc="Rows.", minimum=1, maximum=256)
    width: int = setting(default=3, doc="Columns.", minimum=1, maximum=256)
    max_steps: int = setting(default=50, doc="An episode's length.", minimum=1, maximum=2**20)
    centred: bool = setting(default=False, doc="Show each player the board around itself.")

    @property
    def action_space(self) -> ladle.Discrete:
        return ladle.Discrete(len(MOVES))

    def check(self) -> Iterator[ladle.Problem]:
        if self.height * self.width < 3:
            yield ladle.Problem("", "needs three cells, so that one is always free. Enlarge it.")

    def sample_level(self, key: jax.Array) -> Layout:
        first, second, coin, owner = jax.random.uniform(key, (4,))
        players = self._place((jnp.stack([first, second]) * self._sides.prod()).astype(int))
        return Layout(
            players=players, coin=self._free(coin, players), owner=(2 * owner).astype(int)
        )

    def reset(self, key: jax.Array, level: Layout) -> tuple[Layout, jax.Array]:
        return level, self._observe(level)

    def step(
        self, state: Layout, key: jax.Array, action: jax.Array
    ) -> tuple[Layout, ladle.Outcome]:
        players = (state.players + jnp.asarray(MOVES)[action]) % self._sides
        took, owns = (players == state.coin).all(axis=-1), state.owner == SEATS
        reward = took - 2.0 * (owns & took[::-1])
        info = {"took": took, "owns": owns, "near": self._distance(state.players, state.coin) == 1}
        coin = jnp.where(took.any(), self._free(jax.random.uniform(key), players), state.coin)
        state = Layout(players=players, coin=coin, owner=state.owner ^ took.any())
        outcome = ladle.Outcome(
            obs=self._observe(state), reward=reward, terminated=jnp.array(False), info=info
        )
        return state, outcome

    def defecting(self, obs: jax.Array) -> jax.Array:
        """The moves that end nearest to the coin."""
        distances, _ = self._prospects(obs)
        return distances == distances.min()

    def cooperating(self, obs: jax.Array) -> jax.Array:
        """The moves that end nearest to one's own coin, or farthest from the other's."""
        distances, is_mine = self._prospects(obs)
        return distances == jnp.where(is_mine, distances.min(), distances.max())

    def summarize(self, steps: ladle.Trajectory) -> dict[str, ladle.Mean]:
        took, owns, near = (steps.info[name] for name in ("took", "owns", "near"))
        return super().summarize(steps) | {
            "reward_per_pickup": ladle.Mean(steps.env_reward, took | steps.opponent.info["took"]),
            "pickups": ladle.Mean(took),
            "own_pickups": ladle.Mean(took & owns),
            "other_pickups": ladle.Mean(took & ~owns),
            "adversity": ladle.Mean(~owns, took),
            "easy_misses": ladle.Mean(~took, near & owns),
            "near_passes": ladle.Mean(~took, near & ~owns),
        }

    def render(self, state: Layout) -> np.ndarray:
        """Players are large discs, red and blue. The coin has a gold rim and its owner's colour."""
        cell, corner = max(240 // max(self._sides), 4), (self._sides[::-1] - 1) * (1, -1)
        sketch = kit.Sketch(self.width, corner / 2, (cell * self.width, cell * self.height))
        for column in np.arange(self.width + 1) - 0.5:
            sketch.stroke([(column, 0.5), (column, 0.5 - self.height)], 0.03, "faint")
        for row in 0.5 - np.arange(self.height + 1):
            sketch.stroke([(-0.5, row), (self.width - 0.5, row)], 0.03, "faint")
        *players, coin = np.vstack([state.players, state.coin])[:, ::-1] * (1, -1)
        for place, shift, colour in zip(players, (-0.14, 0.14), COLOURS, strict=True):
            sketch.stroke(place + shift, 0.55, colour)
        sketch.stroke(coin, 0.4, "gold")
        sketch.stroke(coin, 0.22, COLOURS[state.owner])
        return sketch.picture()

    @property
    def _sides(self) -> np.ndarray:
        return np.array([self.height, self.width], np.int32)

    def _cell(self, place: jax.Array) -> jax.Array:
        return place[..., 0] * self.width + place[..., 1]

    def _place(self, cell: jax.Array) -> jax.Array:
        return jnp.stack(jnp.divmod(cell, self.width), axis=-1)

    def _free(self, noise: jax.Array, players: jax.Array) -> jax.Array:
        """A uniform choice among the cells that hold no player."""
        low, high = self._cell(players).min(), self._cell(players).max()
        cell = (noise * (self._sides.prod() - 1 - (low < high))).astype(int)
        cell += cell >= low
        return self._place(cell + ((cell >= high) & (low < high)))

    def _distance(self, places: jax.Array, coin: jax.Array) -> jax.Array:
        offset = (places - coin) % self._sides
        return jnp.minimum(offset, self._sides - offset).sum(axis=-1)

    def _observe(self, state: Layout) -> jax.Array:
        coins = jnp.stack([state.coin] * 2)
        places = jnp.stack([state.players, state.players[::-1], coins, coins], axis=1)
        if self.centred:
            places = (places - state.players[:, None] + self._sides // 2) % self._sides
        owns, always = state.owner == SEATS, jnp.ones(2, bool)
        cells = jnp.where(jnp.stack([always, always, owns, ~owns], 1), self._cell(places), -1)
        return jax.nn.one_hot(cells, self.height * self.width).reshape(2, -1)

    def _prospects(self, obs: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The distance to the coin after each move, and whether the coin is the observer's."""
        me, _, mine, theirs = obs.reshape(4, -1)
        place, coin = self._place(me.argmax()), self._place((mine + theirs).argmax())
        return self._distance(place + MOVES, coin), mine.any()
