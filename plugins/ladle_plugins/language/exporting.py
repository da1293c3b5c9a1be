"""A tuned model as a folder that `transformers` loads."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

import ladle
from ladle import kit
from ladle_plugins.language.files import SMALL_FILES
from ladle_plugins.language.policy import LanguageModel

SCORES_FILE = "evaluation.json"


def export_run(run: Path, out: Path) -> dict[str, dict[str, dict[str, float]]]:
    """Write the newest checkpoint's model in float32, with adapters merged and no value head.

    transformers cannot apply a token mask. For a policy with one, this evaluates the run's suites
    as `with_mask` and as `exported`, and writes and returns their statistics. Otherwise it is {}.
    """
    with kit.new_folder(out) as folder:
        agent = ladle.load_agent(run)
        if not isinstance(agent.policy, LanguageModel):
            raise ladle.InputError(ladle.Problem("", "has no language model to export.", str(run)))
        network = agent.policy.network
        model, tensors = network.model, network.merged(agent.variables.params["model"])
        config = model.settings("config.json") | {"dtype": "float32", "torch_dtype": "float32"}
        for name in SMALL_FILES:
            if (model.folder / name).exists():
                (folder / name).parent.mkdir(exist_ok=True)
                shutil.copyfile(model.folder / name, folder / name)
        _write_json(folder / "config.json", config)
        _write_json(folder / "generation_config.json", _build_generation_config(agent.policy))
        arrays = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
        safetensors.numpy.save_file(arrays, folder / "model.safetensors", {"format": "pt"})
        shutil.copymode(folder / "config.json", folder / "model.safetensors")
        if not agent.policy.mask:
            return {}
        scores = kit.evaluate_policy_variants(run, {"with_mask": {}, "exported": {"mask": None}})
        _write_json(folder / SCORES_FILE, scores)
        return scores


def _build_generation_config(policy: LanguageModel) -> dict[str, Any]:
    """The settings with which transformers' `generate` samples as `policy` does."""
    env = policy.spec.env
    model = env.vocabulary.model
    stored = model.settings("config.json") | model.settings("generation_config.json")
    config = {key: stored[key] for key in ("bos_token_id", "pad_token_id") if key in stored}
    if model.architecture.start_token is not None:
        config["decoder_start_token_id"] = model.architecture.start_token
    return config | {
        "eos_token_id": list(env.vocabulary.end_tokens) or None,
        "do_sample": True,
        "temperature": float(policy.temperature),
        # 0 disables it. transformers' default is 50.
        "top_k": policy.top_k or 0,
        "top_p": float(policy.top_p or 1),
        "min_new_tokens": policy.min_tokens,
        "max_new_tokens": env.max_tokens,
    }


def _write_json(path: Path, data: dict[str, Any]) -> None:
    path.write_text(json.dumps(data, indent=2) + "\n")
