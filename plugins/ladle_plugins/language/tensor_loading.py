"""Reading the tensors of an architecture from safetensors files."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import safetensors

from ladle_plugins.language.files import reading, refusal

FLOAT_DTYPES = ("F32", "BF16", "F16", "F64")
MAX_REPORTED_NAMES = 6

# Stored tensors that do not affect the logits: constant buffers, a bias that T5's cross-attention
# never reads, and TRL's value head.
UNUSED_TENSOR = re.compile(
    r"\.attn\.(masked_)?bias$|rotary_emb\.inv_freq$|\.position_ids$"
    r"|\.EncDecAttention\.relative_attention_bias\.weight$|^v_head\."
)


def load_tensors(
    source: Path | str,
    files: Sequence[Path],
    architecture: Any,
    shapes: Mapping[str, tuple[int, ...]],
) -> dict[str, jax.Array]:
    """The tensors named in `shapes`, as float32. `files` may hold no other weights.

    A stored name may lack `architecture.prefix`, or be a key of `architecture.tied_names`.
    """
    tensors, origins, unknown_names = dict[str, jax.Array](), dict[str, str](), []
    for file, stored_name, tensor in _read_tensors(source, files):
        name = stored_name if stored_name in shapes else architecture.prefix + stored_name
        if name not in shapes:
            name = architecture.tied_names.get(stored_name)
        if name is None:
            unknown_names.append(stored_name)
        elif name not in tensors:
            tensors[name], origins[name] = tensor, f"{stored_name} in {file.name}"
        elif not jnp.array_equal(tensors[name], tensor):
            message = (
                f"has different values for {origins[name]} and {stored_name} in {file.name}, "
                "expected one tensor. Remove one, or set tie_word_embeddings to false in "
                "config.json if the output layer has its own weights."
            )
            raise refusal(source, message)
    for name, shape in shapes.items():
        if name not in tensors or tensors[name].shape != shape:
            raise refusal(source, f"has no tensor {name} of shape {list(shape)}.")
    if unknown_names:
        listed = ", ".join(sorted(unknown_names)[:MAX_REPORTED_NAMES])
        omitted_count = len(unknown_names) - MAX_REPORTED_NAMES
        listed += f" and {omitted_count} more" if omitted_count > 0 else ""
        message = f"has tensors that the architecture in its config.json does not use: {listed}."
        raise refusal(source, f"{message} Use the config.json that was saved with these weights.")
    return tensors


def _read_tensors(
    source: Path | str, files: Sequence[Path]
) -> Iterator[tuple[Path, str, jax.Array]]:
    for file in files:
        with reading(source, file.name), safetensors.safe_open(file, "numpy") as stored:
            for name in stored.keys():  # noqa: SIM118
                if UNUSED_TENSOR.search(name):
                    continue
                if (dtype := stored.get_slice(name).get_dtype()) not in FLOAT_DTYPES:
                    message = (
                        f"stores {name} as {dtype}, expected one of {', '.join(FLOAT_DTYPES)}."
                    )
                    raise refusal(source, f"{message} Use weights that are not quantized.")
                yield file, name, jnp.asarray(stored.get_tensor(name), jnp.float32)
