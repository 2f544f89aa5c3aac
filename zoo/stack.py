"""A network that can be read, used and exported at every layer."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from zoo.errors import InputError
from zoo.layers import Ensemble, Preprocessing
from zoo.types import Shape, Tensor

Pictures = np.ndarray | Sequence[np.ndarray]


@keras.saving.register_keras_serializable("layerwise")
class Stack(keras.Model):
    """Preprocessing, then blocks, each with a head or None. Layers are numbered from 1.

    Called on pixels (B, H, W, C), it gives the last head's probabilities, or the features where
    the last block has no head.

    Args:
        preprocessing: Sets the picture size and channels.
        blocks: Layers from maps to maps. Each has `features(maps, grid)`, and `frozen()`, its
            copy for inference.
        heads: Layers from a block's maps to logits, with `frozen()` too.
        class_names: In the order of the logits.
        feature_grid: The side that `features` averages a map to.
    """

    def __init__(
        self,
        preprocessing: Preprocessing,
        blocks: Sequence[keras.Layer] = (),
        heads: Sequence[keras.Layer | None] = (),
        class_names: Sequence[str] = (),
        feature_grid: int = 2,
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=False, **{"name": "stack"} | kwargs)
        self.preprocessing = preprocessing
        self.blocks = list(blocks)
        self.heads = list(heads)
        self.class_names = list(class_names)
        self.feature_grid = feature_grid
        for layer, (block, head) in enumerate(zip(blocks, heads, strict=True), 1):
            if not block.built:
                block.build(self.map_shape(layer - 1))
            if head is not None and not head.built:
                head.build(self.map_shape(layer))
        self.built = True

    @property
    def depth(self) -> int:
        return len(self.blocks)

    @property
    def headed_layers(self) -> list[int]:
        return [layer for layer, head in enumerate(self.heads, 1) if head is not None]

    def map_shape(self, layer: int) -> Shape:
        """The shape of a layer's maps; 0 is the preprocessed picture."""
        shape: Shape = (None, *self.preprocessing.view.shape)
        for block in self.blocks[:layer]:
            shape = block.compute_output_shape(shape)
        return shape

    def extended(self, block: keras.Layer, head: keras.Layer | None) -> "Stack":
        """A stack with one more layer. It shares the others' weights."""
        return self._with([*self.blocks, block], [*self.heads, head])

    def up_to(self, layer: int, heads: Iterable[int] | None = None) -> "Stack":
        """The first layers, sharing their weights; with the heads of these layers, or all."""
        kept = set(self.headed_layers if heads is None else heads)
        chosen = [head if n in kept else None for n, head in enumerate(self.heads[:layer], 1)]
        return self._with(self.blocks[:layer], chosen)

    def frozen(self) -> "Stack":
        """A copy for inference, with batch norm folded into the convolutions."""
        heads = [None if head is None else head.frozen() for head in self.heads]
        return self._with([block.frozen() for block in self.blocks], heads)

    def _with(self, blocks: Sequence[keras.Layer], heads: Sequence[keras.Layer | None]) -> "Stack":
        return Stack(self.preprocessing, blocks, heads, self.class_names, self.feature_grid)

    def propagate(
        self, inputs: Tensor, layer: int, heads: Sequence[int] = (), training: bool = False
    ) -> tuple[Tensor, list[Tensor]]:
        """From preprocessed pictures to a layer's maps, and the probabilities of these heads."""
        maps, probabilities = inputs, []
        for number, (block, head) in enumerate(
            zip(self.blocks[:layer], self.heads, strict=False), 1
        ):
            maps = block(maps, training=training)
            if head is not None and number in heads:
                probabilities.append(ops.softmax(head(maps, training=training)))
        return maps, probabilities

    def pool(self, maps: Tensor, layer: int | None = None) -> Tensor:
        """A layer's maps (B, h, w, c), by default the last's, as features (B, D)."""
        return self.blocks[(layer or self.depth) - 1].features(maps, self.feature_grid)

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        inputs = self.preprocessing(images)
        heads = [layer for layer in self.headed_layers if layer == self.depth]
        maps, probabilities = self.propagate(inputs, self.depth, heads, training)
        return probabilities[0] if probabilities else self.pool(maps)

    def feature_map(
        self, images: Pictures, layer: int | None = None, batch_size: int = 64
    ) -> np.ndarray:
        """A layer's maps (N, h, w, c), by default the last's.

        `images` is uint8 (N, H, W, 1 or 3), or a list of (H, W, 1 or 3) of any sizes.
        """
        depth = self._checked(layer)
        return self._batched(lambda x: self.propagate(x, depth)[0], images, batch_size)

    def features(
        self, images: Pictures, layer: int | None = None, batch_size: int = 64
    ) -> np.ndarray:
        """`feature_map` averaged to the feature grid and flattened: (N, D)."""
        depth = self._checked(layer)
        return self._batched(
            lambda x: self.pool(self.propagate(x, depth)[0], depth), images, batch_size
        )

    def predict(
        self,
        images: Pictures,
        *,
        layer: int | None = None,
        ensemble: bool = False,
        batch_size: int = 64,
        verbose: Any = None,
    ) -> np.ndarray:
        """Probabilities (N, classes) by a layer's head, or by all the heads up to it.

        `verbose` is accepted as Keras's `predict` does, and has no effect.
        """
        depth = self._checked(layer)
        if depth not in self.headed_layers:
            raise InputError(
                f"Layer {depth} has no head. The layers that have one: {self.headed_layers}."
            )
        heads = self.headed_layers if ensemble else [depth]
        vote = Ensemble(dtype="float32")
        return self._batched(lambda x: vote(self.propagate(x, depth, heads)[1]), images, batch_size)

    def _checked(self, layer: int | None) -> int:
        if layer is not None and not 1 <= layer <= self.depth:
            raise InputError(f"There is no layer {layer}. Choose one from 1 to {self.depth}.")
        return layer or self.depth

    def _batched(
        self, function: Callable[[Tensor], Tensor], images: Pictures, batch_size: int
    ) -> np.ndarray:
        if not len(images):
            blank = np.zeros((1, *self.preprocessing.view.shape), np.uint8)
            return self._batched(function, blank, 1)[:0]
        results = []
        for start in range(0, len(images), batch_size):
            chunk = images[start : start + batch_size]
            parts = [np.asarray(x)[None] for x in chunk] if isinstance(chunk, Sequence) else [chunk]
            inputs = ops.concatenate([self.preprocessing(checked_pixels(part)) for part in parts])
            results.append(ops.convert_to_numpy(function(inputs)))
        return np.concatenate(results)

    def get_config(self) -> dict[str, Any]:
        serialize = keras.saving.serialize_keras_object
        return {
            "name": self.name,
            "trainable": self.trainable,
            "preprocessing": serialize(self.preprocessing),
            "blocks": serialize(list(self.blocks)),
            "heads": serialize(list(self.heads)),
            "class_names": list(self.class_names),
            "feature_grid": self.feature_grid,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "Stack":
        parts = ("preprocessing", "blocks", "heads")
        deserialize = keras.saving.deserialize_keras_object
        return cls(**config | {part: deserialize(config[part], custom_objects) for part in parts})


def checked_pixels(images: Any) -> np.ndarray:
    images = np.asarray(images)
    if images.dtype != np.uint8 or images.ndim != 4 or images.shape[-1] not in (1, 3):
        raise InputError(
            "Expected uint8 pictures of shape (N, H, W, 1 or 3), with values from 0 to 255; "
            f"got {images.dtype} of shape {images.shape}."
        )
    return images
