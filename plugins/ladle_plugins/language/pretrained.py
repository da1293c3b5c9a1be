"""A model's files, in a folder or on the Hugging Face hub."""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import jax
import jax.numpy as jnp
import numpy as np

from ladle import kit
from ladle_plugins.language import files
from ladle_plugins.language.files import reading, refusal
from ladle_plugins.language.hub import fetch_files, resolve_revision
from ladle_plugins.language.models.blocks import supported
from ladle_plugins.language.models.distilbert import DistilBERT
from ladle_plugins.language.models.generators import Context
from ladle_plugins.language.models.gpt2 import GPT2
from ladle_plugins.language.models.llama import Llama
from ladle_plugins.language.models.t5 import T5
from ladle_plugins.language.models.weights import Inventory
from ladle_plugins.language.tensor_loading import load_tensors

GENERATORS = {"gpt2": GPT2, "llama": Llama, "t5": T5}
CLASSIFIERS = {"distilbert": DistilBERT}


@attrs.frozen(slots=False)
class Pretrained:
    """`source` is a folder or a name on the hub. `folder` has at least its small files."""

    source: Path | str
    folder: Path
    architecture: Any
    commit_hash: str | None = None

    @classmethod
    def find(
        cls, source: Path | str, families: Mapping[str, Any], revision: str | None = None
    ) -> "Pretrained":
        commit_hash = resolve_revision(source, revision)
        folder = fetch_files(source, commit_hash, *files.SMALL_FILES)
        if (folder / files.ADAPTER_FILE).exists():
            message = f"has a PEFT adapter ({files.ADAPTER_FILE}), expected a whole model."
            raise refusal(source, f"{message} Merge it with `merge_and_unload`, and save that.")
        with reading(source, "config.json"):
            config = json.loads(kit.read_text(folder / "config.json", files.MAX_CONFIG_BYTES))
            if (family := config.get("model_type")) not in families:
                known = ", ".join(families)
                raise refusal(source, f'has the architecture "{family}". Use one of: {known}.')
            if config.get("quantization_config") is not None:
                message = "has a quantization_config in its config.json, expected none."
                raise refusal(source, f"{message} Use weights that are not quantized.")
            supported(config, "transformers_weights", None, files.WEIGHT_FILE)
            for key in ("pruned_heads", "per_layer_config"):
                supported(config, key, None, {})
            # `generate` prefers the value in generation_config.json.
            generation = files.read_json_file(source, folder / "generation_config.json")
            if (start_token := generation.get("decoder_start_token_id")) is not None:
                config["decoder_start_token_id"] = start_token
            return cls(source, folder, families[family].of(config), commit_hash)

    def settings(self, name: str) -> dict[str, Any]:
        """What a JSON file of the model holds, or nothing if it has no such file."""
        return files.read_json_file(self.source, self.folder / name)

    @functools.cached_property
    def inventory(self) -> Inventory:
        def one_pass() -> None:
            text = Context(tokens=jnp.zeros((1, 1), int), length=jnp.ones(1, int))
            if isinstance(model := self.architecture, DistilBERT):
                model.classify(asked, text)
            else:
                model.logits(asked, model.unroll(asked, text, text.tokens))

        asked = Inventory()
        with reading(self.source, "config.json"):
            jax.eval_shape(one_pass)
        return asked

    def tensors(self) -> dict[str, jax.Array]:
        """The weights that the architecture uses, as float32."""
        fetch = functools.partial(fetch_files, self.source, self.commit_hash, show_progress=True)
        directory = fetch(files.WEIGHT_FILE, files.INDEX_FILE)
        if not (directory / files.WEIGHT_FILE).exists():
            has_index = (directory / files.INDEX_FILE).exists()
            indexed = files.list_weight_files(self.source, directory) if has_index else []
            fetch(*(indexed or [files.SHARD_PATTERN]))
        paths = [directory / name for name in files.list_weight_files(self.source, directory)]
        if not paths:
            raise refusal(self.source, "has no model.safetensors. Save it in that format.")
        return load_tensors(self.source, paths, self.architecture, self.inventory.shapes)

    def random_tensors(self) -> dict[str, jax.Array]:
        """Untrained weights, which are the same every time."""
        draw = np.random.RandomState(0).normal

        def initial(name: str, shape: tuple[int, ...]) -> np.ndarray:
            if len(shape) > 1:
                return draw(0, 0.02, shape)
            return np.full(shape, name.endswith(".weight"))

        shapes = self.inventory.shapes.items()
        return {name: jnp.asarray(initial(name, shape), jnp.float32) for name, shape in shapes}
