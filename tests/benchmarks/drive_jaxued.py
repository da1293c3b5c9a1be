"""Runs a JaxUED script, given with its arguments, and marks each time that it logs.

wandb is replaced by a stand-in, so the peer pays nothing to import it or to encode videos.
A mark holds the mean solve rate. If STOP_SECONDS is set, the first mark after so long is the last.
"""

import os
import runpy
import sys
import time
from pathlib import Path
from unittest import mock


def start(config, **_):
    wandb.config = config


def mark(row):
    with Path("marks").open("a") as marks:
        print(float(row["solve_rate/mean"]), file=marks)
    if time.monotonic() > deadline:
        sys.exit()


deadline = time.monotonic() + float(os.environ.get("STOP_SECONDS", "inf"))
wandb = sys.modules["wandb"] = mock.MagicMock(init=start, log=mark)
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
