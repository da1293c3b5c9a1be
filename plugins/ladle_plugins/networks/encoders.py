"""From observations to feature vectors."""

import math
from collections.abc import Iterator
from typing import ClassVar, Literal, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import ladle
from ladle_plugins.networks.initializers import orthogonal
from ladle_plugins.networks.products import dot_general

type Activation = Literal["relu", "tanh", "gelu", "silu", "elu", "leaky_relu"]

# Up to this many pixels, a convolution is faster as one product with a banded matrix.
MAX_BANDED_PIXELS = 36


class Encoder(Protocol):
    """With `reads_floats = True`, it receives uint8 leaves as scaled floats."""

    def __call__(self, obs: ladle.Tree) -> jax.Array:
        """Features [B, F] of observations [B, ...]. Runs inside a compact Flax module."""


def flatten(leaves: ladle.Tree) -> jax.Array:
    """Every leaf of a batch, side by side as floats."""
    rows = [leaf.reshape(len(leaf), -1).astype(float) for leaf in jax.tree.leaves(leaves)]
    return jnp.concatenate(rows, axis=-1)


def dense(x: jax.Array, size: int, gain: float = math.sqrt(2)) -> jax.Array:
    return nn.Dense(size, kernel_init=orthogonal(gain), dot_general=dot_general)(x)


def layers(
    x: jax.Array, sizes: tuple[int, ...], activation: Activation, gain: float = math.sqrt(2)
) -> jax.Array:
    for size in sizes:
        x = getattr(nn, activation)(dense(x, size, gain))
    return x


@ladle.component
class MLP:
    """Flattens the observation and passes it through dense layers."""

    sizes: tuple[int, ...] = ladle.setting(
        default=(), doc="Layer widths. With none it only flattens.", minimum=1
    )
    activation: Activation = ladle.setting(default="relu", doc="Follows each layer.")

    reads_floats: ClassVar = True

    def __call__(self, obs: ladle.Tree) -> jax.Array:
        return layers(flatten(obs), self.sizes, self.activation)


@ladle.component
class Conv:
    """Convolves the observation's images [height, width, channels], and joins on the rest."""

    channels: tuple[int, ...] = ladle.setting(default=(16,), doc="Filters by layer.", minimum=1)
    kernel: int = ladle.setting(default=3, doc="A filter's side. There is no padding.", minimum=1)
    stride: int = ladle.setting(default=1, doc="The step between filters.", minimum=1)
    vector_size: int = ladle.setting(
        default=5,
        doc="Width of a linear map of the other parts; 0 keeps them as they are.",
        minimum=0,
    )
    sizes: tuple[int, ...] = ladle.setting(default=(), doc="Dense layers that follow.", minimum=1)
    activation: Activation = ladle.setting(default="relu", doc="Follows each layer.")
    spec: ladle.Spec = ladle.wired()

    reads_floats: ClassVar = True

    def check(self) -> Iterator[ladle.Problem]:
        sides = [min(leaf.shape[:2]) for leaf in self.spec.obs.leaves if leaf.ndim == 3]
        reach = 1 + (self.kernel - 1) * sum(self.stride**n for n in range(len(self.channels)))
        if not sides:
            yield ladle.Problem("", 'needs an image in the observation. Use "mlp".')
        elif min(sides) < reach:
            message = f"these layers span {reach} pixels, but an image has {min(sides)}."
            yield ladle.Problem("kernel", f"{message} Use a smaller kernel or fewer layers.")

    def __call__(self, obs: ladle.Tree) -> jax.Array:
        leaves = jax.tree.leaves(obs)
        features = [self._convolve(leaf.astype(float)) for leaf in leaves if leaf.ndim == 4]
        if others := [leaf for leaf in leaves if leaf.ndim != 4]:
            vector = flatten(others)
            features.append(dense(vector, self.vector_size) if self.vector_size else vector)
        return layers(flatten(features), self.sizes, self.activation)

    def _convolve(self, image: jax.Array) -> jax.Array:
        small = image.shape[1] * image.shape[2] <= MAX_BANDED_PIXELS
        for channels in self.channels:
            layer = nn.Conv(
                channels,
                (self.kernel, self.kernel),
                self.stride,
                padding="VALID",
                conv_general_dilated=banded_convolution if small else None,
            )
            image = getattr(nn, self.activation)(layer(image))
        return image


@ladle.component
class Tokens:
    """Embeds the observation's integers, position by position, and joins on the rest."""

    num_tokens: int = ladle.setting(doc="One more than the largest token.", minimum=1)
    width: int = ladle.setting(default=16, doc="The size of an embedding.", minimum=1)
    sizes: tuple[int, ...] = ladle.setting(default=(), doc="Dense layers that follow.", minimum=1)
    activation: Activation = ladle.setting(default="relu", doc="Follows each layer.")
    spec: ladle.Spec = ladle.wired()

    def check(self) -> Iterator[ladle.Problem]:
        if not any(jnp.issubdtype(leaf.dtype, jnp.integer) for leaf in self.spec.obs.leaves):
            yield ladle.Problem("", 'needs integers in the observation. Use "mlp".')

    def __call__(self, obs: ladle.Tree) -> jax.Array:
        embed = nn.Embed(self.num_tokens, self.width)
        parts = [
            embed(x) if jnp.issubdtype(x.dtype, jnp.integer) else x for x in jax.tree.leaves(obs)
        ]
        return layers(flatten(parts), self.sizes, self.activation)


def banded_convolution(
    images: jax.Array, kernel: jax.Array, strides: tuple[int, ...], *_: object, **__: object
) -> jax.Array:
    """An unpadded convolution of images [B, H, W, C] as one matrix product."""

    def reads(side: int, span: int, stride: int) -> np.ndarray:
        pixel, tap, start = np.ix_(range(side), range(span), range(0, side - span + 1, stride))
        return pixel == start + tap

    rows, columns = map(reads, images.shape[1:3], kernel.shape[:2], strides)
    taps = np.einsum("hiy,wjx->hwyxij", rows, columns).astype(kernel.dtype)
    matrix = jnp.einsum("hwyxij,ijcf->hwcyxf", taps, kernel, precision="highest")
    product = flatten(images) @ matrix.reshape(math.prod(images.shape[1:]), -1)
    return product.reshape(len(images), *matrix.shape[3:])
