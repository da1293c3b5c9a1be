"""An agent that a component trains for its own ends, such as a teacher who builds levels."""

import jax

from ladle.core.devices import Devices
from ladle.core.metrics import Metrics
from ladle.core.protocols import Env, Learner, Policy
from ladle.core.records import Lesson, Trajectory, Variables
from ladle.core.spec import Spec
from ladle.core.trees import Tree, record, replace
from ladle.graph import checks
from ladle.graph.building import draft
from ladle.graph.once import Draws, play_once, unpadded
from ladle.graph.practice import improve
from ladle.graph.state import AgentParts
from ladle.recipe.sections import Recipe, Rollout, Run


@record
class ApprenticeState:
    variables: Variables
    learner: Tree


@record
class Apprentice:
    """Plays one episode for each level of its owner's plan, and is paid at their ends."""

    agent: AgentParts

    @classmethod
    def of(cls, spec: Spec, env: Env, policy: Policy, learner: Learner) -> "Apprentice":
        """Check and wire the three, on the devices of their owner's `spec`."""
        members = spec.devices.members
        devices = Devices(members[:1] if spec.num_levels % len(members) else members)
        run = Run(devices=devices.per_host)
        rollout = Rollout(num_envs=spec.num_levels, mode="once")
        recipe = Recipe(env=env, policy=policy, learner=learner, run=run, rollout=rollout)
        blueprint = draft(recipe, devices.members)
        checks.warn(blueprint.warnings)
        return cls(agent=blueprint.pipeline.parts.agent)

    def init(self, key: jax.Array) -> ApprenticeState:
        policy_key, learner_key = jax.random.split(key)
        variables = self.agent.policy.init(policy_key)
        learner = self.agent.learner.init(learner_key, variables)
        return ApprenticeState(variables=variables, learner=learner)

    def play(self, state: ApprenticeState, key: jax.Array) -> tuple[Trajectory, Tree]:
        """The episodes, and the environment's states at their ends."""
        spec, player = self.agent.spec, self.agent.player(state.variables)
        level_key, key = jax.random.split(key)
        draws = Draws.of(player, key, spec.num_levels)
        segment, ends = play_once(spec.devices, player, spec.sample_levels(level_key), draws)
        return segment.trajectory, ends

    def learn(
        self,
        state: ApprenticeState,
        key: jax.Array,
        steps: Trajectory,
        pay: jax.Array,
        progress: jax.Array,
    ) -> tuple[ApprenticeState, Metrics]:
        """One update, with `pay` [B] added to the last reward of each episode."""
        steps = replace(steps, reward=steps.reward + steps.done * pay)
        notes = unpadded(steps, self.agent.learner.annotate(steps))
        lesson = Lesson(trajectory=replace(steps, extras=steps.extras | notes), progress=progress)
        learner, variables, metrics = improve(
            self.agent, state.learner, key, state.variables, lesson
        )
        return ApprenticeState(variables=variables, learner=learner), metrics
