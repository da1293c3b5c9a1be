"""Sorting runs into groups that differ only in their seeds."""

import hashlib
import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import attrs

from ladle.recipe.sweeps import CASES
from ladle.report.recipes import normalize_settings, read_recipe_data
from ladle.store import sweeps
from ladle.store.folder import RunFolder
from ladle.store.sweeps import Settings, describe

# With more differences than this, groups are named after their folders.
MAX_SETTINGS_SHOWN = 3

CODE = "code"


@attrs.define(eq=False)
class StoredRun:
    """A run's files as data. `sweep_settings` is what a sweep varied for it, or None without one.

    `settings` is everything other than the seed that decides its results.
    """

    folder: RunFolder
    recipe: dict[str, Any]
    summary: dict[str, Any]
    sweep_settings: Settings | None
    settings: Settings = attrs.Factory(dict)

    @classmethod
    def read(cls, folder: RunFolder, sweep_settings: Settings | None = None) -> "StoredRun":
        if sweep_settings is not None and not folder.recipe.exists():
            return cls(folder, {}, {"status": "missing"}, sweep_settings)
        recipe = read_recipe_data(folder)
        summary = folder.read_summary() if folder.summary.exists() else {"status": "not begun"}
        return cls(folder, recipe, summary, sweep_settings)

    def get_run_setting(self, name: str) -> int:
        return self.recipe.get("run", {}).get(name, 0)

    def hash_code(self) -> str:
        """A digest of the code that it trained with. Release 0.1.0 recorded only plugin paths."""
        code = self.summary.get(CODE)
        versions = sorted(set(self.recipe.get("plugins", ()) if code is None else code.values()))
        return hashlib.sha256(json.dumps(versions).encode()).hexdigest()[:8] if versions else "none"


@attrs.frozen(slots=False, eq=False)
class Group:
    """Runs that are seeds of one experiment, and those that are left out of it.

    `settings` distinguishes it from the other groups.
    """

    settings: Settings
    members: list[StoredRun]

    @property
    def label(self) -> str:
        return describe(self.settings) or "all"

    @property
    def runs(self) -> list[RunFolder]:
        return [member.folder for member in self.members]

    @property
    def all_settings(self) -> Settings:
        """The settings of the runs that are `shown`."""
        return self.members[self.runs.index(self.shown[0]) if self.shown else 0].settings

    @cached_property
    def summaries(self) -> dict[RunFolder, dict[str, Any]]:
        """A run that would spoil the group's figures has a `status` that says how."""
        seeds = set[int]()
        for member in self.members:
            if member.summary["status"] == "finished":
                if member.get_run_setting("seed") in seeds:
                    member.summary["status"] = "repeats another's seed"
                seeds.add(member.get_run_setting("seed"))
        return {member.folder: member.summary for member in self.members}

    @cached_property
    def finished(self) -> list[RunFolder]:
        return [run for run in self.runs if self.summaries[run]["status"] == "finished"]

    @property
    def shown(self) -> list[RunFolder]:
        """Whose curves to draw: the finished runs, or until there are any, those under way."""
        return self.finished or [run for run in self.runs if self.summaries[run].get("final")]

    def finals(self, metric: str) -> list[float]:
        found = (self.summaries[run]["final"].get(metric) for run in self.finished)
        return [value for value in found if value is not None]


def grouped(folders: Sequence[RunFolder]) -> list[Group]:
    """A sweep's runs go by what it varied, and all runs by their settings, data and code."""
    folders = list({folder.path.resolve(): folder for folder in folders}.values())
    runs = [StoredRun.read(folder) for folder in folders if not folder.sweep.exists()]
    for root in folders:
        where = {"sweep": str(root.path)} if len(folders) > 1 else {}
        for member in sweeps.read(root) if root.sweep.exists() else ():
            runs.append(StoredRun.read(member.folder, where | member.treatment))
    present = [run for run in runs if run.recipe]
    for run, settings in zip(present, normalize_settings([x.recipe for x in present]), strict=True):
        run.settings = settings
    treatments: dict[str, list[StoredRun]] = {}
    for run in runs:
        treatments.setdefault(repr(run.sweep_settings), []).append(run)
    return [group for members in treatments.values() for group in _split_runs(members)]


def _split_runs(runs: Sequence[StoredRun]) -> list[Group]:
    """Group the runs of one treatment of a sweep, or the runs that belong to no sweep."""
    treatment = runs[0].sweep_settings
    for run in runs:
        _mark_short_run(run, [run] if treatment is None else runs)
    # The other runs of a sweep are only listed, and its finished ones decide what the groups are.
    decisive = [x for x in runs if treatment is None or x.summary["status"] == "finished"]
    decisive = decisive or [run for run in runs if run.summary.get("final")]
    key = CASES if treatment is None else "variant"
    labels = dict(zip(decisive, _list_differences(decisive, key), strict=True))
    first_label = next(iter(labels.values()), {})
    groups: dict[str, Group] = {}
    for run in runs:
        settings = (treatment or {}) | labels.get(run, first_label)
        groups.setdefault(repr(settings), Group(settings, [])).members.append(run)
    return list(groups.values())


def _mark_short_run(run: StoredRun, peers: Sequence[StoredRun]) -> None:
    """Change the status of a finished `run` that ends before the longest recipe of its `peers`."""
    lengths = (("iterations", "iterations", "iteration"), ("steps", "env_steps", "step"))
    for setting, count, unit in lengths:
        length = max(peer.get_run_setting(setting) for peer in peers)
        if run.summary["status"] == "finished" and run.summary.get(count, 0) < length:
            run.summary["status"] = f"ends before {unit} {length:,}"


def _list_differences(runs: Sequence[StoredRun], name_key: str) -> list[Settings]:
    """For each run, the settings in which `runs` differ, or its name under `name_key` if many."""
    recipes = [run.settings | {CODE: run.hash_code()} for run in runs]
    varied = list_varied_keys(recipes)
    if len(varied) <= MAX_SETTINGS_SHOWN:
        return [{x.removesuffix(".name"): r.get(x, "none") for x in varied} for r in recipes]
    names = [run.folder.path.resolve().name for run in runs]
    names = names if len(set(names)) == len(names) else [str(run.folder.path) for run in runs]
    return [{name_key: names[recipes.index(recipe)]} for recipe in recipes]


def list_varied_keys(tables: Sequence[Settings]) -> list[str]:
    keys = dict.fromkeys(key for table in tables for key in table)
    return [key for key in keys if len({table.get(key) for table in tables}) > 1]
