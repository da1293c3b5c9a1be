"""A recipe and its own tables: `[run]`, `[rollout]`, `[eval]`, `[hosts]` and `[agents]`."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import attrs

from ladle.errors import Problem
from ladle.settings import setting, slot

MAX_ITERATIONS = 2**31 - 1
SOLE_AGENT = "agent"


@attrs.frozen(kw_only=True)
class Run:
    """How long to train, how often to report, and on what hardware."""

    seed: int = setting(default=0, doc="Decides every random draw.", minimum=0, maximum=2**32 - 1)
    iterations: int = setting(
        default=1000, doc="Batches of levels to play.", minimum=1, maximum=MAX_ITERATIONS
    )
    steps: int | None = setting(
        default=None,
        doc="The length in environment steps instead. The run ends with the iteration that "
        "reaches it.",
        minimum=1,
        maximum=2**62,
    )
    log_every: int = setting(default=10, doc="Iterations between rows of metrics.", minimum=1)
    eval_every: int = setting(default=250, doc="Iterations between evaluations.", minimum=1)
    checkpoint_every: int = setting(default=250, doc="Iterations between checkpoints.", minimum=1)
    keep_checkpoints: int = setting(default=3, doc="How many of the newest to keep.", minimum=1)
    platform: Literal["auto", "cpu", "gpu", "tpu"] = setting(
        default="auto", doc="The kind of device; auto takes JAX's choice."
    )
    devices: int | Literal["auto"] = setting(
        default="auto",
        doc="How many devices or cores of each host share the lanes; auto splits only large work.",
        minimum=1,
        maximum=4096,
    )
    vmap: int | Literal["auto"] = setting(
        default="auto",
        doc="The most runs of a sweep under one vmap; auto is all that fit, but on a CPU 4 "
        "if they are tiny and else 1.",
        minimum=1,
    )
    jit: bool = setting(default=True, doc="False runs op by op, for debuggers and print.")
    debug_nans: bool = setting(
        default=False, doc="Repeat a failed iteration op by op, to find where its NaN arose."
    )
    earlier_lengths: tuple[tuple[int, int], ...] = setting(
        default=(),
        doc="Written by resume. [i, n] says that until iteration i the length was n.",
        minimum=0,
    )
    earlier_steps: tuple[tuple[int, int, int], ...] = setting(
        default=(),
        doc="Written by resume. [i, n, s] says that until iteration i the length was n steps, "
        "of which s had been played.",
        minimum=0,
    )


@attrs.frozen(kw_only=True)
class Hosts:
    """The processes that share one run. This is asked for at each launch, and never stored."""

    count: int = setting(default=1, doc="How many processes.", minimum=1, maximum=2**16)
    index: int = setting(default=0, doc="Which this is. Only the first, 0, writes.", minimum=0)
    coordinator: str | None = setting(
        default=None, doc='An address of the first, at which it listens, as in "node1:29500".'
    )
    patience: int = setting(default=300, doc="Seconds to wait for the others.", minimum=1)

    @property
    def leads(self) -> bool:
        return self.index == 0

    def check(self) -> Iterator[Problem]:
        if self.index >= self.count:
            yield Problem("index", f"{self.index} must be below hosts.count, {self.count}.")
        port = re.fullmatch(r"[\w.:\[\]-]+:(\d{1,5})", self.coordinator or "")
        if self.count > 1 and not (port and 0 < int(port[1]) < 2**16):
            yield Problem("coordinator", 'must be the first host\'s address, as in "node1:29500".')


@attrs.frozen(kw_only=True)
class Rollout:
    """How experience is gathered."""

    num_envs: int = setting(default=32, doc="Lanes played side by side.", minimum=1, maximum=2**20)
    num_steps: int = setting(
        default=128,
        doc="Steps of each lane for each update. In once mode, an episode's most steps instead.",
        minimum=1,
        maximum=2**20,
    )
    num_updates: int = setting(
        default=1,
        doc="Updates on each batch of levels. Episodes and memory carry across them.",
        minimum=1,
        maximum=2**16,
    )
    mode: Literal["auto", "stream", "replay", "once"] = setting(
        default="auto",
        doc="replay: lanes restart each iteration and repeat one level. stream: lanes run on and "
        "take a new level for each episode. once: each lane plays one episode. auto: once if a "
        "component needs it, or else replay if levels are scored.",
    )
    lanes_per_level: int = setting(default=1, doc="Lanes that share each level.", minimum=1)
    levels_per_lane: int = setting(
        default=16,
        doc="In stream mode, new levels for each lane and iteration. A lane that ends more "
        "episodes than this goes round them again.",
        minimum=1,
        maximum=2**16,
    )
    epsilon: float = setting(
        default=0.0,
        doc="In training, the chance that a player's discrete action is uniformly random instead.",
        minimum=0,
        maximum=1,
    )

    @property
    def queue_length(self) -> int:
        return self.levels_per_lane if self.mode == "stream" else 1

    @property
    def steps_per_lane(self) -> int:
        return self.num_steps * self.num_updates

    @property
    def steps_per_update(self) -> int:
        return self.num_steps * self.num_envs

    @property
    def steps_per_iteration(self) -> int:
        return self.steps_per_lane * self.num_envs


@attrs.frozen(kw_only=True)
class Eval:
    """What the agent is measured on."""

    episodes: int = setting(default=10, doc="Attempts at each level.", minimum=1, maximum=100_000)
    greedy: bool = setting(default=False, doc="Take the likeliest action instead of sampling.")
    baselines: tuple[Literal["random", "noop"], ...] = setting(
        default=(), doc="Players to try on the next training levels, for each row of metrics."
    )
    usual_suites: bool = setting(
        default=True, doc="Add the environment's own suites, as a game has, to those named here."
    )
    suites: Mapping[str, Any] = slot(
        "levels",
        default=attrs.Factory(dict),
        doc="Sets of levels by label. With none, the suite default samples the environment's.",
    )


@attrs.frozen(kw_only=True)
class AgentSlots:
    """One of several agents. A slot that is left empty takes the recipe's own."""

    policy: Any = slot("policy", default=None, doc="What chooses actions.")
    learner: Any = slot("learner", default=None, doc="What improves the policy.")
    opponents: Any = slot("opponents", default=None, doc="Who fills a game's other seat.")


