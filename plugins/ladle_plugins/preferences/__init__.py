"""Rewards learned from comparisons between fragments of behaviour."""

from collections.abc import Iterator
from pathlib import Path

import click

import ladle
from ladle import kit

TEACHERS = ("Oracle", "Stochastic", "Mistake", "Skip", "Equal", "Myopic", "Random")


@ladle.hookimpl
def ladle_components() -> Iterator[ladle.Entry]:
    yield ladle.Entry("reward", "preference", f"{__name__}.model:Preference")
    yield ladle.Entry("reward", "frozen", f"{__name__}.frozen:Frozen")
    yield ladle.Entry("reward_network", "ensemble", f"{__name__}.ensemble:Ensemble")
    yield ladle.Entry("teacher", "human", f"{__name__}.human:Human")
    for name in TEACHERS:
        yield ladle.Entry("teacher", name.lower(), f"{__name__}.teachers:{name}")


@ladle.hookimpl
def ladle_commands() -> list[click.Command]:
    return [label]


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, any free one.")
def label(folder: Path, port: int) -> None:
    """Serve the page on which a person answers a run's queries."""
    if problems := kit.missing_extra("flask", "labelling"):
        raise ladle.InputError(*problems)
    from ladle_plugins.preferences.server import serve

    serve(folder, port)
