"""Deep belief networks: each layer is an RBM, trained on the probabilities of the one below."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from export.data.splits import Data
from trainers.drawing import tiles
from trainers.loop.method import Column, Curve, Method
from trainers.loop.plan import Plan
from trainers.loop.stage import Stage
from trainers.methods.contrastive import ContrastiveStage, Recipe
from trainers.methods.optimization import Optimization
from zoo import InputError, Stack
from zoo.belief.bases import bases, belief_layers
from zoo.layers import RBM, ConvRBM, Preprocessing, whitening
from zoo.layers.boltzmann import BoltzmannLayer, is_boltzmann
from zoo.pictures.view import View
from zoo.types import Shape

_FILTERS_PER_PATCH = 6
_MAX_DENSE_WEIGHTS = 2**29


@dataclasses.dataclass(frozen=True)
class RBMDesign:
    """One layer of a belief network. A dense layer uses only the first three attributes.

    Attributes:
        recipe: How it is trained.
        width: Its filters or hidden units.
        convolutional: Whether it is a `ConvRBM`.
        kernel_size: The side of a filter, or less where the maps are smaller.
        pool_size: The side of a pooling block.
        padding: `valid` or `same`.
        patch_size: The side of the random windows that it trains on; by default 6 filters.
    """

    recipe: Recipe
    width: int
    convolutional: bool
    kernel_size: int
    pool_size: int
    padding: str
    patch_size: int | None

    def build(
        self, shape: Shape, visible: str, seed: int, name: str
    ) -> tuple[BoltzmannLayer, Shape]:
        """Return a new RBM for inputs (H, W, C), and the shape of the windows that it trains on."""
        options = {
            "visible": visible,
            "sigma": self.recipe.sigma,
            "kernel_initializer": keras.initializers.RandomNormal(stddev=0.01, seed=seed),
            "name": name,
        }
        if self.convolutional:
            size = min(self.kernel_size, *shape[:2])
            side = max(self.patch_size or _FILTERS_PER_PATCH * size, size)
            patch = (*(min(side, each) for each in shape[:2]), shape[2])
            return ConvRBM(self.width, size, self.pool_size, padding=self.padding, **options), patch
        if math.prod(shape) * self.width > _MAX_DENSE_WEIGHTS:
            raise InputError(
                f"A dense layer of {self.width} on maps of {shape} has over 2 GB of weights. "
                "Lower --image_size or --widths."
            )
        return RBM(self.width, **options), shape


class Belief(Method):
    """Trains RBMs one after another, without labels.

    Args:
        designs: One for each layer.
        optimization: How their weights are updated.
        visible: Whether the pixels are `gaussian` or `binary` units.
        whiten: Whether Gaussian pixels are band-passed, and their contrast evened out.
        seed: Decides the initial weights and every draw.
    """

    columns = (
        Column("reconstruction_error", "reconstruction error"),
        Column("mean_activation", "mean activation"),
        Column("dead_filters", "dead filters", "{}"),
    )
    curves = (
        Curve("mean_activation", "The hidden units' mean activation", "Mean activation"),
        Curve("dead_filters", "Dead filters", "Dead filters"),
    )

    def __init__(
        self,
        designs: Sequence[RBMDesign],
        optimization: Optimization,
        visible: str,
        whiten: bool,
        seed: int,
    ) -> None:
        self.designs, self.depth, self.optimization = designs, len(designs), optimization
        self.visible, self.whiten, self.seed = visible, whiten, seed
        self._patches: dict[int, Shape] = {}

    def preprocessing(self, view: View, mean: list[float], std: list[float]) -> Preprocessing:
        """Return the preprocessing that suits the first layer's visible units."""
        if self.visible == "binary":
            return Preprocessing.of(view, [0.0] * view.channels, [1.0] * view.channels)
        if self.whiten:
            return Preprocessing.of(view, mean, std, whiten=True)
        return Preprocessing.of(view, mean, [each / math.sqrt(whitening.VARIANCE) for each in std])

    def extend(self, stack: Stack, layers: range) -> tuple[Stack, list[int]]:
        """Add one RBM, whose hidden units start at their target activation."""
        (index,) = layers
        design, shape = self.designs[index], stack.map_shape(stack.depth)[1:]
        visible = self.visible
        if stack.depth:
            visible = "binary" if is_boltzmann(stack.blocks[-1]) else "gaussian"
        seed = int(np.random.default_rng([self.seed, index]).integers(2**31 - 1))
        rbm, self._patches[index] = design.build(shape, visible, seed, f"block_{stack.depth + 1}")
        sparsity, sigma = design.recipe.sparsity, design.recipe.sigma
        if sparsity * rbm.pooling.pool_size**2 >= 1:
            raise InputError("--sparsity asks for over one unit on per pooling block. Lower it.")
        stack = stack.extended(rbm, None)
        if sparsity:
            odds = sparsity / (1 - sparsity * rbm.pooling.pool_size**2)
            rbm.hidden_bias.assign(np.full(rbm.hidden_bias.shape, sigma**2 * math.log(odds)))
        return stack, [1]

    def stage(self, blocks: Sequence[keras.Layer], head: keras.Layer | None, plan: Plan) -> Stage:
        """Return the stage that trains one RBM by contrastive divergence."""
        (rbm,), recipe = blocks, self.designs[plan.layer].recipe
        group = self.optimization.group(blocks, None, plan)
        return ContrastiveStage(rbm, recipe, self._patches[plan.layer], group, plan, self.seed)

    def illustrate(self, stack: Stack, data: Data, folder: Path) -> dict[str, Path]:
        """Draw each layer's filters in pixels."""
        layers, written = belief_layers(stack), {}
        for number in range(1, len(layers) + 1):
            written[f"Layer {number}'s bases, in pixels"] = path = folder / f"bases_{number}.png"
            tiles.save(tiles.signed(bases(layers[:number])), path)
        return written
