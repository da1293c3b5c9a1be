"""Times GRPO and PPO on distilgpt2 beside TRL, in alternation: 16 × (8 + 24) tokens an update."""

import argparse
import tempfile
from pathlib import Path

from timing import compare_runs, time_ladle, time_peer

import ladle
from ladle_plugins.language.pretrained import GENERATORS, Pretrained
from ladle_plugins.language.vocabulary import Vocabulary

UPDATES, SKIPPED = 12, 2
SHARED = {
    "run.iterations": UPDATES,
    "run.log_every": 1,
    "rollout.num_envs": 16,
    "env.rewards": '{ positive = "none", echo = "echo" }',
    "learner.num_minibatches": 1,
    "learner.learning_rate": 1e-6,
    "eval.episodes": 1,
}
CASES = {
    "grpo": ("language/sentiment_grpo", {"learner.kl_weight": 0.04}),
    "grpo_without_kl": ("language/sentiment_grpo", {"learner.kl_weight": "none", "reward": "none"}),
    "ppo": ("language/sentiment_ppo", {"policy.critic": "separate"}),
}


def write_prompts(path):
    """The shipped prompts, each repeated or cut to exactly eight tokens."""
    env = ladle.load_recipe("language/sentiment_ppo").env
    vocabulary = Vocabulary.of(Pretrained.find(env.model, GENERATORS))
    rows = [vocabulary.encode(f"{line} {line}") for line in env.prompts.read_text().splitlines()]
    path.write_text("".join(f"{vocabulary.decode(row[:8])}\n" for row in rows if len(row) >= 8))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has TRL; for ppo, 1.12 or older")
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        write_prompts(prompts := Path(scratch, "prompts.txt"))
        for case in options.cases:
            (recipe, settings), ours, theirs = CASES[case], [], []
            for _ in range(options.rounds):
                theirs.append(time_peer(options.python, "drive_trl.py", [case, prompts, UPDATES]))
                with tempfile.TemporaryDirectory() as cache:
                    given = SHARED | settings | {"env.prompts": prompts}
                    ours.append(time_ladle(recipe, given, cache))
                # The last row waits for an evaluation.
                ours[-1].marks.pop()
            compare_runs(case, ours, theirs, 1, SKIPPED)
