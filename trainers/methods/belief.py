"""Deep belief networks: each layer is an RBM, trained on the probabilities of the one below."""

import math
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from trainers.data.splits import Data
from trainers.drawing import tiles
from trainers.loop.stage import Method, Stage
from trainers.loop.trainee import Plan
from trainers.methods.contrastive import ContrastiveStage, Recipe
from trainers.settings import BeliefSettings, at_layer
from zoo import InputError, Stack
from zoo.belief.bases import bases, belief_layers
from zoo.layers import RBM, ConvRBM, Preprocessing, whitening
from zoo.layers.boltzmann import BoltzmannLayer
from zoo.pictures.view import View
from zoo.types import Shape

_FILTERS_PER_PATCH = 6
_MAX_DENSE_WEIGHTS = 2**29


class Belief(Method):
    def __init__(self, settings: BeliefSettings) -> None:
        self.settings = settings
        self.depth = settings.depth
        self._recipes: dict[str, Recipe] = {}

    def preprocessing(self, view: View, mean: list[float], std: list[float]) -> Preprocessing:
        if self.settings.visible == "binary":
            return Preprocessing.of(view, [0.0] * view.channels, [1.0] * view.channels)
        if self.settings.whiten:
            return Preprocessing.of(view, mean, std, whiten=True)
        return Preprocessing.of(view, mean, [each / math.sqrt(whitening.VARIANCE) for each in std])

    def extend(self, stack: Stack, layers: range) -> tuple[Stack, list[int]]:
        (index,) = layers
        settings, shape = self.settings, stack.map_shape(stack.depth)[1:]
        below = stack.blocks[-1] if stack.depth else None
        rbm = self._rbm(index, shape, below, name=f"block_{stack.depth + 1}")
        patch = shape
        if isinstance(rbm, ConvRBM):
            side = at_layer(settings.patch_sizes or [_FILTERS_PER_PATCH * rbm.kernel_size], index)
            patch = (*(min(max(side, rbm.kernel_size), each) for each in shape[:2]), shape[2])
        sparsity, sigma = at_layer(settings.sparsity, index), at_layer(settings.sigma, index)
        if sparsity * rbm.pooling.pool_size**2 >= 1:
            raise InputError("--sparsity asks for over one unit on per pooling block. Lower it.")
        final_sigma = at_layer(settings.final_sigma or [sigma], index)
        decay = at_layer(settings.kernel_decay, index)
        self._recipes[rbm.name] = Recipe(index, patch, sparsity, decay, sigma, final_sigma)
        stack = stack.extended(rbm, None)
        if sparsity:
            odds = sparsity / (1 - sparsity * rbm.pooling.pool_size**2)
            rbm.hidden_bias.assign(np.full(rbm.hidden_bias.shape, sigma**2 * math.log(odds)))
        return stack, [1]

    def _rbm(
        self, index: int, shape: Shape, below: keras.Layer | None, name: str
    ) -> BoltzmannLayer:
        settings = self.settings
        width = at_layer(settings.widths, index)
        seed = int(np.random.default_rng([settings.seed, index]).integers(2**31 - 1))
        above_pixels = "binary" if isinstance(below, BoltzmannLayer) else "gaussian"
        options = {
            "visible": settings.visible if below is None else above_pixels,
            "sigma": at_layer(settings.sigma, index),
            "kernel_initializer": keras.initializers.RandomNormal(stddev=0.01, seed=seed),
            "name": name,
        }
        if at_layer(settings.kinds, index) == "conv":
            size = min(at_layer(settings.kernel_sizes, index), *shape[:2])
            pool, padding = at_layer(settings.pool_sizes, index), at_layer(settings.padding, index)
            return ConvRBM(width, size, pool, padding=padding, **options)
        if math.prod(shape) * width > _MAX_DENSE_WEIGHTS:
            raise InputError(
                f"A dense layer of {width} on maps of {shape} has over 2 GB of weights. "
                "Lower --image_size or --widths."
            )
        return RBM(width, **options)

    def stage(self, blocks: Sequence[keras.Layer], head: keras.Layer | None, plan: Plan) -> Stage:
        (rbm,) = blocks
        return ContrastiveStage(rbm, self._recipes[rbm.name], plan, self.settings)

    def illustrate(self, stack: Stack, data: Data, folder: Path) -> dict[str, Path]:
        layers, written = belief_layers(stack), {}
        for number in range(1, len(layers) + 1):
            written[f"Layer {number}'s bases, in pixels"] = path = folder / f"bases_{number}.png"
            tiles.save(tiles.signed(bases(layers[:number])), path)
        return written
