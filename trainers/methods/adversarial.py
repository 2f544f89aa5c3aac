"""A DC-GAN whose discriminator is constrained, scored by how well it inpaints."""

from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import zoo
from trainers.data.batches import views_of
from trainers.data.splits import Data, Split
from trainers.drawing import painting, tiles
from trainers.loop.stage import Method, Stage, Sums
from trainers.loop.trainee import Plan, Trainee
from trainers.settings import InpaintSettings
from zoo import Stack
from zoo.layers import DCGAN, Preprocessing
from zoo.pictures.view import View
from zoo.types import Tensor

_AVERAGED_PICTURES = 1024


class AdversarialStage(Stage):
    """Both players step at once, from one pass. The stage's own optimizer is the judge's."""

    def __init__(self, gan: DCGAN, plan: Plan, settings: InpaintSettings) -> None:
        adam = settings.on_schedule(
            optimizer="adam", learning_rate=settings.generator_rate, momentum=0.5
        )
        self.drawer = Trainee([gan.generator], plan, adam)
        super().__init__([gan.discriminator], plan, settings, self.drawer)
        self.gan, self.seed = gan, settings.seed

    def gradients(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Sums, list[Tensor]]:
        """The discriminator's gradients, and then the generator's."""
        with tf.GradientTape(persistent=True) as tape:
            fake = self.gan.discriminate(
                self.gan.generate(self._latents(tf.shape(inputs)[0]), True)
            )
            losses = tf.nn.softplus(-self.gan.discriminate(inputs)) + tf.nn.softplus(fake)
            sums = {"loss": losses, "generator_loss": tf.nn.softplus(-fake)}
            sums = {name: tf.reduce_sum(each) for name, each in sums.items()}
            scaled = {
                player: player.optimizer.scale_loss(total / self.plan.batch_size)
                for player, total in zip((self, self.drawer), sums.values(), strict=True)
            }
        gradients = [tape.gradient(loss, player.trainable) for player, loss in scaled.items()]
        return inputs, sums, gradients[0] + gradients[1]

    def _latents(self, count: Tensor) -> Tensor:
        """This replica's rows of noise that depends on the seed and the step alone."""
        first, total = self.plan.first_row(), self.plan.batch_size
        seed = tf.stack([self.seed, tf.cast(self.optimizer.iterations, tf.int64)])
        noise = tf.random.stateless_uniform((total, self.gan.latent_size), seed, -1, 1)
        return noise[first : first + count]


class Adversarial(Method):
    depth = 1

    def __init__(self, settings: InpaintSettings) -> None:
        self.settings = settings

    def preprocessing(self, view: View, mean: list[float], std: list[float]) -> Preprocessing:
        return Preprocessing.of(view, [0.5] * view.channels, [0.5] * view.channels)

    def extend(self, stack: Stack, layers: range) -> tuple[Stack, list[int]]:
        settings = self.settings
        gan = DCGAN(settings.widths[0], settings.latent_size, settings.seed, name="block_1")
        return stack.extended(gan, None), [1]

    def stage(self, blocks: Sequence[keras.Layer], head: keras.Layer | None, plan: Plan) -> Stage:
        return AdversarialStage(blocks[0], plan, self.settings)

    def scores(self, stack: Stack, unseen: Split, train: Split) -> dict[str, float]:
        """PSNR in the hidden part, and SSIM of the whole picture; also for the mean picture."""
        images, hidden, results = self._inpainted(
            stack, unseen, train, self.settings.scored_pictures
        )
        scores = {}
        for prefix, result in zip(("mean_fill_", ""), results, strict=True):
            error = np.mean((result - images.astype(float))[:, hidden] ** 2)
            scores[f"{prefix}psnr"] = float(10 * np.log10(255**2 / max(error, 1e-3)))
            similarity = tf.image.ssim(images, result, 255, min(11, *images.shape[1:3]))
            scores[f"{prefix}ssim"] = float(np.mean(similarity))
        return scores

    def illustrate(self, stack: Stack, data: Data, folder: Path) -> dict[str, Path]:
        unseen = data.test or data.validation or data.train
        images, hidden, results = self._inpainted(stack, unseen, data.train, painting.ON_SHEET)
        tiles.save(painting.sheet(images, hidden, *results), folder / "inpainted.png", len(images))
        tiles.save(zoo.sample(stack, 32), folder / "samples.png")
        rows = "Unseen pictures, their known parts, the mean picture's filling, and the GAN's"
        return {rows: folder / "inpainted.png", "Samples": folder / "samples.png"}

    def _inpainted(
        self, stack: Stack, unseen: Split, train: Split, count: int
    ) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """Some pictures, the mask, and them filled with the mean picture and by the GAN."""
        view = stack.preprocessing.view
        images, hidden = _some(unseen, view, count), painting.hidden_part(self.settings.hide, view)
        mean = _some(train, view, _AVERAGED_PICTURES).mean(0).round().astype(np.uint8)
        filled = np.where(hidden[..., None], mean, images)
        return images, hidden, [filled, zoo.inpaint(stack.for_views(), images, hidden)]


def _some(split: Split, view: View, count: int) -> np.ndarray:
    return views_of(split, view, np.random.default_rng(0).permutation(len(split))[:count])
