"""DistilBERT (Sanh et al., 2019) with a head that classifies."""

from functools import partial
from typing import ClassVar

import attrs
import jax

from ladle_plugins.language.models.blocks import (
    ACTIVATIONS,
    Config,
    attend,
    check_aliases,
    in_heads,
    layer_norm,
    supported,
)
from ladle_plugins.language.models.generators import Context
from ladle_plugins.language.models.weights import Weights

EPSILON = 1e-12


@attrs.frozen(kw_only=True)
class DistilBERT:
    vocab_size: int
    max_positions: int
    width: int
    inner_width: int
    num_layers: int
    head_size: int
    activation: str
    labels: tuple[str, ...]

    prefix: ClassVar = "distilbert."
    tied_names: ClassVar[dict[str, str]] = {}

    @classmethod
    def of(cls, config: Config) -> "DistilBERT":
        supported(config, "problem_type", None, "single_label_classification")
        check_aliases(
            config, hidden_size="dim", num_attention_heads="n_heads", num_hidden_layers="n_layers"
        )
        names = config.get("id2label", {"0": "LABEL_0", "1": "LABEL_1"})
        return cls(
            vocab_size=config["vocab_size"],
            max_positions=config["max_position_embeddings"],
            width=config["dim"],
            inner_width=config["hidden_dim"],
            num_layers=config["n_layers"],
            head_size=config["dim"] // config["n_heads"],
            activation=supported(config, "activation", "gelu", "relu"),
            labels=tuple(names[str(index)] for index in range(len(names))),
        )

    def classify(self, w: Weights, text: Context) -> jax.Array:
        """Logits [B, labels]."""
        width, size, linear = self.width, self.head_size, partial(w.linear, bias=True)
        table = "distilbert.embeddings"
        x = w.get(f"{table}.word_embeddings.weight", self.vocab_size, width)[text.tokens]
        x += w.get(f"{table}.position_embeddings.weight", self.max_positions, width)[: x.shape[1]]
        x = layer_norm(w, f"{table}.LayerNorm", x, EPSILON)
        for n in range(self.num_layers):
            layer, everything = f"distilbert.transformer.layer.{n}", x
            # Only the first position's output of the last layer is read.
            x = x[:, :1] if n == self.num_layers - 1 else x
            query, key, value = (
                in_heads(linear(f"{layer}.attention.{part}_lin", source, width), size)
                for part, source in zip("qkv", (x, everything, everything), strict=True)
            )
            y = attend(query * size**-0.5, key, value, text.mask[:, None])
            x += linear(f"{layer}.attention.out_lin", y, width)
            x = layer_norm(w, f"{layer}.sa_layer_norm", x, EPSILON)
            y = ACTIVATIONS[self.activation](linear(f"{layer}.ffn.lin1", x, self.inner_width))
            x += linear(f"{layer}.ffn.lin2", y, width)
            x = layer_norm(w, f"{layer}.output_layer_norm", x, EPSILON)
        pooled = jax.nn.relu(linear("pre_classifier", x[:, 0], width))
        return linear("classifier", pooled, len(self.labels))
