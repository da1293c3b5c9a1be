"""One agent's share of an iteration: rollouts, and the updates between them."""

import jax
import jax.numpy as jnp

from ladle.core.abilities import Forecasting, Refreshed, Remembering, offers
from ladle.core.metrics import PADDING_TRAINED, UPDATES, Metrics, Tally, under
from ladle.core.protocols import RewardModel
from ladle.core.records import Contestant, Lesson, Plan, Stage, Trajectory, Transition, Variables
from ladle.core.trees import Tree, record, replace, select, strong, take
from ladle.errors import blame
from ladle.graph.branching import when
from ladle.graph.contracts import expect_dtype, expect_leading, expect_like, expect_shape
from ladle.graph.once import Draws, play_once, unpadded
from ladle.graph.player import Segment
from ladle.graph.rollout import rollout
from ladle.graph.state import AgentParts, AgentState, Parts, State
from ladle.graph.views import blind


@record
class Situation:
    """What all agents of an iteration share. `state` is from before it."""

    parts: Parts
    state: State
    plan: Plan
    stage: Stage

    @property
    def epsilon(self) -> jax.Array | None:
        usual = self.parts.spec.rollout.epsilon
        if self.stage.ready is True or not self.stage.random_play:
            return jnp.float32(usual) if usual else None
        return jnp.where(self.stage.ready, usual, 1.0)

    @property
    def queue(self) -> Tree:
        """The plan's levels, dealt to the lanes as [Q, B, ...]."""
        sizes = self.parts.spec.rollout

        def deal(x: jax.Array) -> jax.Array:
            x = x.repeat(sizes.lanes_per_level, axis=0)
            return x.reshape(sizes.queue_length, sizes.num_envs, *x.shape[1:])

        return jax.tree.map(deal, self.plan.levels)

    def estimate_progress(self, update_count: jax.Array) -> jax.Array:
        """`Lesson.progress` after `update_count` updates: their fraction of the expected total.

        The total is those made plus those still expected, so iterations that did not learn cannot
        keep a schedule from reaching its end.
        """
        state, sampler = self.state, self.parts.sampler
        per_iteration = self.parts.spec.rollout.num_updates
        length = self.parts.estimate_length(state.iteration, state.env_steps)
        remaining = (length - state.iteration).astype(jnp.float32)
        later = jnp.maximum(remaining - 1, 0)
        if offers(sampler, Forecasting):
            with blame("sampler"):
                later = sampler.estimate_learning_iterations(state.sampler, later)
        total = state.agent.updates + per_iteration * (remaining.clip(0, 1) + later)
        if hasattr(sampler, "learning_share") and not offers(sampler, Forecasting):
            total = jnp.minimum(total, length * (sampler.learning_share * per_iteration))
        return jnp.minimum(update_count / jnp.maximum(total, 1), 1).astype(jnp.float32)


def practise(
    state: AgentState, key: jax.Array, agent: AgentParts, now: Situation
) -> tuple[AgentState, Segment, Tally]:
    """Alternate rollouts and updates on the plan's levels, and join the rollouts in time.

    If a scorer needs more episodes, rollouts without updates follow the `steps_per_lane` steps.
    """
    spec, sizes, queue = agent.spec, agent.spec.rollout, now.queue
    if sizes.mode == "once":
        draw_key, play_key, learn_key = jax.random.split(key, 3)
        state, opponent = _draw_opponent(state, draw_key, agent, now)
        player = agent.player(state.variables, opponent, now.epsilon)
        draws = Draws.of(player, play_key, sizes.num_envs)
        segment, _ = play_once(spec.devices, player, take(queue, 0), draws)
        return _study(state, learn_key, agent, now, segment)

    rollout_count = max(map(now.parts.count_rollouts, now.parts.scorers), default=sizes.num_updates)
    scoring_count = rollout_count - sizes.num_updates

    def one_update(carry: Tree, inputs: Tree) -> tuple[Tree, tuple[Segment, Tally]]:
        (state, lanes, place), (keys, index) = carry, inputs
        learn = (index < sizes.num_updates) & now.plan.learn if scoring_count else now.plan.learn
        context = replace(now, plan=replace(now.plan, learn=learn))
        player = agent.player(state.variables, epsilon=now.epsilon)
        lanes, place, segment = rollout(spec, player, lanes, keys[:2], queue, place)
        state, segment, metrics = _study(state, keys[2], agent, context, segment)
        segment = replace(segment, trajectory=replace(segment.trajectory, memory=()))
        return (state, lanes, place), (segment, metrics)

    keys = jax.random.split(key, 3 * sizes.num_updates + sizes.num_envs)
    start_keys, segment_keys = keys[: sizes.num_envs], keys[sizes.num_envs :].reshape(-1, 3)
    if scoring_count:
        scoring_keys = jax.random.split(jax.random.fold_in(key, len(keys)), (scoring_count, 3))
        segment_keys = jnp.concatenate([segment_keys, scoring_keys])
    lanes = agent.player(state.variables).start(start_keys, take(queue, 0))
    if state.lanes is not None:
        lanes = select(now.state.iteration == 0, lanes, state.lanes)
    carry = (replace(state, lanes=None), lanes, jnp.zeros(sizes.num_envs, jnp.int32))
    inputs = (segment_keys, jnp.arange(rollout_count))
    (state, last_lanes, _), (segments, learned) = jax.lax.scan(one_update, carry, inputs)
    segment = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), segments)
    segment = replace(segment, trajectory=replace(segment.trajectory, memory=lanes.memory))
    state = replace(state, lanes=last_lanes if sizes.mode == "stream" else None)
    return state, segment, take(learned, slice(sizes.num_updates)).pooled()


