"""Reinforcement learning on language models."""

from collections.abc import Iterator
from pathlib import Path

import click

import ladle

COMPONENTS = [
    ("env", "text", "env:Text"),
    ("policy", "language_model", "policy:LanguageModel"),
    ("encoder", "text", "encoder:TextEncoder"),
    ("token_mask", "nlpo", "nlpo:NLPO"),
    ("reward", "kl", "kl:KL"),
    ("text_reward", "bleu", "bleu:Bleu"),
    ("text_reward", "classifier", "classifier:Classifier"),
    ("text_reward", "echo", "rewards:echo"),
    ("text_reward", "finished", "rewards:finished"),
]


@ladle.hookimpl
def ladle_components() -> Iterator[ladle.Entry]:
    for kind, name, target in COMPONENTS:
        yield ladle.Entry(kind, name, f"{__name__}.{target}")


@ladle.hookimpl
def ladle_commands() -> list[click.Command]:
    return [export]


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
def export(folder: Path, out: Path) -> None:
    """Save a run's language model in OUT, as transformers loads it."""
    from ladle_plugins.language.exporting import export_run

    if scores := export_run(folder, out):
        click.echo("transformers cannot apply policy.mask, so the export omits it.", err=True)
        for label, exported in scores["exported"].items():
            masked = scores["with_mask"][label]
            click.echo(
                f"Return on the suite {label}: {exported['return']:.3f} as exported, "
                f"{masked['return']:.3f} with the mask.",
                err=True,
            )
    click.echo(out)
