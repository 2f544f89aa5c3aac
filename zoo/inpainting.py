"""Pictures from a GAN: the missing parts of given ones (Yeh et al., 2017), or whole new ones."""

import functools
from collections.abc import Callable

import numpy as np
from keras import ops

from zoo.batching import views_of
from zoo.compiling import compiled
from zoo.errors import InputError
from zoo.layers.gan import DCGAN, as_gan
from zoo.optimizers import adam
from zoo.pictures.scale import to_pixels
from zoo.stack import Stack
from zoo.types import Tensor

_STARTS, _BATCH = 256, 64
_RATE, _MOMENTUM, _PRIOR_WEIGHT = 0.05, 0.9, 0.001
# A known pixel counts by the share that is hidden of a window around it, and a little besides.
_NEAR, _FAR_WEIGHT = 7, 0.02


def inpaint(stack: Stack, images: np.ndarray, hidden: np.ndarray, steps: int = 100) -> np.ndarray:
    """Fill in the hidden part of pictures with the generator's nearest one.

    From the best of some fixed starts, Adam searches the latent space for the least absolute
    error in the known pixels, above all those near the hidden ones, plus a little of the
    generator's loss.

    Args:
        stack: A run of `trainers.inpaint`.
        images: (N, H, W, 1 or 3). They are cropped and resized to the stack's size.
        hidden: True where a pixel is missing, as (H, W) or (N, H, W) at the stack's size.
        steps: The length of the search.

    Returns:
        uint8 pictures of the stack's size, unchanged where they were not hidden.
    """
    if not (gan := gan_of(stack)):
        raise InputError("This stack is no GAN. Train one with trainers.inpaint.")
    views, known = masked_views(stack, images, hidden)
    results = views.copy()
    for start in range(0, len(views), _BATCH):
        rows = np.arange(start, min(start + _BATCH, len(views)))
        # The gradients of a lone picture would take the slow path that `single_picture` describes.
        rows = rows.repeat(2) if len(rows) == 1 else rows
        targets = stack.preprocessing.standardize(views[rows])
        found = _searcher(gan)(targets, ops.array(known[rows]), ops.array(steps))
        results[rows] = np.where(known[rows], views[rows], _as_pixels(stack, found))
    return results


def generated(stack: Stack, count: int, seed: int) -> np.ndarray:
    gan = stack.blocks[0]
    return _as_pixels(stack, gan.generate(_latents(gan, count, seed)))


def gan_of(stack: Stack) -> DCGAN | None:
    """Return the GAN at the bottom of a stack, if there is one."""
    return as_gan(stack.blocks[0]) if stack.depth else None


def masked_views(
    stack: Stack, images: np.ndarray, hidden: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The pictures as the stack sees them, and (N, H, W, 1) that is 1 where they are known."""
    views = ops.convert_to_numpy(views_of(stack.preprocessing.view, images))
    if np.shape(hidden) not in (views.shape[1:3], views.shape[:3]):
        raise InputError(f"The mask has shape {np.shape(hidden)}. Give one of {views.shape[1:3]}.")
    known = np.broadcast_to(np.logical_not(hidden), views.shape[:3])
    return views, known[..., None].astype("float32")


@functools.lru_cache(maxsize=1)
def _searcher(gan: DCGAN) -> Callable[..., Tensor]:
    return compiled(functools.partial(_search, gan))


def _search(gan: DCGAN, targets: Tensor, known: Tensor, steps: Tensor) -> Tensor:
    nearness = ops.average_pool(1 - known, _NEAR, 1, "same") + _FAR_WEIGHT
    weights = ops.broadcast_to(known * nearness, ops.shape(targets))
    weights = weights / (ops.sum(weights, (1, 2, 3), keepdims=True) + 1e-9)

    def loss(latents: Tensor) -> Tensor:
        pictures = gan.generate(latents)
        unlikely = ops.sum(ops.softplus(-gan.discriminate(pictures)))
        return ops.sum(weights * ops.abs(pictures - targets)) + _PRIOR_WEIGHT * unlikely

    def descend(step: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        latents, mean, squares = state
        gradient = ops.grad(loss)(latents)
        mean = _MOMENTUM * mean + (1 - _MOMENTUM) * gradient
        squares = adam.averaged_squares(squares, gradient)
        latents -= _RATE * adam.direction(mean, squares, _MOMENTUM, step + 1)
        return ops.clip(latents, -1, 1), mean, squares

    starts = _latents(gan, _STARTS, seed=0)
    drawn, across = gan.generate(starts), functools.partial(ops.einsum, "bhwc,shwc->bs")
    errors = across(weights, ops.square(drawn)) - 2 * across(weights * targets, drawn)
    latents = ops.take(starts, ops.argmin(errors, axis=1), axis=0)
    return gan.generate(ops.fori_loop(0, steps, descend, (latents, 0 * latents, 0 * latents))[0])


def _latents(gan: DCGAN, count: int, seed: int) -> Tensor:
    return ops.array(
        np.random.default_rng(seed).uniform(-1, 1, (count, gan.latent_size)), "float32"
    )


def _as_pixels(stack: Stack, pictures: Tensor) -> np.ndarray:
    return ops.convert_to_numpy(to_pixels(stack.preprocessing.unstandardize(pictures)))
