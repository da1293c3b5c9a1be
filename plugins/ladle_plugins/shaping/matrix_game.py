"""Iterated games in which each player cooperates or defects."""

import jax
import jax.numpy as jnp
import numpy as np

import ladle
from ladle import kit
from ladle_plugins.shaping.games import Game

COOPERATE, DEFECT = range(2)

# The last moves, mine first, and how each is observed.
STATES = ("start", "cc", "cd", "dc", "dd")
OBSERVATIONS = np.array(
    [[0, 0, 0, 0], [1, 0, 1, 0], [1, 0, 0, 1], [0, 1, 1, 0], [0, 1, 0, 1]], np.float32
)


@ladle.component
class MatrixGame(Game):
    """Action 0 cooperates and 1 defects. A player sees its own last action, then the other's."""

    payoffs: tuple[tuple[float, float], tuple[float, float]] = ladle.setting(
        default=((-1.0, -3.0), (0.0, -2.0)),
        doc="Mine, in rows for my action and columns for theirs. These make a prisoner's dilemma.",
    )
    max_steps: int = ladle.setting(default=50, doc="Rounds.", minimum=1, maximum=2**20)

    @property
    def action_space(self) -> ladle.Discrete:
        return ladle.Discrete(2)

    def sample_level(self, key: jax.Array) -> tuple[()]:
        return ()

    def reset(self, key: jax.Array, level: tuple[()]) -> tuple[jax.Array, jax.Array]:
        return jnp.full(2, -1, jnp.int32), jnp.zeros((2, 4))

    def step(
        self, state: jax.Array, key: jax.Array, action: jax.Array
    ) -> tuple[jax.Array, ladle.Outcome]:
        obs = jax.nn.one_hot(jnp.stack([action, action[::-1]], axis=1), 2).reshape(2, 4)
        reward = jnp.array(self.payoffs)[action, action[::-1]]
        outcome = ladle.Outcome(obs=obs, reward=reward, terminated=jnp.array(False))
        return action.astype(jnp.int32), outcome

    def tabulate(self, obs: jax.Array) -> jax.Array:
        """Observations [..., 4] as one-hot `STATES`."""
        return (obs[..., None, :] == OBSERVATIONS).all(axis=-1).astype(float)

    def cooperating(self, obs: jax.Array) -> jax.Array:
        return jnp.arange(2) == COOPERATE

    def defecting(self, obs: jax.Array) -> jax.Array:
        return jnp.arange(2) == DEFECT

    def reciprocating(self, obs: jax.Array) -> jax.Array:
        return jnp.arange(2) == obs[2 + DEFECT]

    def summarize(self, steps: ladle.Trajectory) -> dict[str, ladle.Mean]:
        return super().summarize(steps) | {"cooperation": ladle.Mean(steps.action == COOPERATE)}

    def probe(self, agent: ladle.Contestant) -> ladle.Metrics:
        """The chance of cooperating in the first round, and in the second after each outcome."""
        policy, variables = agent.policy, agent.variables
        opening = jnp.zeros(OBSERVATIONS.shape)
        memory, first = policy.step(variables, policy.begin(variables, opening), opening)
        _, second = policy.step(variables, memory, jnp.asarray(OBSERVATIONS))
        cooperate = jnp.full(len(STATES), COOPERATE)
        start, later = (jnp.exp(d.distribution.log_prob(cooperate)) for d in (first, second))
        chances = zip(STATES, later.at[0].set(start[0]), strict=True)
        return {f"{state}/cooperation": ladle.Last(chance) for state, chance in chances}

    def render(self, state: jax.Array) -> np.ndarray:
        """Each player's last move: a green disc to cooperate and a red cross to defect."""
        sketch = kit.Sketch(4, size=(240, 120))
        for x, action in zip((-1, 1), state, strict=True):
            if action == DEFECT:
                sketch.stroke([(x - 0.5, -0.5), (x + 0.5, 0.5)], 0.3, "red")
                sketch.stroke([(x - 0.5, 0.5), (x + 0.5, -0.5)], 0.3, "red")
            else:
                sketch.stroke((x, 0), 1.3, "green" if action == COOPERATE else "faint")
        return sketch.picture()
