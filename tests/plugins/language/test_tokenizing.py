"""The expected ids and texts are those that transformers' `AutoTokenizer` gives."""

import json

import jax
import pytest

import ladle
from ladle_plugins.language.env import Text
from ladle_plugins.language.rewards import echo
from ladle_plugins.language.vocabulary import Vocabulary
from tiny_models import add_tokenizer, find, save

BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}


def number_tokens(*tokens):
    return {token: index for index, token in enumerate(tokens)}


PIPELINES = {
    "gpt2": {
        "model": {"type": "BPE", "vocab": number_tokens("<|endoftext|>", "a", "Ġ"), "merges": []},
        "pre_tokenizer": BYTE_LEVEL,
        "decoder": BYTE_LEVEL,
    },
    "llama": {
        "model": {
            "type": "BPE",
            "vocab": number_tokens("<unk>", "<s>", "</s>", "a", "▁"),
            "merges": [],
        },
        "pre_tokenizer": METASPACE,
    },
    "t5": {
        "model": {
            "type": "Unigram",
            "vocab": [[token, -1.0] for token in ("<pad>", "</s>", "<unk>", "▁a", "▁", "▁.")],
            "unk_id": 2,
        },
        "pre_tokenizer": METASPACE,
        "decoder": METASPACE,
    },
}


def save_tokenizer(directory, name, settings):
    """words.txt stays in the directory, and must not be read."""
    save(directory, name)
    (directory / "tokenizer_config.json").write_text(json.dumps(settings))
    if name == "distilbert":
        (directory / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\ne\né\nÉ\n")
    else:
        pipeline = {"version": "1.0", "added_tokens": []} | PIPELINES[name]
        (directory / "tokenizer.json").write_text(json.dumps(pipeline))
    return directory


ENCODINGS = [
    ("gpt2", {}, "a<|endoftext|>", [1, 0]),
    ("gpt2", {"add_prefix_space": True}, "a", [2, 1]),
    ("gpt2", {"additional_special_tokens": ["<x>"]}, "a<x>", [1, 3]),
    ("gpt2", {"added_tokens_decoder": {"3": {"content": "aa"}}}, "aaa", [3, 1]),
    ("llama", {"tokenizer_class": "LlamaTokenizerFast"}, "a<s>a", [4, 3, 1, 3]),
    ("llama", {"tokenizer_class": "LlamaTokenizer", "legacy": True}, "a<s>a", [4, 3, 1, 4, 3]),
    ("t5", {}, "a  a ", [3, 3]),
    ("distilbert", {}, "É", [3]),
    ("distilbert", {"strip_accents": False}, "É", [4]),
    ("distilbert", {"do_lower_case": False}, "É", [5]),
]


@pytest.mark.parametrize(("name", "settings", "text", "expected"), ENCODINGS, ids=str)
def test_tokenizer_config_is_applied(tmp_path, name, settings, text, expected):
    vocabulary = Vocabulary.of(find(save_tokenizer(tmp_path / "model", name, settings)))
    assert vocabulary.encode(text, add_special_tokens=False) == expected


@pytest.mark.parametrize(("cleans_up", "expected"), [(False, "a ."), (True, "a.")])
def test_decoding_cleans_up_spaces_if_configured(tmp_path, cleans_up, expected):
    settings = {"clean_up_tokenization_spaces": cleans_up}
    vocabulary = Vocabulary.of(find(save_tokenizer(tmp_path / "model", "t5", settings)))
    assert vocabulary.decode([3, 5, 1]) == expected


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("tokenizer_config.json", {"eos_token": "<stop>"}),
        ("special_tokens_map.json", {"eos_token": {"content": "<stop>"}}),
        ("generation_config.json", {"eos_token_id": [0, 3]}),
    ],
)
def test_text_ends_at_every_declared_end_token(tmp_path, write, file, content):
    model = add_tokenizer(save(tmp_path / "model", "llama"), "hi", "<stop>")
    (model / file).write_text(json.dumps(content))
    env = Text(model=model, prompts=write("hi", "p.txt"), rewards={"a": echo()}).with_data()
    key = jax.random.key(0)
    state, _ = env.reset(key, ladle.kit.take(env.table, 0))
    terminated = [bool(env.step(state, key, token)[1].terminated) for token in range(4)]
    assert terminated == [True, False, False, True]


def test_special_token_without_an_embedding_is_refused_only_in_a_prompt(tmp_path):
    directory = save(tmp_path / "model", "gpt2", vocab_size=3)
    vocabulary = Vocabulary.of(find(add_tokenizer(directory, "hi", pad_token="[PAD]")))
    assert vocabulary.encode("hi") == [2]
    with pytest.raises(ValueError, match="token id 3"):
        vocabulary.encode("hi [PAD]")
