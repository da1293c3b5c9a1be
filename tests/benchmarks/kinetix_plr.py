"""Times `kinetix/plr` beside Kinetix's own PLR script at the same settings, in alternation."""

import argparse
import tempfile
from pathlib import Path

from timing import compare_runs, time_ladle, time_peer

PERIOD, PERIODS = 8, 4
THEIRS = {
    "env": "symbolic",
    "learning.num_train_envs": 64,
    "learning.num_minibatches": 4,
    "learning.update_epochs": 4,
    "learning.lr": 5e-4,
    "learning.total_timesteps": PERIODS * PERIOD * 64 * 64 * 4,
    "model.fc_layer_depth": 1,
    "ued.level_buffer_capacity": 512,
    "eval.eval_freq": PERIOD,
    "eval.eval_num_attempts": 1,
    "eval.eval_levels": "[s/h0_weak_thrust]",
    "eval.EVAL_ON_SAMPLED": False,
    "misc.checkpoint_save_freq": PERIODS * PERIOD,
    "misc.video_frequency": 1000,
    "misc.save_path": "null",
    "misc.save_policy": False,
    "misc.wandb_mode": "disabled",
}
# One iteration more than is timed, as the last row waits for an evaluation.
OURS = {"run.iterations": PERIODS * PERIOD + 1, "run.log_every": PERIOD, "eval.episodes": 1}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has Kinetix, and JaxUED's repository")
    parser.add_argument("script", type=Path, help="experiments/plr.py in Kinetix's repository")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()

    ours, theirs = [], []
    for seed in range(options.rounds):
        overrides = [f"{name}={value}" for name, value in (THEIRS | {"seed": seed}).items()]
        theirs.append(
            time_peer(options.python, "drive_kinetix.py", [options.script.absolute(), *overrides])
        )
        with tempfile.TemporaryDirectory() as cache:
            ours.append(time_ladle("kinetix/plr", OURS | {"run.seed": seed}, cache))
        ours[-1].marks.pop()
    compare_runs("iterations", ours, theirs, PERIOD, 1)