def _draw_opponent(
    state: AgentState, key: jax.Array, agent: AgentParts, now: Situation
) -> tuple[AgentState, Contestant | None]:
    if not agent.opponents:
        return state, None
    everyone = now.parts.everyone(now.state.variables)
    with blame(agent.key("opponents")):
        kept, drawn = agent.opponents.draw(state.opponents, key, everyone, now.state.iteration)
        expect_like("its state", kept, state.opponents)
    return replace(state, opponents=kept), drawn


def _study(
    state: AgentState, key: jax.Array, agent: AgentParts, now: Situation, segment: Segment
) -> tuple[AgentState, Segment, Tally]:
    """Pay for a rollout and annotate it, and learn from it if that is wanted."""
    model, iteration, wanted = now.parts.reward, now.state.iteration, now.plan.learn
    steps = _paid(model, now.state.reward, segment.trajectory) if model else segment.trajectory
    with blame(agent.key("learner")):
        notes = agent.learner.annotate(blind(steps))
        for name, note in notes.items():
            expect_leading(f'its annotation "{name}"', note, steps.reward.shape)
        notes = unpadded(steps, notes)
    steps = replace(steps, extras=steps.extras | notes)

    relabel = jax.tree_util.Partial(_relabel, model, now.state.reward)
    lesson = Lesson(
        trajectory=_first_lanes(blind(steps), agent.trained_lanes),
        progress=now.estimate_progress(state.updates),
        iteration=iteration,
        era=now.stage.era,
        relabel=relabel if model and model.pointwise else None,
    )
    if offers(agent.learner, Remembering):
        with blame(agent.key("learner")):
            state = _remember(state, agent.learner, lesson.trajectory, wanted)
    learn = wanted if now.stage.ready is True else jnp.asarray(now.stage.ready) & wanted
    state, metrics = when(learn, _learn, state, agent, key, lesson)
    return state, replace(segment, trajectory=steps), metrics


def _paid(model: RewardModel, state: Tree, steps: Trajectory) -> Trajectory:
    with blame("reward"):
        reward = model.reward(state, steps)
        expect_shape("its rewards", reward, steps.reward.shape)
        expect_dtype("its rewards", reward, jnp.floating)
    opponent = steps.opponent and _paid(model, state, steps.opponent)
    return replace(steps, reward=unpadded(steps, reward), opponent=opponent)


def _relabel(model: RewardModel, state: Tree, steps: Transition) -> jax.Array:
    with blame("reward"):
        return model.reward(state, steps)


def _first_lanes(steps: Trajectory, count: int) -> Trajectory:
    if count == steps.time.shape[1]:
        return steps
    kept = take(replace(steps, memory=()), (slice(None), slice(count)))
    return replace(kept, memory=take(steps.memory, slice(count)))


def _remember(
    state: AgentState, learner: Remembering, steps: Trajectory, wanted: jax.Array | bool
) -> AgentState:
    if wanted is True:
        return replace(state, learner=learner.remember(state.learner, steps))
    kept = jax.lax.cond(wanted, learner.remember, lambda held, _: held, state.learner, steps)
    return replace(state, learner=kept)


def improve(
    agent: AgentParts, state: Tree, key: jax.Array, variables: Variables, lesson: Lesson
) -> tuple[Tree, Variables, Metrics]:
    """The learner's update from its state, and then the policy's refresh."""
    with blame(agent.key("learner")):
        after, improved, metrics = agent.learner.update(state, key, agent.policy, variables, lesson)
        expect_like("its state", after, state)
        expect_like("the policy's variables", improved, variables)
    if offers(agent.policy, Refreshed):
        with blame(agent.key("policy")):
            improved = agent.policy.refresh(improved, lesson.trajectory)
    # The last gradient step can spoil the parameters after every loss has been found finite.
    norm = jnp.sqrt(sum(jnp.vdot(leaf, leaf) for leaf in jax.tree.leaves(improved.params)))
    return after, improved, {**metrics, "parameter_norm": norm}


def _learn(
    state: AgentState, agent: AgentParts, key: jax.Array, lesson: Lesson
) -> tuple[AgentState, Tally]:
    learner, variables, reported = improve(agent, state.learner, key, state.variables, lesson)
    with blame(agent.key("learner")):
        metrics = under("learner", reported) | {UPDATES: jnp.ones(())}
    if (padding := lesson.trajectory.padding) is not None:
        metrics[PADDING_TRAINED] = padding.sum()
    state = replace(state, variables=variables, learner=learner, updates=state.updates + 1)
    return strong(state), Tally.of(metrics)
