"""The deep convolutional GAN of Radford, Metz and Chintala, for pictures of any size."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from zoo.layers.block import Block
from zoo.layers.building import build_for, check_built
from zoo.layers.convolution import apply_conv2d
from zoo.layers.normalization import BatchNorm
from zoo.types import Shape, Tensor

_SMALLEST_SIDE, _MOST_DOUBLINGS = 7, 3


@keras.saving.register_keras_serializable("layerwise")
class DCGAN(Block):
    """A generator and a discriminator. As a block, it gives the discriminator's last maps.

    Pictures run from -1 to 1. The discriminator halves them until no side is above 7, and the
    generator doubles them from there. The discriminator has no batch norm, which would undo any
    bound on its kernels.

    Args:
        width: The filters at the largest maps. They double as the maps halve, up to 8 times it.
        latent_size: The length of the generator's input, whose entries run from -1 to 1.
        seed: For the initial weights.
    """

    def __init__(
        self, width: int = 32, latent_size: int = 100, seed: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.width = width
        self.latent_size = latent_size
        self.seed = seed

    def build(self, input_shape: Shape) -> None:
        self.picture_shape = tuple(input_shape[1:])
        rng, smallest = np.random.default_rng(self.seed), self.compute_output_shape(input_shape)[1:]
        widths = self._widths()

        def part(kind: str, name: str, *arguments: Any, **options: Any) -> keras.Layer:
            if kind.startswith(("Conv", "Dense")):
                seed = int(rng.integers(2**31 - 1))
                options["kernel_initializer"] = keras.initializers.RandomNormal(0, 0.02, seed)
            make = BatchNorm if kind == "BatchNorm" else getattr(keras.layers, kind)
            return make(*arguments, dtype=self.dtype_policy, name=name, **options)

        discriminator = []
        for n, width in enumerate(widths, 1):
            discriminator += [part("Conv2D", f"conv_{n}", width, 4, 2, "same")]
            discriminator += [part("LeakyReLU", f"relu_{n}", 0.2)]
        discriminator += [part("Flatten", "flatten"), part("Dense", "logit", 1)]
        generator = [part("Dense", "dense", math.prod(smallest), use_bias=False)]
        generator += [part("Reshape", "reshape", smallest)]
        for n, width in enumerate([*widths[-2::-1], input_shape[-1]], 1):
            generator += [part("BatchNorm", f"norm_{n}"), part("ReLU", f"relu_{n}")]
            last = n == len(widths)
            generator += [part("Conv2DTranspose", f"conv_{n}", width, 4, 2, "same", use_bias=last)]
        self.discriminator = _chain(
            discriminator, self.picture_shape, "discriminator", self.dtype_policy
        )
        self.generator = _chain(generator, (self.latent_size,), "generator", self.dtype_policy)

    def call(self, pictures: Tensor) -> Tensor:
        maps = pictures
        for layer in self.discriminator.layers[:-2]:
            convolves = isinstance(layer, keras.layers.Conv2D)
            maps = apply_conv2d(layer, maps) if convolves else layer(maps)
        return maps

    def discriminate(self, pictures: Tensor) -> Tensor:
        """Return the discriminator's logit (B,) that each picture is real."""
        build_for(self, pictures)
        return ops.cast(self.discriminator(pictures), "float32")[:, 0]

    def generate(self, latents: Tensor, training: bool = False) -> Tensor:
        """Pictures in float32, from (B, latent_size)."""
        check_built(self)
        height, width, _ = self.picture_shape
        maps = self.generator(latents, training=training)[:, :height, :width]
        return ops.tanh(ops.cast(maps, "float32"))

    def _widths(self) -> list[int]:
        halvings = max(math.ceil(math.log2(max(self.picture_shape[:2]) / _SMALLEST_SIDE)), 1)
        return [self.width * 2 ** min(n, _MOST_DOUBLINGS) for n in range(halvings)]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        widths = self._widths()
        sides = (math.ceil(side / 2 ** len(widths)) for side in input_shape[1:3])
        return input_shape[0], *sides, widths[-1]

    def multiply_adds(self, shape: Shape) -> int:
        """The arithmetic of the discriminator's convolutions for one picture."""
        convolutions = self.discriminator.layers[:-2:2]
        return sum(math.prod((*c.output.shape[1:3], *c.kernel.shape)) for c in convolutions)

    def get_config(self) -> dict[str, Any]:
        own = {"width": self.width, "latent_size": self.latent_size, "seed": self.seed}
        return super().get_config() | own


def as_gan(block: keras.Layer) -> DCGAN | None:
    """Return the block if it is a GAN, and otherwise None."""
    return block if isinstance(block, DCGAN) else None


def _chain(layers: list[keras.Layer], shape: Shape, name: str, policy: Any) -> keras.Sequential:
    chain = keras.Sequential(layers, name=name)
    chain.dtype_policy = policy
    chain.build((None, *shape))
    return chain
