"""Arguments and options that several subcommands share."""

from pathlib import Path
from typing import Any

import click

from ladle.errors import InputError, Problem
from ladle.recipe.documents import parse_value


def _assignments(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> Any:
    pairs = [text.partition("=") for text in texts]
    if odd := [path for path, sign, _ in pairs if not sign]:
        raise InputError(Problem(odd[0], "has no value. Write PATH=VALUE.", "--set"))
    return [(path, parse_value(value.strip())) for path, _, value in pairs]


set_option = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="PATH=VALUE",
    callback=_assignments,
    help="Change a setting. VALUE is TOML, or else a bare string. May be repeated.",
)
shard_option = click.option(
    "--shard", metavar="I/N", help="Train one of N parts of a sweep. I may count from 0 or from 1."
)
plugin_option = click.option(
    "--plugin", "plugins", multiple=True, type=click.Path(path_type=Path), help="Add a plugin file."
)
folder_argument = click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
folders_argument = click.argument(
    "folders", metavar="DIR...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
