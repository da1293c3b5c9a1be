"""Compares tokens and logits with those of transformers: published models, and exported ones."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import ladle
from ladle_plugins.language.exporting import export_run
from ladle_plugins.language.models.weights import Weights
from ladle_plugins.language.vocabulary import Vocabulary

TESTS = Path(__file__).absolute().parents[1]
sys.path.append(str(TESTS))
import tiny_models  # noqa: E402

PUBLISHED = [
    "distilbert/distilgpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-t5/t5-small",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
]
TEXTS = ["Hello", "Two crêpes, please!", "The ferry left the harbour before dawn, and so on. " * 12]
OUTPUT = "It was a long way to the island, and nobody had thought of bringing a map or a lamp."
TOLERANCE = 1e-3


def theirs(python, source, **case):
    with tempfile.TemporaryDirectory() as scratch:
        given, found = Path(scratch, "case.json"), Path(scratch, "logits.npy")
        given.write_text(json.dumps(case))
        command = [python, Path(__file__).with_name("drive_transformers.py"), source, given, found]
        done = subprocess.run(command, capture_output=True, text=True)
        return sys.exit(done.stderr) if done.returncode else np.load(found)


def compare(what, python, source, weights=None):
    """The largest difference in logits, of ours in one padded batch against theirs one by one."""
    model = tiny_models.find(source)
    vocabulary, weights = Vocabulary.of(model), weights or Weights(model.tensors())
    chat = vocabulary.chat_template is not None
    conversations = [[{"role": "user", "content": text}] for text in TEXTS]
    fed = [vocabulary.chat_template.render(x, {}) for x in conversations] if chat else TEXTS
    prompts = [vocabulary.encode(text, not chat) for text in fed]
    outputs = [vocabulary.encode(OUTPUT, False)] * len(prompts)
    expected = theirs(python, source, texts=TEXTS, prompts=prompts, outputs=outputs)
    full, cached = (
        tiny_models.logits(model.architecture, weights, prompts, outputs, flag) for flag in (0, 1)
    )
    gaps = [np.abs(a - b).max() for a, b in ((full, expected), (cached, expected), (full, cached))]
    print(f"{what}: full pass {gaps[0]:.1e}, cached {gaps[1]:.1e}, between the two {gaps[2]:.1e}")
    return max(gaps)


def store(python):
    table = {}
    for name in tiny_models.CONFIGS:
        with tempfile.TemporaryDirectory() as scratch:
            folder = tiny_models.save(Path(scratch, name), name)
            found = theirs(python, folder, prompts=tiny_models.PROMPTS, outputs=tiny_models.OUTPUTS)
        table[name] = found[..., :3].astype(float).round(6).tolist()
    rows = ",\n".join(f'"{name}": {json.dumps(values)}' for name, values in table.items())
    (TESTS / "plugins" / "language" / "logits.json").write_text(f"{{\n{rows}\n}}\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has transformers and PyTorch")
    parser.add_argument("runs", nargs="*", type=Path, help="runs to export and compare instead")
    parser.add_argument("--store", action="store_true", help="renew the tests' expected logits")
    options = parser.parse_args()

    if options.store:
        sys.exit(store(options.python))
    gaps = [compare(name, options.python, name) for name in ([] if options.runs else PUBLISHED)]
    for run in options.runs:
        agent = ladle.load_agent(run)
        weights = agent.policy.network.weights(agent.variables.params["model"])
        with tempfile.TemporaryDirectory() as scratch:
            export_run(run, Path(scratch, "model"))
            gaps.append(
                compare(f"{run}, exported", options.python, Path(scratch, "model"), weights)
            )
    sys.exit(int(max(gaps) > TOLERANCE))
