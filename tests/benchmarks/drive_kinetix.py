"""Runs in Kinetix's environment: SCRIPT OVERRIDE... Adds a line to `marks` whenever it logs."""

import runpy
import sys
from pathlib import Path

import wandb

start = wandb.init


def mark(*_, **__):
    with Path("marks").open("a") as file:
        file.write("\n")


def init(*arguments, **options):
    run = start(*arguments, **options)
    wandb.log = mark
    return run


wandb.init, wandb.Image = init, lambda *_, **__: None
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
