"""What a component may know about the run that it is part of."""

from typing import Any

import attrs
import jax

from ladle.core.abilities import Filtering, offers
from ladle.core.devices import Devices
from ladle.core.records import Transition
from ladle.core.trees import Tree, record, static, take, zeros
from ladle.recipe.sections import SOLE_AGENT, Rollout


def num_seats(env: object) -> int:
    return getattr(env, "num_seats", 1)


@attrs.frozen
class Shapes:
    """The structure, shapes and dtypes of a tree, in hashable form."""

    structure: Any
    leaves: tuple[jax.ShapeDtypeStruct, ...]

    @classmethod
    def of(cls, tree: Tree) -> "Shapes":
        leaves, structure = jax.tree.flatten(tree)
        return cls(structure, tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves))

    def tree(self, *axes: int) -> Tree:
        """The tree of shapes, with further leading axes."""
        leaves = [jax.ShapeDtypeStruct((*axes, *x.shape), x.dtype) for x in self.leaves]
        return jax.tree.unflatten(self.structure, leaves)

    def zeros(self, *axes: int) -> Tree:
        return zeros(self.tree(*axes))


@record
class Spec:
    """The environment, the sizes and the capabilities of a run.

    `provides` has the keys of the environment's `info` and of the trajectory's `extras`, and what
    the components declare. `truth` has those that are the environment's. `picture`
    has the shapes of a trajectory's `state`.
    `replayable` says that the reward of a stored transition is either fixed or can be recomputed.
    `blank_memo` is the scorers' memo of a level that was never played, and `lanes_per_score` how
    many lanes a scorer sees for each. A nonzero `level_stream` is folded into the key of
    `sample_levels`.

    Each of the `agents` has its own spec, with its name as `agent`. Shared components get the
    first one's. In a game, `obs` is one seat's, and `provides` has `opponent/NAME` for each of
    the opponent's extras.
    """

    env: Any
    rollout: Rollout = static()
    devices: Devices = static()
    obs: Shapes = static()
    level: Shapes = static()
    picture: Shapes = static()
    agent: str = SOLE_AGENT
    agents: tuple[str, ...] = (SOLE_AGENT,)
    provides: frozenset[str] = frozenset()
    truth: frozenset[str] = frozenset()
    recurrent: bool = False
    replayable: bool = True
    lanes_per_score: int = 1
    blank_memo: Tree = None
    level_stream: int = 0

    @property
    def task(self) -> Any:
        """The environment inside any wrappers."""
        return getattr(self.env, "unwrapped", self.env)

    @property
    def num_seats(self) -> int:
        return num_seats(self.env)

    @property
    def action(self) -> Shapes:
        space = self.env.action_space
        return Shapes.of(jax.ShapeDtypeStruct(space.shape, space.dtype))

    def transitions(self, *axes: int) -> Transition:
        """Blank transitions with these leading axes."""
        obs = self.obs.zeros(*axes)
        return Transition(obs=obs, action=self.action.zeros(*axes), next_obs=obs)

    @property
    def num_levels(self) -> int:
        """How many levels a `Plan` holds."""
        rollout = self.rollout
        return rollout.num_envs // rollout.lanes_per_level * rollout.queue_length

    def blank_memos(self, count: int) -> Tree:
        return jax.tree.map(lambda x: x.repeat(count, axis=0), take(self.blank_memo, None))

    def sample_levels(self, key: jax.Array, count: int | None = None) -> Tree:
        """New levels from the environment's generator, by default a plan's worth."""
        count = self.num_levels if count is None else count
        if self.level_stream:
            key = jax.random.fold_in(key, self.level_stream)
        if offers(self.env, Filtering):
            return self.env.sample_levels(key, count, self.devices)
        return jax.vmap(self.env.sample_level)(jax.random.split(key, count))
