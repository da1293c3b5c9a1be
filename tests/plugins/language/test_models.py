"""`logits.json` has transformers' first three logits. `tests/benchmarks/parity.py` renews it."""

import json
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
import safetensors.numpy

import ladle
from ladle_plugins.language.classifier import Classifier
from ladle_plugins.language.env import Text
from ladle_plugins.language.models.weights import Weights
from ladle_plugins.language.network import Network
from tiny_models import CONFIGS, OUTPUTS, PROMPTS, find, logits, save

EXPECTED = json.loads(Path(__file__).with_name("logits.json").read_text())


@pytest.mark.parametrize("name", CONFIGS)
def test_padded_logits_match_transformers_in_one_pass_and_from_a_cache(tiny, name):
    model = find(tiny[name])
    for cached in {False, name != "distilbert"}:
        found = logits(model.architecture, Weights(model.tensors()), PROMPTS, OUTPUTS, cached)
        np.testing.assert_allclose(found[..., :3], EXPECTED[name], atol=2e-5)


def test_bfloat16_stays_near_float32(tiny):
    model = find(tiny["llama"])
    weights = Weights(model.tensors(), dtype="bfloat16")
    found = logits(model.architecture, weights, PROMPTS, OUTPUTS, cached=True)[..., :3]
    assert 1e-4 < np.abs(found - EXPECTED["llama"]).max() < 0.2


@pytest.mark.parametrize("name", ["gpt2", "t5"])
def test_adapters_start_as_nothing_and_merge_into_a_plain_model(tiny, name):
    model = find(tiny[name])
    network = Network(model=model, frozen=model.tensors(), rank=2, scale=3.0, dtype="float32")
    fresh = jax.jit(Network.init)(network, jax.random.key(0))
    for key, tensor in network.merged(fresh).items():
        np.testing.assert_array_equal(tensor, network.frozen[key])
    tuned = jax.tree.map(lambda x: np.asarray(x) + 0.02, fresh)
    adapted, merged = (
        logits(model.architecture, weights, PROMPTS, OUTPUTS)
        for weights in (network.weights(tuned), Weights(network.merged(tuned)))
    )
    np.testing.assert_allclose(merged, adapted, atol=2e-5)
    assert np.abs(adapted[..., :3] - EXPECTED[name]).max() > 0.01


def test_shards_half_precision_and_keys_without_a_prefix_are_read(tmp_path):
    folder = save(tmp_path / "model", "gpt2")
    whole = safetensors.numpy.load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    bare = [(k.removeprefix("transformer."), v.astype("bfloat16")) for k, v in whole.items()]
    for shard in (0, 1):
        safetensors.numpy.save_file(dict(bare[shard::2]), folder / f"model-{shard}.safetensors")
    for key, tensor in find(folder).tensors().items():
        assert tensor.dtype == np.float32
        np.testing.assert_allclose(tensor, whole[key], rtol=2**-8)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mamba"}, 'architecture "mamba". Use one of: gpt2, llama, t5'),
        ({"rope_scaling": {"type": "yarn"}}, "its rope_type is 'yarn'"),
        ({"hidden_act": "mish"}, "its hidden_act is 'mish'"),
        ({"quantization_config": {"load_in_8bit": True}}, "has a quantization_config"),
        ({"sliding_window": 16}, "its sliding_window is 16"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "'sliding_attention'"),
        ({"is_causal": False}, "its is_causal is False"),
        ({"partial_rotary_factor": 0.5}, "its partial_rotary_factor is 0.5"),
        ({"transformers_weights": "other.safetensors"}, "its transformers_weights is"),
        ({"num_hidden_layers": 1}, "does not use: model.layers.1.input_layernorm.weight"),
        ({"num_hidden_layers": 3}, "no tensor model.layers.2.input_layernorm.weight"),
        ({"intermediate_size": 25}, r"gate_proj.weight of shape \[25, 16\]"),
    ],
)
def test_a_model_that_cannot_be_run_faithfully_is_refused(tmp_path, changes, message):
    directory = update_config(save(tmp_path / "model", "llama"), **changes)
    with pytest.raises(ladle.InputError, match=message):
        find(directory).tensors()


def test_damaged_or_missing_weights_are_named(tmp_path):
    weights = save(tmp_path / "model", "gpt2") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(ladle.InputError, match=r"model\.safetensors that cannot be used"):
        find(weights.parent).tensors()
    weights.unlink()
    with pytest.raises(ladle.InputError, match=r"has no model\.safetensors"):
        find(weights.parent).tensors()


