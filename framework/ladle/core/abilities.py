"""What a component may do beyond its protocol. The core asks with `offers`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, Self, TypeGuard

import jax
import numpy as np

from ladle.core.devices import Devices
from ladle.core.metrics import Metrics
from ladle.core.records import Contestant, Grade, LevelSet, Trajectory, Variables
from ladle.core.trees import Tree


def members(protocol: Any) -> list[str]:
    return [name for name in vars(protocol) if not name.startswith("_")]


def missing_members(part: object, protocol: Any) -> list[str]:
    """Properties are not read, as they may need settings that are yet to be checked."""
    return [name for name in members(protocol) if name not in dir(part)]


def offers[P](part: object, protocol: Callable[[], P]) -> TypeGuard[P]:
    """Unlike `isinstance`, this sees the members that a wrapper forwards."""
    return all(hasattr(part, name) for name in members(protocol))


class Pictured(Protocol):
    """An environment that can be drawn. If that is slow, `max_frames` shortens its videos."""

    def render(self, state: Tree) -> np.ndarray:
        """A uint8 picture [height, width, 3] of a state of NumPy arrays. Runs on the host."""


class Cropped(Protocol):
    """An environment whose states are too large to keep for pictures."""

    def crop(self, state: Tree) -> Tree:
        """A state with only the parts that `render` reads."""


class Transcribed(Protocol):
    """An environment in `once` mode whose episodes can be shown as text."""

    def transcribe(self, state: Tree) -> Mapping[str, str]:
        """Texts by heading, the agent's as `output`, from an episode's last state on the host."""


class Written(Protocol):
    """An environment whose levels have a text format, in files that end in `level_suffix`."""

    @property
    def level_suffix(self) -> str: ...

    def parse_level(self, text: str) -> Tree:
        """Raises `InputError`, with `line N` as each problem's `where`."""

    def format_level(self, level: Tree) -> str: ...


class Listed(Protocol):
    """An environment that keeps many levels in one file."""

    def read_levels(self, path: Path) -> LevelSet:
        """Raises `InputError`. Only for training must the levels have the usual shapes."""

    def format_levels(self, levels: Tree) -> dict[str, str]:
        """The text of each file, by its name."""


class Filtering(Protocol):
    """An environment that chooses new levels as a batch, such as by trying them out."""

    def sample_levels(self, key: jax.Array, count: int, devices: Devices) -> Tree: ...


class Measured(Protocol):
    """An environment that can say how complex its levels are."""

    def measure_levels(self, levels: Tree) -> Metrics: ...


class Summarized(Protocol):
    """An environment in `once` mode with statistics of its own, for training and evaluation."""

    def summarize(self, steps: Trajectory) -> Metrics:
        """Of whole episodes, without their observations."""


class Graded(Protocol):
    """An environment in `once` mode that pays for whole episodes, once for each batch."""

    def grade(self, states: Tree) -> Grade:
        """What to add to the true rewards, from the episodes' last states [B, ...]."""


class Probing(Protocol):
    """An environment that can characterise a policy without playing it."""

    def probe(self, agent: Contestant) -> Metrics: ...


class Examined(Protocol):
    """An environment with suites of its own."""

    def default_suites(self, rivals: Sequence[str]) -> Mapping[str, Any]:
        """`LevelSource`s by label. `rivals` names the recipe's agents after the first."""


class Supplementing(Protocol):
    """A policy in `once` mode with outputs that are cheaper in one pass over whole episodes."""

    def supplement(self, variables: Variables, steps: Trajectory) -> dict[str, jax.Array]:
        """Additions to `extras`. Name them in `provides`."""


class Refreshed(Protocol):
    """A policy that keeps its `aux` variables up to date, such as observation statistics."""

    def refresh(self, variables: Variables, trajectory: Trajectory) -> Variables:
        """Runs after each update, so that acting and learning see the same policy."""


class Remembering(Protocol):
    """A learner that stores experience."""

    def remember(self, state: Tree, trajectory: Trajectory) -> Tree:
        """Runs before each update, and also while the reward model is not ready for one."""


class Attended(Protocol):
    """A reward model with business on the host, such as asking a person."""

    @property
    def interludes(self) -> Sequence[int]:
        """The iterations after which `attend` must run before training goes on."""

    def attend(self, state: Tree, folder: Path) -> Tree:
        """The state to go on with. Raise `Waiting` to save and exit; `resume` calls it again."""


class Reviewer(Protocol):
    """A component that can tell from the metrics that something is amiss."""

    def review(self, row: Mapping[str, float]) -> Iterable[str]:
        """Warnings, of which the user sees each once."""


class Observing(Protocol):
    """A scorer with state of its own, which learns from each iteration before it scores."""

    def init(self, key: jax.Array) -> Tree: ...

    def observe(self, state: Tree, steps: Trajectory) -> tuple[Tree, dict[str, jax.Array]]:
        """The next state, and signals [T, B] that the scorer's `Episodes` will hold."""


class Stocked(Protocol):
    """A sampler that keeps levels."""

    def stock(self, state: Tree) -> LevelSet:
        """All of them, best first, from a state of NumPy arrays. Runs on the host."""


class Exhibitor(Protocol):
    """A sampler with levels to show in the report."""

    def exhibit(self, state: Tree) -> Mapping[str, LevelSet]:
        """Rows of captioned levels by title, from a state of NumPy arrays. Runs on the host."""


class Forecasting(Protocol):
    """A sampler that sets `Plan.learn` to false in some iterations, which schedules then skip."""

    def estimate_learning_iterations(self, state: Tree, iteration_count: jax.Array) -> jax.Array:
        """The expected number of plans with `learn` true among `iteration_count` later ones.

        Those follow the plan that `propose` makes from `state`. The count may be fractional.
        """


class Enumerable(Protocol):
    """An environment whose generator draws from a finite list of levels, such as prompts."""

    def list_levels(self) -> Tree:
        """Every level that `sample_level` can return, stacked. Runs on the host."""


class Identifying(Protocol):
    """An environment in which equal levels can have unequal arrays, for example by padding."""

    def identify_levels(self, levels: Tree) -> Sequence[bytes]:
        """One identifier for each of the stacked `levels`. Runs on the host."""


class FileBacked(Protocol):
    """A component that reads only some of the files in a directory that one of its settings names.

    A run stores a copy of each file and directory that a `Path` setting names.
    """

    def list_input_files(self, directory: Path) -> Iterable[Path]:
        """The files under `directory` that the component reads.

        Called on the wired component, after `with_data` has succeeded.
        """


class Resolving(Protocol):
    """A component with a setting whose meaning can change, such as the name of a hub branch."""

    def resolve_settings(self) -> Self:
        """A copy with fixed values, which `recipe.toml` records. Called before it is wired."""


class Migrating(Protocol):
    """A component whose state is laid out differently in checkpoints of an earlier format."""

    def migrate_arrays(
        self, arrays: Mapping[str, np.ndarray], format_version: int
    ) -> Mapping[str, np.ndarray]:
        """The arrays of the whole checkpoint by path, with this component's converted."""


class LengthDependent(Protocol):
    """A component that plans by the length of the run, which can change on resuming."""

    def with_lengths(self, lengths: Sequence[tuple[int, int]]) -> Self:
        """A copy for pairs (i, n): until iteration i the run is meant to last n iterations."""
