"""The subcommands. Each imports what it needs, so that the quick ones never wait for JAX."""

import contextlib
import gc
import io
import json
import logging
import os
import shlex
import signal
import sys
import threading
from pathlib import Path
from typing import Any

import click

from ladle.cli import analysis, catalogue
from ladle.cli.options import folder_argument, plugin_option, set_option, shard_option
from ladle.compilation_cache import use_compilation_cache
from ladle.errors import InputError, Interrupted, RunError, Waiting
from ladle.host.signals import held_signals
from ladle.recipe.loading import load_recipe
from ladle.registry import Registry
from ladle.scaffold import package

MAX_PROBLEMS_SHOWN = 50


class Echo(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        # A message that nobody can read any more must not end a run.
        with contextlib.suppress(OSError):
            click.echo(prefix + record.getMessage(), file=sys.stderr)


class Commands(click.Group):
    """Adds the plugins' commands, and turns faults into short messages and exit statuses."""

    def list_commands(self, context: click.Context) -> list[str]:
        return sorted({*self.commands, *(command.name for command in Registry().commands)})

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        return self.commands.get(name) or {c.name: c for c in Registry().commands}.get(name)

    def main(self, *arguments: Any, **options: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")
        return super().main(*arguments, **options)

    def invoke(self, context: click.Context) -> None:
        # Importing and tracing make many objects that live on, so collecting often is wasted.
        gc.set_threshold(100_000)
        log = logging.getLogger("ladle")
        log.handlers, log.propagate = [Echo()], False
        log.setLevel(logging.INFO)
        try:
            with held_signals(max_deferred_signals=0):
                super().invoke(context)
        except InputError as error:
            for problem in error.problems[:MAX_PROBLEMS_SHOWN]:
                click.echo(f"error: {problem}", err=True)
            if hidden := len(error.problems[MAX_PROBLEMS_SHOWN:]):
                click.echo(f"and {hidden} more.", err=True)
            context.exit(2)
        except Waiting as waiting:
            click.echo(waiting, err=True)
            context.exit(3)
        except BrokenPipeError:
            raise
        except (RunError, OSError) as error:
            click.echo(f"error: {error}", err=True)
            context.exit(1)
        except KeyboardInterrupt as stop:
            status = 128 + (stop.signal if isinstance(stop, Interrupted) else signal.SIGINT)
            if threading.active_count() > 1 or not _flush_streams():
                # Python would wait for a compilation, or exit with the status of a failed flush.
                os._exit(status)
            context.exit(status)


def _flush_streams() -> bool:
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except OSError:
        return False
    return True


@click.group(
    cls=Commands,
    commands=analysis.COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="ladle")
@click.pass_context
def main(context: click.Context) -> None:
    """Reinforcement learning in JAX from TOML recipes. Try: ladle run maze/quickstart"""
    if context.invoked_subcommand in [command.name for command in analysis.COMMANDS]:
        context.with_resource(use_compilation_cache())


@main.command()
@click.argument("recipe")
@set_option
@click.option("--out", metavar="DIR", help="The run's folder. By default a new one under runs/.")
@shard_option
def run(recipe: str, overrides: Any, out: str | None, shard: str | None) -> None:
    """Train RECIPE, a file or a shipped name, or every run of its sweep."""
    loaded = load_recipe(recipe, overrides, join_hosts=True)
    from ladle.host import runs

    _announce(runs.run(loaded, out=out, shard=shard))


@main.command()
@folder_argument
@set_option
@shard_option
def resume(folder: Path, overrides: Any, shard: str | None) -> None:
    """Continue a run, or a sweep's, from the newest whole checkpoint."""
    from ladle.host import runs

    _announce(runs.resume(folder, overrides, shard=shard))


def _announce(result: Any) -> None:
    import jax

    from ladle.cli import outcomes

    # Only the first host has the run's directory.
    if jax.process_index() == 0:
        click.echo(outcomes.finished(result))


@main.command()
@click.argument("recipe")
@set_option
def check(recipe: str, overrides: Any) -> None:
    """Validate RECIPE without compiling, and show its wiring."""
    loaded = load_recipe(recipe, overrides)
    from ladle.cli import outcomes
    from ladle.graph import building, checks
    from ladle.host import starting, sweeps

    if loaded.sweep:
        shown = [outcomes.wiring(b) for n, b in enumerate(sweeps.drafts(loaded)) if n == 0]
        click.echo(f"All {len(loaded.sweep):,} runs are valid. The first is:\n{shown[0]}")
        return
    blueprint = building.draft(loaded)
    starting.load_start(blueprint)
    checks.warn(blueprint.warnings)
    click.echo(outcomes.wiring(blueprint))


@main.command("list")
@click.argument("kind", required=False)
@plugin_option
def list_(kind: str | None, plugins: tuple[Path, ...]) -> None:
    """List the installed components, those of one KIND, or `recipes`."""
    click.echo(catalogue.listing(kind, Registry(plugins)))


@main.command()
@click.argument("kind")
@click.argument("name", required=False)
@plugin_option
def describe(kind: str, name: str | None, plugins: tuple[Path, ...]) -> None:
    """Show the settings of a component, or of the table run, rollout, eval or hosts."""
    click.echo(catalogue.description(kind, name, Registry(plugins)))


@main.command()
@plugin_option
def schema(plugins: tuple[Path, ...]) -> None:
    """Print a JSON Schema of recipes, which gives editors completion."""
    from ladle.cli.schema import recipe_schema

    click.echo(json.dumps(recipe_schema(Registry(plugins)), indent=1))


@main.command("new-plugin")
@click.argument("name", type=click.Path(path_type=Path))
@click.option("--kind", default="scorer", help=f"Of its component: {', '.join(package.KINDS)}.")
def new_plugin(name: Path, kind: str) -> None:
    """Write a package with a component, a recipe and a test into the new folder NAME."""
    package.write_plugin(name, kind)
    python = shlex.quote(sys.executable)
    steps = [f"{python} -m {command}" for command in package.COMMANDS.splitlines()]
    click.echo("\n".join([f"Wrote {name}. Next:", f"cd {shlex.quote(str(name))}", *steps]))
