"""Finds a run's shapes and capabilities by tracing the environment and the policies."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from ladle.core.abilities import Pictured, Transcribed, offers
from ladle.core.devices import Devices
from ladle.core.protocols import Env, Opponents, Policy
from ladle.core.records import Contestant
from ladle.core.spec import Shapes, Spec, num_seats
from ladle.core.trees import Tree, replace, take
from ladle.errors import blame, dotted
from ladle.graph import checks, placement
from ladle.graph.contracts import expect_like, expect_shape
from ladle.graph.player import action_noise, crop
from ladle.graph.wiring import wire, with_data
from ladle.recipe.sections import Recipe
from ladle.settings import nested


def survey(recipe: Recipe, offered: Sequence[Any]) -> tuple[dict[str, Spec], dict[str, Policy]]:
    """Each agent's spec, and its policy with its data read."""
    base = _survey_env(recipe, Devices(tuple(offered[:1])))
    everyone, specs = {}, {}
    for name, (path, slots) in recipe.cast.items():
        key, spec = dotted(path, "policy"), replace(base, agent=name)
        policy = wire(slots.policy, spec)
        with checks.explained_by(checks.components(policy, spec.provides, key)):
            policy = with_data(policy, key)
            with blame(key):
                variables = jax.eval_shape(lambda p, k: p.init(k), policy, abstract_key())
                everyone[name] = Contestant(policy=policy, variables=variables)
                memory, extras = jax.eval_shape(_one_decision, everyone[name], spec.obs.tree(1))
        specs[name] = replace(
            spec, provides=spec.provides.union(extras), recurrent=bool(jax.tree.leaves(memory))
        )

    devices = placement.choose(recipe, offered, everyone)
    shared, memo = replace(recipe, agents={}), _blank_memo(recipe)
    for name, (path, slots) in recipe.cast.items():
        spec, parts = specs[name], [*nested(shared), *nested(slots)]
        declared = {gift for *_, part in parts for gift in getattr(part, "provides", ())}
        if slots.opponents and spec.num_seats > 1:
            declared |= _opposed(spec, slots.opponents, dotted(path, "opponents"), everyone)
        specs[name] = replace(
            spec, devices=devices, provides=spec.provides | declared, blank_memo=memo
        )
    return specs, {name: contestant.policy for name, contestant in everyone.items()}


def scorer_paths(recipe: Recipe) -> list[str]:
    return ["scorer", *(f"logged_scorers[{i}]" for i in range(len(recipe.logged_scorers)))]


def abstract_key() -> jax.ShapeDtypeStruct:
    return jax.eval_shape(jax.random.key, 0)


def _survey_env(recipe: Recipe, devices: Devices) -> Spec:
    seats = (2,) if num_seats(recipe.env) > 1 else ()
    with checks.explained_by(checks.components(recipe.env, frozenset(), "env")):
        env = with_data(recipe.env, "env")
        with blame("env"):
            level, obs, outcome, picture = jax.eval_shape(_one_step, env, abstract_key())
            expect_shape("its reward", outcome.reward, seats)
            expect_shape("its `terminated` flag", outcome.terminated, ())
            expect_like("its observation", outcome.obs, obs)
            if "success" in outcome.info:
                expect_shape("its `success` flag", outcome.info["success"], seats)
            obs = jax.eval_shape(lambda both: take(both, 0), obs) if seats else obs
    return Spec(
        env=env,
        rollout=recipe.rollout,
        devices=devices,
        obs=Shapes.of(obs),
        level=Shapes.of(level),
        picture=Shapes.of(picture),
        agents=tuple(recipe.cast),
        provides=frozenset(outcome.info),
        truth=frozenset([*outcome.info, *getattr(env, "provides", ())]),
        lanes_per_score=recipe.rollout.lanes_per_level * getattr(recipe.sampler, "copies", 1),
        replayable=not recipe.reward or recipe.reward.pointwise,
    )


def _one_step(env: Env, key: jax.Array) -> Tree:
    level = env.sample_level(key)
    state, obs = env.reset(key, level)
    outcome = env.step(state, key, env.action_space.uniform(action_noise(env, key)))[1]
    shown = offers(env, Pictured) or offers(env, Transcribed)
    return level, obs, outcome, crop(env, state) if shown else None


def _one_decision(contestant: Contestant, obs: Tree) -> Tree:
    policy, variables = contestant.policy, contestant.variables
    variables = take(variables, 0) if contestant.stacked else variables
    memory, decision = policy.step(variables, policy.begin(variables, obs), obs)
    if "value" in decision.extras:
        expect_shape("its values for one lane", decision.extras["value"], (1,))
    return memory, decision.extras


def _opposed(
    spec: Spec, opponents: Opponents, key: str, everyone: Mapping[str, Contestant]
) -> set[str]:
    def extras(opponents: Opponents, everyone: Tree, key: jax.Array) -> Tree:
        _, drawn = opponents.draw(opponents.init(everyone), key, everyone, jax.numpy.int32(0))
        return _one_decision(drawn, spec.obs.zeros(1))[1]

    opponents = wire(opponents, spec)
    with checks.explained_by(checks.components(opponents, spec.provides, key)), blame(key):
        found = jax.eval_shape(extras, opponents, everyone, abstract_key())
    return {f"opponent/{name}" for name in found}


def _blank_memo(recipe: Recipe) -> Tree:
    def narrow(value: Any) -> np.ndarray:
        array = np.asarray(value)
        return array.astype(jax.dtypes.canonicalize_dtype(array.dtype))

    memos = {}
    for path, _, scorer in nested(recipe):
        if path in scorer_paths(recipe):
            with blame(path):
                memos[path] = scorer.blank_memo()
    return jax.tree.map(narrow, {"scorers": memos, "version": 0})
