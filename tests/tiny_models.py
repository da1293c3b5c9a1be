"""Model folders with a few thousand seeded weights, in each supported architecture."""

import json
import shutil

import jax
import numpy as np
import safetensors.numpy

from ladle.recipe.loading import SHIPPED
from ladle_plugins.language.models.generators import Context
from ladle_plugins.language.models.weights import Weights
from ladle_plugins.language.pretrained import CLASSIFIERS, GENERATORS, Pretrained
from ladle_plugins.language.prompts import padded

TOY = SHIPPED / "language" / "toy"
LLAMA = {
    "model_type": "llama",
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
}
T5 = {
    "model_type": "t5",
    "d_model": 12,
    "d_ff": 20,
    "d_kv": 4,
    "num_heads": 2,
    "num_layers": 2,
    "relative_attention_num_buckets": 8,
    "relative_attention_max_distance": 10,
    "decoder_start_token_id": 0,
}
CONFIGS = {
    "gpt2": {"model_type": "gpt2", "n_embd": 12, "n_head": 3, "n_layer": 2, "n_positions": 64},
    "llama": LLAMA | {"tie_word_embeddings": True, "rope_theta": 100.0},
    "llama3": LLAMA
    | {
        "head_dim": 8,
        "attention_bias": True,
        "rope_theta": 50.0,
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 32,
        },
    },
    "t5": T5,
    "flan": T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
    "distilbert": {
        "model_type": "distilbert",
        "dim": 12,
        "hidden_dim": 20,
        "n_heads": 3,
        "n_layers": 2,
        "max_position_embeddings": 64,
        "id2label": {"0": "NEGATIVE", "1": "POSITIVE"},
    },
}

# Prompts of three lengths, and the tokens that follow each.
PROMPTS = [[5, 9, 2, 17, 4, 4, 21, 13, 8, 1, 19, 6, 11], [7, 3, 12], [20]]
OUTPUTS = [[3, 8, 15, 1, 9, 2], [22, 6, 6, 10, 4, 18], [1, 14, 2, 16, 5, 7]]


def save(folder, name, **changes):
    folder.mkdir(parents=True)
    config = CONFIGS[name] | {"vocab_size": 24, "eos_token_id": 0, "bos_token_id": 0} | changes
    (folder / "config.json").write_text(json.dumps(config))
    shutil.copy(TOY / "words.txt", folder)
    draw = np.random.RandomState(0).normal
    tensors = {
        key: np.float32(draw(len(shape) == 1 and key.endswith("weight"), 0.3, shape))
        for key, shape in sorted(find(folder).inventory.shapes.items())
    }
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def add_tokenizer(folder, *words, **settings):
    """A real tokenizer in place of the list of words, which reads any other word as token 1."""
    (folder / "words.txt").unlink()
    known = {word: n for n, word in enumerate(["<end>", "?", *words])}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    tokenizer = {
        "version": "1.0",
        "model": {"type": "WordLevel", "vocab": known, "unk_token": "?"},
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "added_tokens": [{"id": 0, "content": "<end>", "special": True, **flags}],
        "truncation": {"max_length": 3, "strategy": "LongestFirst", "stride": 0},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def stand_ins(recipe, folder):
    """Overrides that spare a shipped recipe its downloads."""
    if recipe.startswith("language/t5"):
        return {"env.model": add_tokenizer(save(folder / "t5", "t5"))}
    if recipe.startswith("language/sentiment"):
        writer, judge = (add_tokenizer(save(folder / n, n)) for n in ("gpt2", "distilbert"))
        return {"env.model": writer, "env.rewards.positive.model": judge}
    return {}


def find(source):
    return Pretrained.find(source, GENERATORS | CLASSIFIERS)


def logits(model, weights, prompts, outputs, cached=False):
    """Those that predict each output token, or a classifier's, from one padded batch."""
    start = getattr(model, "start_token", 0)
    openers = [prompt[-1] if start is None else start for prompt in prompts]
    read = [prompt[:-1] if start is None else prompt for prompt in prompts]
    context = padded(read, max(map(len, read)) + 1)
    fed = np.array([[opener, *row[:-1]] for opener, row in zip(openers, outputs, strict=True)])

    def run(tensors, adapters, context: Context):
        w = Weights(tensors, adapters, weights.dtype)
        if hasattr(model, "classify"):
            return model.classify(w, context)
        if not cached:
            return model.logits(w, model.unroll(w, context, fed))
        cache, times = model.begin(w, context, fed.shape[1]), np.arange(fed.shape[1])
        _, features = jax.lax.scan(
            lambda c, x: model.step(w, c, context, *x), cache, (fed.T, times)
        )
        return model.logits(w, features.swapaxes(0, 1))

    with jax.default_matmul_precision("highest"):
        return np.asarray(jax.jit(run)(weights.tensors, weights.adapters, context))
