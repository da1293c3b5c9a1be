"""Which groups' evaluation results are comparable: those on the same levels and players."""

from collections.abc import Sequence

import attrs

from ladle.evaluation.examiner import HEADLINE_STATISTICS
from ladle.evaluation.overlap import OVERLAP, describe_overlap
from ladle.report.groups import Group, list_varied_keys
from ladle.report.statistics import estimate_interval
from ladle.report.stored import read_report_data
from ladle.store.sweeps import Settings, describe


@attrs.define(eq=False)
class SuiteVariant:
    """One meaning of the suite `label`, shared by `groups`.

    `settings` are the suite's own, and `digest` is that of its levels if it is known. `number`
    counts from 1 if the label has several meanings, and is otherwise 0.
    """

    label: str
    settings: Settings
    env_settings: Settings
    digest: str | None
    groups: list[Group]
    number: int = 0

    @property
    def title(self) -> str:
        return f"{self.label} [{self.number}]" if self.number else self.label

    @property
    def overlap_description(self) -> str:
        key = f"eval/{self.label}/{OVERLAP}"
        finals = (g.summaries[run]["final"] for g in self.groups for run in g.shown)
        return describe_overlap(final.get(key) for final in finals)

    def matches(self, other: "SuiteVariant") -> bool:
        """Without both digests, only equal environments are known to give equal levels."""
        if (self.label, self.settings) != (other.label, other.settings):
            return False
        if self.digest and other.digest:
            return self.digest == other.digest
        return self.env_settings == other.env_settings


@attrs.frozen
class Column:
    """A headline metric on one variant of a suite, with a cell for each group.

    A cell is the IQM, followed by the ends of its interval if there are several runs.
    """

    variant: SuiteVariant
    statistic: str
    cells: list[tuple[float, ...]]


def list_variants(groups: Sequence[Group]) -> list[SuiteVariant]:
    variants: list[SuiteVariant] = []
    for group in groups:
        metrics = (name for run in group.shown for name in group.summaries[run]["final"])
        digests = read_report_data(group.finished[0]).suite_digests if group.finished else {}
        env_settings = _select_settings(group, "env.")
        for label in dict.fromkeys(x.split("/")[1] for x in metrics if x.startswith("eval/")):
            settings = _select_settings(group, f"eval.suites.{label}.", "eval.greedy")
            new = SuiteVariant(label, settings, env_settings, digests.get(label), [group])
            if match := next(filter(new.matches, variants), None):
                match.groups.append(group)
            else:
                variants.append(new)
    labels = [variant.label for variant in variants]
    for index, variant in enumerate(variants):
        if labels.count(variant.label) > 1:
            variant.number = labels[: index + 1].count(variant.label)
    return sorted(variants, key=lambda variant: labels.index(variant.label))


def find_variant(
    variants: Sequence[SuiteVariant], group: Group, metric: str
) -> SuiteVariant | None:
    """The variant on which `group` measured `metric`, or None if that is no evaluation metric."""
    return next(
        (x for x in variants if metric.startswith(f"eval/{x.label}/") and group in x.groups), None
    )


def list_columns(groups: Sequence[Group], variants: Sequence[SuiteVariant]) -> list[Column]:
    columns = []
    for statistic in HEADLINE_STATISTICS:
        for variant in variants:
            metric = f"eval/{variant.label}/{statistic}"
            values = [group.finals(metric) if group in variant.groups else [] for group in groups]
            if any(values):
                columns.append(Column(variant, statistic, list(map(estimate_interval, values))))
    return columns


def describe_differences(variants: Sequence[SuiteVariant]) -> list[str]:
    """A sentence for each numbered variant, and for each column whose environments differ."""
    notes = []
    for variant in variants:
        if variant.number:
            siblings = [x.settings | x.env_settings for x in variants if x.label == variant.label]
            own = variant.settings | variant.env_settings
            varied = {key: own.get(key, "none") for key in list_varied_keys(siblings)}
            details = describe(varied) or f"the levels with digest {variant.digest}"
            notes.append(f"{variant.title} is evaluated with {details}.")
        if keys := list_varied_keys([_select_settings(x, "env.") for x in variant.groups]):
            notes.append(f"{variant.title} has the same levels, but differs in {', '.join(keys)}.")
    return notes


def _select_settings(group: Group, *prefixes: str) -> Settings:
    return {key: text for key, text in group.all_settings.items() if key.startswith(prefixes)}