def update_config(directory, **changes):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return directory


def update_tensors(directory, changes):
    """Replace or add the tensors in `changes`, and remove those that it maps to None."""
    path = directory / "model.safetensors"
    tensors = safetensors.numpy.load_file(path) | changes
    safetensors.numpy.save_file({k: v for k, v in tensors.items() if v is not None}, path)


@pytest.fixture
def llama(tmp_path):
    directory = save(tmp_path / "model", "llama")
    return directory, safetensors.numpy.load_file(directory / "model.safetensors")


@pytest.mark.parametrize("is_sharded", [False, True])
def test_only_main_file_or_indexed_shards_are_read(llama, is_sharded):
    directory, expected = llama
    weight_files = ["model.safetensors"]
    if is_sharded:
        (directory / "model.safetensors").unlink()
        weight_map = {name: f"model-{n % 2}.safetensors" for n, name in enumerate(expected)}
        for shard in set(weight_map.values()):
            tensors = {name: expected[name] for name in expected if weight_map[name] == shard}
            safetensors.numpy.save_file(tensors, directory / shard)
        index = directory / "model.safetensors.index.json"
        index.write_text(json.dumps({"weight_map": weight_map}))
        weight_files = [index.name, *set(weight_map.values())]
    for stray in ("model_old.safetensors", "model-9.safetensors"):
        safetensors.numpy.save_file({k: 0 * v for k, v in expected.items()}, directory / stray)

    chex.assert_trees_all_equal(find(directory).tensors(), expected)
    for component in (Text(model=directory, prompts=directory, rewards={}), Classifier()):
        listed = [path.name for path in component.list_input_files(directory)]
        assert sorted(listed) == sorted(["config.json", "words.txt", *weight_files])


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("model.layers.0.self_attn.q_proj.weight", np.ones((16, 16), "int8"), "q_proj.* as I8"),
        ("model.layers.0.self_attn.q_proj.bias", np.ones(16, "f4"), "not use: .*q_proj.bias"),
        ("lm_head.weight", np.ones((24, 16), "f4"), "different values .* tie_word_embeddings"),
    ],
    ids=["quantized", "unknown", "untied"],
)
def test_tensor_that_would_be_misread_is_refused_by_name(llama, name, tensor, message):
    update_tensors(llama[0], {name: tensor})
    with pytest.raises(ladle.InputError, match=message):
        find(llama[0]).tensors()


@pytest.mark.parametrize("keeps_embedding", [False, True])
def test_buffers_and_either_name_of_tied_weights_are_accepted(llama, keeps_embedding):
    directory, expected = llama
    embedding = expected["model.embed_tokens.weight"]
    changes = {
        "lm_head.weight": embedding,
        "model.embed_tokens.weight": embedding if keeps_embedding else None,
        "model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(2, "f4"),
    }
    update_tensors(directory, changes)
    chex.assert_trees_all_equal(find(directory).tensors(), expected)


def test_unmerged_adapter_is_refused(llama):
    (llama[0] / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    with pytest.raises(ladle.InputError, match="PEFT adapter"):
        find(llama[0])


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("gpt2", "num_attention_heads", 4),
        ("t5", "dense_act_fn", "silu"),
        ("distilbert", "num_attention_heads", 2),
    ],
)
def test_config_key_that_overrides_another_is_refused(tmp_path, name, key, value):
    with pytest.raises(ladle.InputError, match=f"its {key} is"):
        find(update_config(save(tmp_path / "model", name), **{key: value}))


def test_rope_scaling_takes_precedence_over_rope_parameters(llama):
    scaling = {"rope_type": "linear", "factor": 4}
    update_config(llama[0], rope_scaling=scaling, rope_parameters={"rope_type": "default"})
    assert find(llama[0]).architecture.frequencies == pytest.approx([1 / 4, 100**-0.5 / 4])


def test_t5_scales_an_untied_output_layer_and_starts_as_generation_config_says(tmp_path):
    directory = save(tmp_path / "model", "flan", scale_decoder_outputs=True)
    (directory / "generation_config.json").write_text('{"decoder_start_token_id": 3}')
    model, features = find(directory), np.ones((1, 12), "f4")
    tensors = model.tensors()
    expected = features @ tensors["lm_head.weight"].T / 12**0.5
    np.testing.assert_allclose(
        model.architecture.logits(Weights(tensors), features), expected, 1e-4
    )
    assert model.architecture.start_token == 3
