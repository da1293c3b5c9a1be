"""What the training step asks of each kind of component.

Any component may also have:

- `spec: Spec = wired()`, to learn about the run;
- `needs`, names that must be in `spec.provides`, and `provides`, names to add to it;
- `whole_episodes = True`, to work only in `once` mode;
- `check() -> Iterable[Problem]`, which runs before anything is compiled, and likewise
  `check_length(iterations)`, for what depends on the run's length;
- `with_data() -> Self`, to read files into `loaded()` fields. Arrays there are arguments of the
  compiled step, so a compilation never holds stale data;
- any of the `abilities`.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Protocol

import jax

from ladle.core.episodes import Episodes
from ladle.core.metrics import Metrics
from ladle.core.records import (
    Contestant,
    Decision,
    Lesson,
    LevelSet,
    Media,
    Outcome,
    Plan,
    Score,
    Stage,
    Trajectory,
    Variables,
)
from ladle.core.spaces import Space
from ladle.core.trees import Tree


class Env(Protocol):
    """One instance of an environment. The core batches it, resets it and keeps its time.

    If no episode's length depends on what the agent does, it may say `ends_early = False`. If
    its observations hold its reward, it must say `shows_reward = True`. A game for two says
    `num_seats = 2`. Its observations and actions then have a leading axis of seats. An
    `idle_action` is what the no-op baseline takes. A slow one gets more cores if it gives
    a `step_cost`, as the parameters of a network that is as slow. `generated_suite` names the
    level source in which to look for the worst levels, or gives its inline TOML table, if the
    environment's own generator will not do.
    """

    @property
    def action_space(self) -> Space: ...

    @property
    def max_steps(self) -> int:
        """The step on which an episode that is still going is truncated."""

    def sample_level(self, key: jax.Array) -> Tree:
        """A random level. An environment without levels returns `()`."""

    def reset(self, key: jax.Array, level: Tree) -> tuple[Tree, Tree]:
        """The state and observation at the start of an episode on `level`."""

    def step(self, state: Tree, key: jax.Array, action: jax.Array) -> tuple[Tree, Outcome]: ...


class Distribution(Protocol):
    """A batch of distributions over actions."""

    def sample(self, noise: jax.Array) -> jax.Array:
        """Turn noise, uniform on (0, 1) and shaped like the actions, into actions."""

    def mode(self) -> jax.Array: ...

    def log_prob(self, action: jax.Array) -> jax.Array: ...

    def entropy(self) -> jax.Array: ...


class Policy(Protocol):
    """Chooses actions for a batch of independent lanes."""

    def init(self, key: jax.Array) -> Variables: ...

    def begin(self, variables: Variables, obs: Tree) -> Tree:
        """Memory [B, ...] for episodes that open with `obs`, or `()` for none."""

    def step(self, variables: Variables, memory: Tree, obs: Tree) -> tuple[Tree, Decision]: ...

    def unroll(self, variables: Variables, steps: Trajectory) -> Decision:
        """`step` over steps [T, B] that it took, with memory begun anew wherever `first` holds."""


class Learner(Protocol):
    """Improves a policy. Owns the optimiser."""

    def init(self, key: jax.Array, variables: Variables) -> Tree: ...

    def annotate(self, trajectory: Trajectory) -> dict[str, jax.Array]:
        """Additions to `extras`, such as advantages. Name them in `provides`."""

    def update(
        self, state: Tree, key: jax.Array, policy: Policy, variables: Variables, lesson: Lesson
    ) -> tuple[Tree, Variables, Metrics]: ...


class Opponents(Protocol):
    """Fills the other seat of a game. `everyone` has the recipe's agents by name."""

    def init(self, everyone: Mapping[str, Contestant]) -> Tree: ...

    def draw(
        self, state: Tree, key: jax.Array, everyone: Mapping[str, Contestant], iteration: jax.Array
    ) -> tuple[Tree, Contestant]:
        """Who plays in this iteration."""


