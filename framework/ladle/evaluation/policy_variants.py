"""Evaluating a run's trained parameters under another policy, such as one that is exported."""

import os
from collections.abc import Mapping

import attrs

from ladle.core.protocols import Policy
from ladle.core.trees import replace
from ladle.evaluation.agent import open_agents, stored_recipe
from ladle.evaluation.examiner import Examiner, statistics
from ladle.store.folder import RunFolder


def evaluate_policy_variants(
    run_directory: str | os.PathLike[str], variants: Mapping[str, Mapping[str, object]]
) -> dict[str, dict[str, dict[str, float]]]:
    """The statistics of each suite for each variant, with the newest checkpoint's variables.

    A variant is a set of changes to the fields of the first agent's policy. All variants get the
    same levels and random keys as `ladle eval`.
    """
    folder = RunFolder(run_directory)
    blueprint, variables, iteration = open_agents(folder, stored_recipe(folder))
    parts = blueprint.pipeline.parts

    def evaluate_policy(policy: Policy) -> dict[str, dict[str, float]]:
        agents = (replace(parts.agent, policy=policy), *parts.agents[1:])
        pipeline = replace(blueprint.pipeline, parts=replace(parts, agents=agents))
        results = Examiner(attrs.evolve(blueprint, pipeline=pipeline)).results(variables, iteration)
        return {label: statistics(result) for label, result in results.items()}

    return {
        name: evaluate_policy(replace(parts.agent.policy, **changes))
        for name, changes in variants.items()
    }
