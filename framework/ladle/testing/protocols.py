"""The checks of each protocol. Those named `padding` need a trial in `once` mode."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs
import jax
import jax.numpy as jnp
import numpy as np

from ladle.core.abilities import Observing, Pictured, Refreshed, Remembering, Written, offers
from ladle.core.devices import briefly
from ladle.core.episodes import Episodes
from ladle.core.metrics import Metrics, Tally
from ladle.core.records import Decision, Lesson, Media, Score, Trajectory, Transition
from ladle.core.trees import Tree, replace, select, take
from ladle.errors import blame
from ladle.evaluation.pictures import render
from ladle.graph.once import unpadded
from ladle.graph.player import action_noise, crop
from ladle.graph.views import blind
from ladle.store import checkpoints
from ladle.store.folder import RunFolder
from ladle.store.logbook import Logbook
from ladle.testing.laws import ADAM_SLACK, expect_close, expect_finite, expect_lawful, expect_stable
from ladle.testing.trial import Trial

ROUNDS = 3
MASK = "Mask every sum and mean with `trajectory.valid`, using `jnp.where`."


def env(trial: Trial) -> None:
    part, keys = trial.parts.spec.env, jax.random.split(trial.key, 2 + 2 * ROUNDS)
    _, level = expect_lawful("sample_level", lambda e, k: e.sample_level(k), part, keys[0])
    _, (state, obs) = expect_lawful("reset", lambda e, *x: e.reset(*x), part, keys[1], level)
    expect_finite(obs, "The first observation", "Keep observations bounded.")

    def move(part: Any, state: Tree, key: jax.Array) -> Tree:
        return part.step(state, key, part.action_space.uniform(action_noise(part, key)))

    step, _ = expect_lawful("step", move, part, state, keys[2])
    if offers(part, Pictured):
        render(part, jax.device_get(crop(part, state)))
    if offers(part, Written):
        reread = part.parse_level(part.format_level(jax.device_get(level)))
        expect_close(reread, level, "A written level reads back changed", "Write every field.")
    for key in keys[2:]:
        after, outcome = step(part, state, key)
        expect_stable("step", after, state)
        expect_finite((outcome.obs, outcome.reward), "The outcome of step", "Keep it bounded.")
        if outcome.terminated:
            break
        state = after


def policy(trial: Trial) -> None:
    part, variables, steps = trial.parts.agent.policy, trial.state.agent.variables, trial.steps
    expect_lawful("init", lambda p, key: p.init(key), part, trial.key)

    def first_step(part: Any, variables: Tree, obs: Tree, action: jax.Array) -> Tree:
        _, decision = part.step(variables, part.begin(variables, obs), obs)
        return _said(decision, action) | {"entropy": decision.distribution.entropy()}

    opening = take((steps.obs, steps.action), 0)
    step, forward = expect_lawful("step", first_step, part, variables, *opening)
    backward = take(step(part, variables, *take(opening, np.s_[::-1])), np.s_[::-1])
    fix = "Never sum or normalise over the leading axis."
    expect_close(backward, forward, "Lanes depend on their places in the batch", fix)
    alone = jax.tree.map(lambda x: jnp.broadcast_to(x[:1], x.shape), opening)
    expect_close(take(step(part, variables, *alone), 0), take(forward, 0), "Lanes interact", fix)

    _, again = expect_lawful("unroll", _unrolled, part, variables, steps)
    recorded = unpadded(steps, {"log_prob": steps.log_prob} | steps.extras)
    expect_close(
        again,
        {name: recorded[name] for name in again},
        "unroll disagrees with the steps that `step` took",
        "Start from `steps.memory`, and begin memory anew wherever `steps.first` holds.",
    )
    slope = briefly(jax.grad(_likelihood))(variables.params, part, variables, steps)
    expect_finite(slope, "The gradient", "Mask with a large finite number, not with infinity.")


def policy_padding(trial: Trial) -> None:
    def outputs(part: Any, variables: Tree, steps: Trajectory) -> Tree:
        refreshed = part.refresh(variables, steps) if offers(part, Refreshed) else None
        return {"unroll": _unrolled(part, variables, steps), "refresh": refreshed}

    _expect_padding_ignored(trial, outputs, trial.parts.agent.policy, trial.state.agent.variables)


def learner(trial: Trial) -> None:
    agent, state = trial.parts.agent, trial.state.agent
    expect_lawful("init", lambda p, *x: p.init(*x), agent.learner, trial.key, state.variables)
    _, (after, variables, metrics) = expect_lawful("update", _learned, agent, state, trial.steps)
    expect_stable("update", (after, variables), (state.learner, state.variables))
    expect_finite((variables, metrics), "After update,", "Guard each division and logarithm.")


def learner_padding(trial: Trial) -> None:
    def outputs(*inputs: Tree) -> Tree:
        return dict(zip(("variables", "metrics"), _learned(*inputs)[1:], strict=True))

    _expect_padding_ignored(trial, outputs, trial.parts.agent, trial.state.agent)


def reward(trial: Trial) -> None:
    part: Any = trial.parts.reward
    _, state = expect_lawful("init", lambda p, key: p.init(key), part, trial.key)
    update, _ = expect_lawful("update", _refitted, part, state, jnp.int32(0), trial.steps)
    for iteration in range(ROUNDS):
        after, metrics = update(part, state, jnp.int32(iteration), trial.steps)
        expect_stable("update", after, state)
        expect_finite(metrics, "The metric", "Use a `ladle.Mean` with a mask.")
        state = after
    _, paid = expect_lawful("reward", _paid, part, state, trial.steps)
    expect_finite(paid, "The reward", "Guard each division and logarithm.")
    if part.pointwise:
        steps = trial.steps
        single = Transition(obs=steps.obs, action=steps.action, next_obs=steps.next_obs)
        fix = "Read only obs, action and next_obs, with any leading axes, or set pointwise = False."
        try:
            lane = briefly(lambda p, *x: p.reward(*x))(part, state, take(single, np.s_[::-1, 0]))
        except Exception as error:
            raise AssertionError(f"reward fails on a Transition: {error}. {fix}") from error
        found = jnp.where(steps.valid[:, 0], lane[::-1], 0)
        expect_close(found, paid[:, 0], "A pointwise reward depends on the other steps", fix)


def reward_padding(trial: Trial) -> None:
    def outputs(part: Any, state: Tree, steps: Trajectory) -> Tree:
        after, metrics = _refitted(part, state, jnp.int32(0), steps)
        return {"metrics": metrics, "reward": _paid(part, after, steps)}

    _expect_padding_ignored(trial, outputs, trial.parts.reward, trial.state.reward)


def sampler(trial: Trial) -> None:
    part, count = trial.parts.sampler, trial.parts.spec.num_levels

    def iteration(part: Any, state: Tree, key: jax.Array, void: jax.Array) -> Tree:
        state, plan = part.propose(state, key, jnp.float32(0.5))
        valid = jnp.arange(count) < count // 2
        value = jnp.where(valid, jax.random.uniform(key, (count,)), void)
        memo = jax.tree.map(jnp.asarray, trial.parts.spec.blank_memos(count))
        score = Score(value=value, valid=valid, memo=memo)
        state, metrics = part.observe(state, plan, score if part.uses_scores else None)
        return state, {"levels": plan.levels, "metrics": _means(metrics)}

    keys = jax.random.split(trial.key, ROUNDS)
    _, state = expect_lawful("init", lambda p, key: p.init(key), part, trial.key)
    jitted, _ = expect_lawful("propose or observe", iteration, part, state, keys[0], 0.0)
    other = state
    for key in keys:
        (after, told), (other, misled) = (
            jitted(part, state, key, 0.0),
            jitted(part, other, key, 9.0),
        )
        expect_stable("propose or observe", after, state)
        expect_finite(told["metrics"], "The metric", "Use a `ladle.Mean` with a mask.")
        fault = "Scores without evidence change the sampler's results"
        expect_close(misled, told, fault, "Use `score.value` only where `score.valid` holds.")
        state = after


def scorer(trial: Trial) -> None:
    part, steps = trial.parts.scorers["scorer"], trial.steps
    memo = jax.tree.map(jnp.asarray, trial.parts.spec.blank_memo["scorers"]["scorer"])

    def episodes(observers: Tree, states: Tree, steps: Trajectory) -> Episodes:
        found = Episodes.of(steps)
        for path, observer in observers.items():
            found = replace(found, signals=found.signals | observer.observe(states[path], steps)[1])
        return replace(found, others=(found,) * (len(trial.parts.agents) - 1))

    observers: dict[str, Observing] = trial.parts.observers["scorer"]
    if observers:
        _, whole = expect_lawful("observe", episodes, observers, trial.state.scorers, steps)
    else:
        whole = briefly(episodes)({}, {}, steps)
    lanes = trial.parts.spec.lanes_per_score

    def by_level(part: Any, episodes: Episodes) -> Score:
        split = jax.tree.map(lambda x: x.reshape(len(x), -1, lanes, *x.shape[2:]), episodes)
        return jax.vmap(part.score, (None, 1))(memo, split)

    score, result = expect_lawful("score", by_level, part, whole)
    expect_finite(jnp.where(result.valid, result.value, 0), "The score", "Guard each division.")

    def tail(x: jax.Array) -> jax.Array:
        changed = ~x if x.dtype == bool else x + 3
        return select(whole.weight > 0, x, changed)

    noisy = {
        name: jax.tree.map(tail, getattr(whole, name)) for name in ("returns", "reward", "signals")
    }
    expect_close(
        score(part, replace(whole, **noisy)),
        result,
        "Steps of unfinished episodes, or padding, change the score",
        "Use `episodes.mean` or `episodes.mean_at_end`, or mask with `episodes.weight > 0`.",
    )
    never = jnp.zeros_like(whole.done)
    nothing = score(part, replace(whole, done=never, weight=jnp.zeros_like(whole.weight)))
    if nothing.valid.any():
        raise AssertionError("A score is valid with no finished episode. Use `episodes.count > 0`.")


def opponents(trial: Trial) -> None:
    part, everyone = trial.parts.agent.opponents, trial.parts.everyone(trial.state.variables)

    def drawn(part: Any, state: Tree, key: jax.Array, variables: Tree) -> Tree:
        state, rival = part.draw(state, key, trial.parts.everyone(variables), jnp.int32(0))
        return state, rival.variables

    state = briefly(lambda p, given: p.init(given))(part, everyone)
    _, (after, _) = expect_lawful("draw", drawn, part, state, trial.key, trial.state.variables)
    expect_stable("draw", after, state)
    expect_finite(trial.steps.opponent.log_prob, "The opponent's log-probability", "")


def levels(trial: Trial) -> None:
    source = trial.blueprint.suites["default"]
    first, second = source.load(), source.load()
    fix = "Draw from a seed that is a setting."
    expect_close(second.levels, first.levels, "load gives other levels each time", fix)
    if len(set(first.names)) < len(first.names) or not first.names:
        raise AssertionError("load must give at least one level, and each a name of its own.")
    if not first.env:
        shapes = trial.parts.spec.level.tree(len(first.names))
        expect_stable("Against the environment's levels, load", first.levels, shapes)


def sink(trial: Trial) -> None:
    part, book = trial.blueprint.recipe.sinks["default"], Logbook()
    recipe = {
        "run": attrs.asdict(trial.blueprint.recipe.run),
        "rollout": attrs.asdict(trial.blueprint.recipe.rollout),
    }
    recipe |= {slot: {"name": "example"} for slot in ("env", "policy", "learner", "sampler")}
    with tempfile.TemporaryDirectory() as scratch, blame("sink"):
        folder = RunFolder(scratch)
        folder.recipe.write_text("")
        # A resumed run opens its sinks again.
        for book.iteration in (1, 2):
            book.env_steps, book.seconds["train"] = 8 * book.iteration, book.iteration
            saved = checkpoints.save(folder.checkpoints, book.iteration, {}, {}, keep=1)
            calls = {
                "log": (book.close_row({"train/return": 0.5}),),
                "show": (book.env_steps, Media(shelves={}, films={}, samples={})),
                "keep": (saved,),
                "close": (
                    {"status": "finished", "iterations": book.iteration, "final": book.final},
                ),
            }
            stream = part.open(folder.path, recipe, None)
            for method, arguments in calls.items():
                if method == "log" or hasattr(stream, method):
                    getattr(stream, method)(*arguments)


def start(trial: Trial) -> None:
    part: Any = trial.blueprint.recipe.start
    if part.take not in ("parameters", "state"):
        raise AssertionError(f'take is {part.take!r}. Make it "parameters" or "state".')
    with tempfile.TemporaryDirectory() as scratch:
        checkpoints.find(part.fetch(Path(scratch)))


def _expect_padding_ignored(trial: Trial, outputs: Callable[..., Tree], *inputs: Tree) -> None:
    jitted, fault = briefly(outputs), "Padding after an episode's end changes the results"
    expected = jitted(*inputs, trial.steps)
    expect_close(jitted(*inputs, trial.repadded), expected, fault, MASK)
    expected = jitted(*inputs, trial.lengthened[0])
    try:
        longer = jitted(*inputs, trial.lengthened[1])
    except (TypeError, ValueError):
        return  # The component has sized its arrays by the episodes' length, as it may.
    cut = jax.tree.map(lambda x, like: x[: len(like)] if like.ndim else x, longer, expected)
    expect_close(cut, expected, fault, MASK, ADAM_SLACK)


def _means(metrics: Metrics) -> dict[str, jax.Array]:
    tally = Tally.of(metrics)
    return dict(zip(tally.names, tally.sums[0] / jnp.maximum(tally.sums[1], 1), strict=True))


def _said(decision: Decision, action: jax.Array) -> dict[str, jax.Array]:
    return {"log_prob": decision.distribution.log_prob(action)} | decision.extras


def _unrolled(part: Any, variables: Tree, steps: Trajectory) -> dict[str, jax.Array]:
    return unpadded(steps, _said(part.unroll(variables, blind(steps)), steps.action))


def _likelihood(params: Tree, part: Any, variables: Tree, steps: Trajectory) -> jax.Array:
    return _unrolled(part, replace(variables, params=params), steps)["log_prob"].sum()


def _learned(agent: Any, state: Tree, steps: Trajectory) -> Tree:
    part, steps = agent.learner, blind(steps)
    steps = replace(steps, extras=steps.extras | unpadded(steps, part.annotate(steps)))
    own = part.remember(state.learner, steps) if offers(part, Remembering) else state.learner
    lesson = Lesson(trajectory=steps, progress=jnp.float32(0.5))
    *results, metrics = part.update(own, jax.random.key(0), agent.policy, state.variables, lesson)
    return *results, _means(metrics)


def _refitted(part: Any, state: Tree, iteration: jax.Array, steps: Trajectory) -> Tree:
    state, metrics = part.update(state, jax.random.key(0), steps, iteration)
    return state, _means(metrics)


def _paid(part: Any, state: Tree, steps: Trajectory) -> jax.Array:
    return unpadded(steps, part.reward(state, steps))
