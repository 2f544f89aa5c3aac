"""Pictures from a belief network: the missing parts of given ones, or whole new ones."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from keras import ops

from zoo.belief.bases import belief_layers
from zoo.belief.inference import Hierarchy
from zoo.compiling import compiled
from zoo.errors import InputError
from zoo.inpainting import masked_views
from zoo.layers import Preprocessing, whitening
from zoo.layers.boltzmann import BoltzmannLayer
from zoo.pictures.scale import to_pixels
from zoo.stack import Stack
from zoo.types import Seed, Tensor

# A block that sees a fifth of its field blank is trusted less than half.
_DISTRUST = 4


def complete(
    stack: Stack, images: np.ndarray, hidden: np.ndarray, sweeps: int = 20, seed: int | None = None
) -> np.ndarray:
    """Fill in the hidden part of pictures by hierarchical inference.

    Args:
        stack: A belief network. Its top layer should see the whole picture.
        images: (N, H, W, 1 or 3). They are cropped and resized to the stack's size.
        hidden: True where a pixel is missing, as (H, W) or (N, H, W) at the stack's size.
        sweeps: How many times all layers are updated. With 0 there is one bottom-up pass, and the
            first layer's reconstruction.
        seed: With one, block Gibbs sampling; without, mean field.

    Returns:
        uint8 pictures of the stack's size, unchanged where they were not hidden.
    """
    layers, preprocessing = _layers(stack), stack.preprocessing
    views, known = masked_views(stack, images, hidden)
    canvas = _Canvas(preprocessing, views, known)
    model = Hierarchy(layers, _evidence(layers, known))
    state = model.bottom_up(canvas.visible)
    if not sweeps:
        return canvas.painted(model.update(state, 0)[0])
    if len(layers) > 1:
        # Not from the top layer's reading of a blank, which the sweeps would only confirm.
        state[-1] = ops.zeros_like(state[-1])
    for sweep in range(sweeps):
        own = None if seed is None else ops.array([seed, sweep], "int64")
        state = _sweeper(*layers)(state, model.evidence, ops.array(known), own)
    return canvas.painted(model.top_down(state)[0])


@functools.lru_cache(maxsize=1)
def _sweeper(*layers: BoltzmannLayer) -> Callable[..., list[Tensor]]:
    def sweep(
        state: list[Tensor], evidence: list[Tensor], known: Tensor, seed: Seed | None
    ) -> list[Tensor]:
        model = Hierarchy(layers, evidence)
        state = model.sweep(state, seed)
        return [known * state[0] + (1 - known) * model.update(state, 0)[0], *state[1:]]

    return compiled(sweep)


def sampled(stack: Stack, count: int, steps: int, seed: int) -> np.ndarray:
    """New uint8 pictures: `steps` of Gibbs sampling in the top RBM, then one pass down."""
    layers = _layers(stack)
    blank = np.zeros((count, *stack.preprocessing.view.shape), np.uint8)
    canvas = _Canvas(stack.preprocessing, blank, np.zeros((*blank.shape[:3], 1), "float32"))
    model, top = Hierarchy(layers), layers[-1]
    state = model.bottom_up(canvas.visible)
    start = top.sample_visible(ops.zeros_like(state[-1]), [seed, 0])
    state[-1] = top.sample_hidden(top.gibbs(start, [seed, 1], steps), [seed, 2])
    return canvas.painted(model.top_down(state)[0])


def _layers(stack: Stack) -> list[BoltzmannLayer]:
    if not (layers := belief_layers(stack)):
        raise InputError("This stack is no belief network. Train one with trainers.cdbn.")
    return layers


def _evidence(layers: Sequence[BoltzmannLayer], known: Tensor) -> list[Tensor]:
    """How much of each block's receptive field is known. Dense layers take it all as given."""
    shares = []
    for layer in layers[:-1]:
        known = layer.known_share(known)
        shares.append(known**_DISTRUST)
    return shares


class _Canvas:
    """Partly known pictures, and the way from a network's visible units back to pixels."""

    def __init__(self, preprocessing: Preprocessing, views: np.ndarray, known: np.ndarray) -> None:
        self.preprocessing, self.views, self.known = preprocessing, views, known
        # From here on, nothing depends on what the hidden pixels held.
        self.maps = self.visible = preprocessing.standardize(views) * known
        if preprocessing.whiten:
            self.maps = whitening.extend(self.maps, known)
            filtered = whitening.band_pass(self.maps)
            self.visible = filtered * whitening.contrast_gain(filtered, known) * known

    def painted(self, visible: Tensor) -> np.ndarray:
        if self.preprocessing.whiten:
            visible = whitening.unwhiten(visible, self.maps, self.known)
        pixels = ops.convert_to_numpy(to_pixels(self.preprocessing.unstandardize(visible)))
        return np.where(self.known, self.views, pixels)
