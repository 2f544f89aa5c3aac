"""A DC-GAN whose discriminator is constrained, scored by how well it inpaints."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import zoo
from export.data.splits import Data, Split
from export.data.views import views_of
from trainers.drawing import masks, tiles
from trainers.loop.method import Column, Curve, Method
from trainers.loop.plan import Plan
from trainers.loop.stage import Gradients, Stage, Sums
from trainers.loop.weight_group import WeightGroup
from trainers.methods.optimization import Optimization
from zoo import Stack
from zoo.layers import DCGAN, Preprocessing
from zoo.pictures.view import View
from zoo.types import Tensor

_AVERAGED_PICTURES = 1024


class AdversarialStage(Stage):
    """Steps a GAN's discriminator and its generator at once, from one pass."""

    def __init__(
        self, gan: DCGAN, discriminator: WeightGroup, generator: WeightGroup, plan: Plan, seed: int
    ) -> None:
        super().__init__([discriminator, generator], plan)
        self.gan, self.seed = gan, seed

    def gradients(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Sums, Gradients]:
        """Differentiate "loss" for the discriminator, and "generator_loss" for the generator."""
        gan = self.gan
        with tf.GradientTape(persistent=True) as tape:
            fake = gan.discriminate(gan.generate(self._latents(tf.shape(inputs)[0]), True))
            losses = tf.nn.softplus(-gan.discriminate(inputs)) + tf.nn.softplus(fake)
            sums = {"loss": losses, "generator_loss": tf.nn.softplus(-fake)}
            sums = {name: tf.reduce_sum(each) for name, each in sums.items()}
            scaled = [
                (group.scale_loss(total / self.plan.batch_size), group.weights)
                for group, total in zip(self.groups, sums.values(), strict=True)
            ]
        return inputs, sums, [tape.gradient(loss, weights) for loss, weights in scaled]

    def _latents(self, count: Tensor) -> Tensor:
        """This replica's rows of noise that depends on the seed and the step alone."""
        first, total = self.plan.first_row(), self.plan.batch_size
        seed = tf.stack([self.seed, tf.cast(self.groups[0].iterations, tf.int64)])
        noise = tf.random.stateless_uniform((total, self.gan.latent_size), seed, -1, 1)
        return noise[first : first + count]


@dataclasses.dataclass(kw_only=True)
class Adversarial(Method):
    """Trains a DC-GAN, as the one block of a stack.

    Attributes:
        width: The filters at its largest maps.
        latent_size: The length of the generator's input.
        discriminator_optimization: How the discriminator is updated, and within what bounds.
        generator_optimization: How the generator is updated.
        hide: The part of unseen pictures that is inpainted to score it: see `masks.hidden_part`.
        scored_pictures: How many are inpainted.
        seed: Decides the initial weights and the generator's inputs.
    """

    width: int
    latent_size: int
    discriminator_optimization: Optimization
    generator_optimization: Optimization
    hide: str
    scored_pictures: int
    seed: int

    depth = 1
    columns = (
        Column("psnr", "test PSNR", "{:.2f}"),
        Column("ssim", "SSIM", "{:.3f}"),
        Column("mean_fill_psnr", "mean picture's PSNR", "{:.2f}"),
    )
    curves = (
        Curve("generator_loss", "The generator's loss", "Generator loss"),
        *(
            Curve(
                f"validation_{name.lower()}",
                f"Inpainting's {name}, and dashed the mean picture's",
                name,
                dashed=f"validation_mean_fill_{name.lower()}",
            )
            for name in ("PSNR", "SSIM")
        ),
    )

    def preprocessing(self, view: View, mean: list[float], std: list[float]) -> Preprocessing:
        """Return a preprocessing whose pixels run from -1 to 1, as the generator's do."""
        return Preprocessing.of(view, [0.5] * view.channels, [0.5] * view.channels)

    def extend(self, stack: Stack, layers: range) -> tuple[Stack, list[int]]:
        """Add the GAN."""
        gan = DCGAN(self.width, self.latent_size, self.seed, name="block_1")
        return stack.extended(gan, None), [1]

    def stage(self, blocks: Sequence[keras.Layer], head: keras.Layer | None, plan: Plan) -> Stage:
        """Return the stage in which each of the two networks has its own optimizer."""
        (gan,) = blocks
        discriminator = self.discriminator_optimization.group([gan.discriminator], None, plan)
        generator = self.generator_optimization.group([gan.generator], None, plan)
        return AdversarialStage(gan, discriminator, generator, plan, self.seed)

    def scores(self, stack: Stack, unseen: Split, train: Split) -> dict[str, float]:
        """Return the hidden part's PSNR and the whole picture's SSIM, also for the mean picture."""
        images, hidden, results = self._inpainted(stack, unseen, train, self.scored_pictures)
        scores = {}
        for prefix, result in zip(("mean_fill_", ""), results, strict=True):
            error = np.mean((result - images.astype(float))[:, hidden] ** 2)
            scores[f"{prefix}psnr"] = float(10 * np.log10(255**2 / max(error, 1e-3)))
            similarity = tf.image.ssim(images, result, 255, min(11, *images.shape[1:3]))
            scores[f"{prefix}ssim"] = float(np.mean(similarity))
        return scores

    def illustrate(self, stack: Stack, data: Data, folder: Path) -> dict[str, Path]:
        """Draw some inpainted pictures, and some samples."""
        unseen = data.test or data.validation or data.train
        images, hidden, results = self._inpainted(stack, unseen, data.train, masks.ON_SHEET)
        tiles.save(masks.sheet(images, hidden, *results), folder / "inpainted.png", len(images))
        tiles.save(zoo.sample(stack, 32), folder / "samples.png")
        rows = "Unseen pictures, their known parts, the mean picture's filling, and the GAN's"
        return {rows: folder / "inpainted.png", "Samples": folder / "samples.png"}

    def _inpainted(
        self, stack: Stack, unseen: Split, train: Split, count: int
    ) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """Some pictures, the mask, and them filled with the mean picture and by the GAN."""
        view = stack.preprocessing.view
        images, hidden = _some(unseen, view, count), masks.hidden_part(self.hide, view)
        mean = _some(train, view, _AVERAGED_PICTURES).mean(0).round().astype(np.uint8)
        filled = np.where(hidden[..., None], mean, images)
        return images, hidden, [filled, zoo.inpaint(stack.for_views(), images, hidden)]


def _some(split: Split, view: View, count: int) -> np.ndarray:
    return views_of(split, view, np.random.default_rng(0).permutation(len(split))[:count])
