"""The subcommands that read trained runs. Each imports JAX only when it is invoked."""

import datetime
import json
from pathlib import Path
from typing import Any

import click

from ladle.cli.options import folder_argument, folders_argument
from ladle.errors import InputError, Problem
from ladle.store.folder import RunFolder, expand_path


class UserPath(click.Path):
    """A `Path` in which `~` is the home directory, also in `--out=~/x`, which shells leave."""

    def __init__(self, dir_okay: bool = True) -> None:
        super().__init__(path_type=Path, dir_okay=dir_okay)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(expand_path(value), param, ctx)


@click.command("eval")
@folder_argument
@click.option("--levels", type=UserPath(), help="A level file, or a folder of them.")
@click.option("--suite", help="A suite of the recipe, or any of `ladle list levels`.")
@click.option("--episodes", type=click.IntRange(1, 100_000), help="Attempts at each level.")
@click.option("--count", type=click.IntRange(1, 100_000), help="Levels of each generated suite.")
@click.option(
    "--worst",
    type=click.FloatRange(0, 100, min_open=True),
    metavar="PERCENT",
    help="Find this share of the hardest among 10,000 generated levels, and play them again.",
)
@click.option("--baseline", type=click.Choice(["random", "noop"], False), help="Play this instead.")
@click.option(
    "--greedy/--sample",
    default=None,
    help="Take the likeliest action, or sample one. By default eval.greedy decides.",
)
@click.option("--video", type=UserPath(), help="Save episodes: .gif, .webp or .png.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with results for every level.")
def eval_(folder: Path, as_json: bool, **choices: Any) -> None:
    """Evaluate a trained run."""
    from ladle.cli import examination, outcomes

    def print_results(results: dict[str, Any]) -> None:
        if as_json:
            leading = results.get("default", next(iter(results.values())))
            click.echo(json.dumps({"solve_rate": None, **leading, "suites": results}, indent=2))
        else:
            click.echo(outcomes.evaluated(results))

    examination.examine(RunFolder(folder), examination.Choices(**choices), print_results)


@click.command("export-levels")
@folder_argument
@click.argument("out", type=UserPath())
def export_levels(folder: Path, out: Path) -> None:
    """Write the levels that a run's sampler keeps into OUT, best first."""
    from ladle.cli import examination

    click.echo(f"Wrote {examination.export_levels(RunFolder(folder), out):,} levels to {out}.")


@click.command()
@folders_argument
@click.option(
    "--out",
    type=UserPath(dir_okay=False),
    help="The page. By default a run's report.html, or for several a new file under runs/.",
)
def report(folders: tuple[Path, ...], out: Path | None) -> None:
    """Write a run's report, or compare several runs or sweeps in a page and a CSV file."""
    from ladle.report.comparison import write_comparison
    from ladle.report.single import rewrite_report
    from ladle.report.table import get_table_path

    first, *others = runs = [RunFolder(folder) for folder in folders]
    if out and (out.suffix.lower() != ".html" or not out.parent.is_dir()):
        raise InputError(
            Problem("--out", f"{out} must be in a folder that exists, and end in .html.")
        )
    fresh = Path("runs", f"comparison-{datetime.datetime.now():%Y%m%d-%H%M%S}.html")
    out = out or (fresh if others else first.report)
    if others or first.sweep.exists():
        write_comparison(runs, out)
        click.echo(f"{out}\n{get_table_path(out)}")
    else:
        rewrite_report(first, out)
        click.echo(out)


@click.command()
@folders_argument
@click.option("--episodes", type=click.IntRange(1, 100_000), help="Of each pair on each level.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every statistic.")
def league(folders: tuple[Path, ...], episodes: int | None, as_json: bool) -> None:
    """Play trained runs of a game against each other."""
    from ladle.cli import outcomes
    from ladle.evaluation.league import named, play_league

    table = play_league(named([RunFolder(folder) for folder in folders]), episodes)
    click.echo(json.dumps(table, indent=2) if as_json else outcomes.standings(table))


COMMANDS = (eval_, export_levels, report, league)
