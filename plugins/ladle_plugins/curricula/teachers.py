"""Samplers that learn to build levels."""

from collections.abc import Iterator
from typing import ClassVar, Protocol

import jax
import jax.numpy as jnp

import ladle
from ladle import kit
from ladle_plugins.curricula.replay import Played
from ladle_plugins.curricula.stock import NUM_EXHIBITS, expect_levels, shelf
from ladle_plugins.networks.actor_critic import ActorCritic
from ladle_plugins.ppo.learner import PPO


class Editor(ladle.Env, Protocol):
    """An environment in which an episode builds a level of another."""

    def for_task(self, env: ladle.Env) -> "Editor":
        """Raises `InputError` if it cannot build that environment's levels."""

    def level(self, state: ladle.Tree) -> ladle.Tree: ...


@ladle.record
class TeacherState:
    teacher: ladle.Tree
    played: Played


@ladle.component
class Teacher:
    editor: Editor | None = ladle.slot(
        "editor", default=None, doc="How it builds. By default the environment's way.", sealed=True
    )
    policy: ladle.Policy = ladle.slot("policy", default=ActorCritic(), doc="Its own.", sealed=True)
    learner: ladle.Learner = ladle.slot(
        "learner", default=PPO(num_minibatches=1), doc="Its own, paid the score.", sealed=True
    )
    spec: ladle.Spec = ladle.wired()
    apprentice: kit.Apprentice = ladle.loaded(pinned=False)

    origins: ClassVar = ()
    uses_scores: ClassVar = True

    def check(self) -> Iterator[ladle.Problem]:
        yield from expect_levels(self.spec)
        if not self.editor and not hasattr(self.spec.env, "default_editor"):
            message = "this environment has no way to build levels step by step. Name an editor."
            yield ladle.Problem("editor", message)

    def with_data(self) -> "Teacher":
        task = self.spec.task
        editor = (self.editor or task.default_editor()).for_task(task)
        apprentice = kit.Apprentice.of(self.spec, editor, self.policy, self.learner)
        return ladle.replace(self, apprentice=apprentice)

    def init(self, key: jax.Array) -> TeacherState:
        score = jnp.zeros(self.spec.num_levels, jnp.float32)
        played = Played(levels=self.spec.level.zeros(len(score)), score=score, valid=score > 0)
        return TeacherState(teacher=self.apprentice.init(key), played=played)

    def propose(
        self, state: TeacherState, key: jax.Array, progress: jax.Array
    ) -> tuple[TeacherState, ladle.Plan]:
        play_key, learn_key = jax.random.split(key)
        steps, ends = self.apprentice.play(state.teacher, play_key)
        levels = jax.vmap(self.apprentice.agent.spec.env.level)(ends)
        return state, ladle.Plan(levels=levels, ticket=(learn_key, steps, progress))

    def observe(
        self, state: TeacherState, plan: ladle.Plan, score: ladle.Score
    ) -> tuple[TeacherState, ladle.Metrics]:
        (key, steps, progress), pay = plan.ticket, jnp.where(score.valid, score.value, 0)
        teacher, metrics = self.apprentice.learn(state.teacher, key, steps, pay, progress)
        played = Played(levels=plan.levels, score=score.value, valid=score.valid)
        return TeacherState(teacher=teacher, played=played), metrics

    def exhibit(self, state: TeacherState) -> dict[str, ladle.LevelSet]:
        batch, counts = state.played, {"Best built": NUM_EXHIBITS, "Worst built": -NUM_EXHIBITS}
        return {
            title: shelf(batch.levels, batch.score, batch.valid, n) for title, n in counts.items()
        }


@ladle.component
class PAIRED(Teacher):
    """A teacher builds levels where an antagonist beats the protagonist (Dennis et al., 2020)."""

    default_scorer: ClassVar = "regret"


@ladle.component
class Minimax(Teacher):
    """A teacher builds levels on which the agent does badly."""

    default_scorer: ClassVar = "negative_return"
