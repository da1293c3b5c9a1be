"""Runs imitation's documented Pendulum example, given as a file, and times its training call.

It adds a line to `marks` as that call begins and ends. The second holds the steps taken.
"""

import runpy
import sys
from pathlib import Path

from gymnasium.envs.classic_control.pendulum import PendulumEnv
from imitation.algorithms.preference_comparisons import PreferenceComparisons

steps, step, train = 0, PendulumEnv.step, PreferenceComparisons.train


def counted_step(self, action):
    global steps
    steps += 1
    return step(self, action)


def mark():
    with Path("marks").open("a") as marks:
        print(steps, file=marks)


def timed_train(self, *arguments, **options):
    mark()
    train(self, *arguments, **options)
    mark()
    sys.exit()


PendulumEnv.step, PreferenceComparisons.train = counted_step, timed_train
runpy.run_path(sys.argv[1], run_name="__main__")