@attrs.frozen(kw_only=True)
class Recipe:
    """Everything that decides a run. `ladle.build` fills the slots that are left empty.

    With a `[sweep]`, `sweep` has a `Variant` for each run, and the rest is the first one's.
    """

    plugins: tuple[Path, ...] = setting(default=(), doc="Python files that add components.")
    run: Run = setting(default=Run())
    rollout: Rollout = setting(default=Rollout())
    env: Any = slot("env", doc="The environment.")
    policy: Any = slot("policy", default=None, doc="What chooses actions.")
    learner: Any = slot("learner", default=None, doc="What improves the policy.")
    opponents: Any = slot("opponents", default=None, doc="Who fills a game's other seat.")
    agents: Mapping[str, AgentSlots] = setting(
        default=attrs.Factory(dict), doc="Several learners by name, each with its own rollouts."
    )
    sampler: Any = slot("sampler", default=None, doc="What chooses levels.")
    scorer: Any | None = slot("scorer", default=None, doc="What rates levels for the sampler.")
    logged_scorers: tuple[Any, ...] = slot(
        "scorer", default=(), doc="Scorers that are only logged."
    )
    reward: Any | None = slot("reward", default=None, doc="What replaces the environment's reward.")
    eval: Eval = setting(default=Eval())
    start: Any | None = slot("start", default=None, doc="Another run to start from.")
    sinks: Mapping[str, Any] = slot(
        "sink", default=attrs.Factory(dict), doc="Where else metrics and media go, by label."
    )
    hosts: Hosts = setting(default=Hosts())
    sweep: tuple[Any, ...] = attrs.field(default=(), repr=False, metadata={"hidden": True})
    origins: Mapping[str, str] = attrs.field(
        factory=dict, eq=False, repr=False, metadata={"hidden": True}
    )

    @property
    def cast(self) -> dict[str, tuple[str, AgentSlots]]:
        """Each agent's recipe path and slots, by its name."""
        own = AgentSlots(policy=self.policy, learner=self.learner, opponents=self.opponents)
        named = {name: (f"agents.{name}", slots) for name, slots in self.agents.items()}
        return named or {SOLE_AGENT: ("", own)}

    @property
    def steps_per_iteration(self) -> int:
        """The most environment steps, of all agents."""
        return self.rollout.steps_per_iteration * len(self.cast)

    @property
    def source_file(self) -> Path | None:
        """What `load_recipe` was given, which may also be the name of a shipped recipe."""
        return Path(self.origins[""]).expanduser() if "" in self.origins else None

    def locate(self, problem: Problem) -> Problem:
        """Add the place that set the problem's key, or the nearest table around it."""
        key = problem.key
        while key and key not in self.origins:
            key = key.rpartition(".")[0]
        return problem if problem.where else attrs.evolve(problem, where=self.origins.get(key, ""))


@attrs.frozen
class Variant:
    """One run of a sweep. `settings` has what was chosen for it, as text by path."""

    settings: dict[str, str]
    recipe: Recipe