class RewardModel(Protocol):
    """Replaces the environment's reward, after the rollout and for the whole batch at once.

    With `hides_truth = True`, the sampler's scorer is not shown the environment's `info` or state.
    """

    @property
    def pointwise(self) -> bool:
        """Whether `reward` also takes a `Transition`, with any leading axes."""

    def init(self, key: jax.Array) -> Tree: ...

    def stage(self, state: Tree) -> Stage:
        """`Stage()`, unless the agent must wait for it, or it changes enough to void old returns.

        A bonus that only drifts can keep its `version`.
        """

    def reward(self, state: Tree, steps: Any) -> jax.Array:
        """The rewards [T, B] to train on, for a `Trajectory` whose `env_reward` is the true one."""

    def update(
        self, state: Tree, key: jax.Array, trajectory: Trajectory, iteration: jax.Array
    ) -> tuple[Tree, Metrics]:
        """Runs last in an iteration, so that each iteration sees one reward function.

        The trajectory's `reward` is what this model paid.
        """


class LevelSampler(Protocol):
    """Chooses the levels of each iteration. It may also say:

    - `default_scorer`, the name of the scorer for a recipe that has none;
    - `copies`, if so many consecutive levels of a plan are one, and get one score;
    - `trained_levels`, if the agents learn only from so many of a plan's first levels;
    - `learning_share`, if schedules should end once that share of the iterations has trained,
      which is otherwise at the run's end;
    - `uses_generator = False`, if it never draws from the environment's generator.
    """

    @property
    def origins(self) -> tuple[str, ...]:
        """Names for the values of `Plan.origin`, by which metrics are split. May be empty."""

    @property
    def uses_scores(self) -> bool: ...

    def init(self, key: jax.Array) -> Tree: ...

    def propose(self, state: Tree, key: jax.Array, progress: jax.Array) -> tuple[Tree, Plan]:
        """A plan of `spec.num_levels` levels, once this share of the run's iterations is done."""

    def observe(self, state: Tree, plan: Plan, score: Score | None) -> tuple[Tree, Metrics]:
        """Take in the scores [N] of the plan's levels, if the recipe has a scorer."""


class Scorer(Protocol):
    """Says how much one level has to teach. `ladle.scorer` makes one of a plain function.

    One that compares episodes may set `min_episodes`. If the rollouts of `replay` mode cannot
    guarantee so many on each level, further ones are played for it, without updates.
    """

    def blank_memo(self) -> Tree:
        """The memo of a level that was never played, or `()` to remember nothing."""

    def score(self, memo: Tree, episodes: Episodes) -> Score: ...


class LevelSource(Protocol):
    """A finite set of levels to evaluate or train on.

    One that generates levels draws them with `spec.sample_levels`, or from a setting named `seed`.
    `kit.load_training_levels` then keeps a training set apart from the evaluation suites.
    """

    def load(self) -> LevelSet:
        """Gives the same levels every time. Runs on the host."""


class Start(Protocol):
    """Finds a checkpoint of another run. Runs on the host."""

    @property
    def take(self) -> Literal["parameters", "state"]: ...

    def fetch(self, scratch: Path) -> Path:
        """A checkpoint, or a run's folder. What it downloads belongs in the folder `scratch`."""


class Stream(Protocol):
    """An open `Sink`. It runs on a thread of its own, and may leave out any method but `log`."""

    def log(self, row: Mapping[str, float]) -> None:
        """A row of `metrics.jsonl`. After a crash, those since the last checkpoint come again."""

    def show(self, env_steps: int, media: Media) -> None: ...

    def keep(self, checkpoint: Path) -> None:
        """A new checkpoint, which lasts until `run.keep_checkpoints` more are saved."""

    def close(self, summary: Mapping[str, Any]) -> None: ...


class Sink(Protocol):
    """Somewhere else that a run's metrics go. With `media = False`, nothing is drawn for it."""

    def open(self, folder: Path, recipe: Mapping[str, Any], group: str | None) -> Stream:
        """Called at each start and resume. Runs of a sweep in one `group` differ only by seed."""


PROTOCOLS: dict[str, type] = {
    "env": Env,
    "policy": Policy,
    "learner": Learner,
    "opponents": Opponents,
    "reward": RewardModel,
    "sampler": LevelSampler,
    "scorer": Scorer,
    "levels": LevelSource,
    "start": Start,
    "sink": Sink,
}
