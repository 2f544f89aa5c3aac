"""A network that can be read, used and exported at every layer."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from zoo.batching import Pictures, batched
from zoo.calibration import EXIT, Calibration, key_of
from zoo.errors import InputError
from zoo.layers import Ensemble, Preprocessing, refinements
from zoo.pictures.scale import Scale
from zoo.pretrained.origin import Origin
from zoo.tasks import Choice, Classes, Task, task_of
from zoo.types import Shape, Tensor

_NO_HEADS = "Use its features, or make it the --base of a trainers.greedy run"
_TRAINED_ON = "trained_on.npy"
_ARGUMENTS = (
    *("preprocessing", "blocks", "heads", "class_names", "feature_grid", "exit_thresholds"),
    *("trained_on", "task", "calibrations", "origin"),
)


@keras.saving.register_keras_serializable("layerwise")
class Stack(keras.Model):
    """Preprocessing, then blocks, each with a head or None. Layers are numbered from 1.

    Called on pixels (B, H, W, C), it gives the last head's answers, or the features where
    the last block has no head.

    Args:
        preprocessing: Sets the picture size and channels.
        blocks: Any Keras layers, each taking what the one before gives. `zoo.layers.refinements`
            lists the methods that they may have besides. Where a functional model gives a list of
            tensors, its head and the next block take them all, and the first is the layer's map.
        heads: Likewise, from a block's output to logits.
        class_names: In the order of the logits. They may name labels or quantities too.
        feature_grid: The side that `features` averages a map to.
        exit_thresholds: By layer, the probability at which its head may answer early.
        trained_on: The sorted 64-bit fingerprints of the pictures that it has trained on, if they
            are known. The trainers keep those out of later test and validation splits.
        task: How the logits are read: by default, as those of one class for each picture.
        calibrations: Those of single heads and of votes, under `zoo.calibration.key_of` them.
        origin: Who pretrained the lowest layers, if they were not trained here.
    """

    def __init__(
        self,
        preprocessing: Preprocessing,
        blocks: Sequence[keras.Layer] = (),
        heads: Sequence[keras.Layer | None] = (),
        class_names: Sequence[str] = (),
        feature_grid: int = 2,
        exit_thresholds: Mapping[Any, float] | None = None,
        trained_on: np.ndarray | None = None,
        task: Task = Classes(),  # noqa: B008
        calibrations: Mapping[str, Calibration] | None = None,
        origin: Origin | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=False, **{"name": "stack"} | kwargs)
        self.preprocessing = preprocessing
        self.blocks = list(blocks)
        self.heads = list(heads)
        self.class_names = list(class_names)
        self.feature_grid = feature_grid
        self.exit_thresholds = {int(n): level for n, level in (exit_thresholds or {}).items()}
        self.trained_on = trained_on
        self.task = task
        headed = set(map(str, self.headed_layers))
        self.calibrations = {
            key: each
            for key, each in (calibrations or {}).items()
            if set(key.removeprefix(EXIT).split(",")) <= headed
            and (self.exit_thresholds or not key.startswith(EXIT))
        }
        self.origin = origin and origin.up_to(len(self.blocks))
        shape: Shape = (None, *preprocessing.view.shape)
        for block, head in zip(blocks, heads, strict=True):
            shape = refinements.output_shape(block, shape)
            if head is not None:
                refinements.output_shape(head, shape)
        self.built = True

    @property
    def depth(self) -> int:
        """The number of layers."""
        return len(self.blocks)

    @property
    def headed_layers(self) -> list[int]:
        """The numbers of the layers that have a head."""
        return [layer for layer, head in enumerate(self.heads, 1) if head is not None]

    def map_shape(self, layer: int) -> Shape:
        """The shape of a layer's maps; 0 is the preprocessed picture."""
        return refinements.leading(self.output_shapes(layer))

    def output_shapes(self, layer: int) -> Shape | list[Shape]:
        """The shape of what a layer passes on, which is a list if that is several tensors."""
        shape: Shape = (None, *self.preprocessing.view.shape)
        for block in self.blocks[:layer]:
            shape = refinements.output_shape(block, shape)
        return shape

    def extended(self, block: keras.Layer, head: keras.Layer | None) -> Stack:
        """A stack with one more layer. It shares the others' weights."""
        return self.replaced(
            blocks=[*self.blocks, block], heads=[*self.heads, head], exit_thresholds={}
        )

    def up_to(self, layer: int, heads: Iterable[int] | None = None) -> Stack:
        """The first layers, sharing their weights; with the heads of these layers, or all."""
        kept = set(self.headed_layers if heads is None else heads)
        chosen = [head if n in kept else None for n, head in enumerate(self.heads[:layer], 1)]
        return self.replaced(blocks=self.blocks[:layer], heads=chosen, exit_thresholds={})

    def frozen(self) -> Stack:
        """A copy for inference, with batch norm folded into the convolutions."""
        heads = [None if head is None else refinements.frozen(head) for head in self.heads]
        return self.replaced(blocks=list(map(refinements.frozen, self.blocks)), heads=heads)

    def for_views(self) -> Stack:
        """The same network, for pictures that are its views already: scaled and cropped."""
        config = self.preprocessing.get_config() | {"crop_fraction": 1.0, "scale": Scale()}
        return self.replaced(preprocessing=Preprocessing.from_config(config))

    def with_exits(self, thresholds: Mapping[int, float]) -> Stack:
        """The same network, with these `exit_thresholds` and no calibration made for others."""
        return self.replaced(exit_thresholds={}).replaced(exit_thresholds=thresholds)

    def replaced(self, **changes: Any) -> Stack:
        """A stack that shares this one's layers, but has other values for some arguments."""
        return Stack(**{name: getattr(self, name) for name in _ARGUMENTS} | changes)

    def answers(self, maps: Tensor, layer: int, training: bool = False) -> Tensor:
        """A head's calibrated probabilities, or its quantities, given its block's output."""
        head: Any = self.heads[layer - 1]
        calibration = self.calibrations.get(key_of([layer]), Calibration())
        return self.task.outputs(calibration(head(maps, training=training)))

    def vote(self, answers: Sequence[Tensor], heads: Sequence[int]) -> Tensor:
        """The ensemble of these heads' answers. A mean is less sure, so it is calibrated too."""
        mean = Ensemble(dtype="float32")(list(answers))
        return self.recalibrated(mean, key_of(heads)) if len(heads) > 1 else mean

    def recalibrated(self, answers: Tensor, key: str) -> Tensor:
        """Probabilities under the calibration that has this key, if there is one."""
        if key not in self.calibrations:
            return answers
        return self.task.outputs(self.calibrations[key](self.task.logits(answers)))

    def propagate(
        self, inputs: Tensor, layer: int, heads: Sequence[int] = (), training: bool = False
    ) -> tuple[Tensor, list[Tensor]]:
        """From preprocessed pictures to a layer's maps, and the `answers` of these heads."""
        maps, probabilities = inputs, []
        for number, (block, head) in enumerate(
            zip(self.blocks[:layer], self.heads, strict=False), 1
        ):
            maps = block(maps, training=training)
            if head is not None and number in heads:
                probabilities.append(self.answers(maps, number, training))
        return maps, probabilities

    def exit_early(self, maps: Tensor, done: int = 0) -> tuple[Tensor, Tensor]:
        """From preprocessed pictures to the first sure head's probabilities, and its layer.

        A picture that has its answer goes no further. `maps` are those of layer `done`.
        """
        layer = min(each for each in (*self.exit_thresholds, self.depth) if each > done)
        for block in self.blocks[done:layer]:
            maps = block(maps, training=False)
        batch = ops.shape(refinements.leading(maps))[:1]
        own = self.answers(maps, layer)
        answers = self.recalibrated(own, f"{EXIT}{layer}"), ops.full(batch, layer, "int32")
        if layer == self.depth:
            return answers
        assert isinstance(self.task, Choice), "Quantities have no thresholds."
        unsure = self.task.sureness(own) < self.exit_thresholds[layer]

        def deeper() -> tuple[Tensor, ...]:
            rows = ops.nonzero(unsure)[0]
            left = keras.tree.map_structure(lambda each: ops.take(each, rows, 0), maps)
            pairs = zip(answers, self.exit_early(left, layer), strict=True)
            return tuple(ops.scatter_update(old, rows[:, None], new) for old, new in pairs)

        return ops.cond(ops.any(unsure), deeper, lambda: answers)

    def pool(self, maps: Tensor, layer: int | None = None) -> Tensor:
        """A layer's maps (B, h, w, c), by default the last's, as features (B, D)."""
        return refinements.features(self.blocks[(layer or self.depth) - 1], maps, self.feature_grid)

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        inputs = self.preprocessing(images)
        heads = [layer for layer in self.headed_layers if layer == self.depth]
        maps, probabilities = self.propagate(inputs, self.depth, heads, training)
        return probabilities[0] if probabilities else self.pool(maps)

    def feature_map(
        self, images: Pictures, layer: int | None = None, batch_size: int = 64
    ) -> np.ndarray:
        """A layer's maps (N, h, w, c), by default the last's.

        `images` is (N, H, W, 1 or 3), or a list of (H, W, 1 or 3) of any sizes. Their values are
        those that the stack trained on: for ordinary pictures, 0 to 255 or floats from 0 to 1.
        """
        depth = self.checked_layer(layer)
        return batched(
            self.preprocessing,
            lambda x: refinements.leading(self.propagate(x, depth)[0]),
            images,
            batch_size,
        )

    def features(
        self, images: Pictures, layer: int | None = None, batch_size: int = 64
    ) -> np.ndarray:
        """`feature_map` averaged to the feature grid and flattened: (N, D)."""
        depth = self.checked_layer(layer)
        return batched(
            self.preprocessing,
            lambda x: self.pool(self.propagate(x, depth)[0], depth),
            images,
            batch_size,
        )

    def predict(
        self,
        images: Pictures,
        *,
        layer: int | None = None,
        ensemble: bool = False,
        early_exit: bool = False,
        batch_size: int = 64,
        verbose: Any = None,
    ) -> np.ndarray:
        """Answers (N, K) by a layer's head, by all heads up to it, or by the first sure one.

        They are the probabilities of the `class_names`, or the values of those quantities.
        `verbose` is accepted as Keras's `predict` does, and has no effect.
        """
        answer = self.classifier(layer, ensemble, early_exit)
        return batched(self.preprocessing, lambda inputs: answer(inputs)[0], images, batch_size)

    def classifier(
        self, layer: int | None = None, ensemble: bool = False, early_exit: bool = False
    ) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
        """A function from preprocessed pictures to `predict`'s answers, and each one's layer."""
        depth = self.checked_layer(layer)
        if depth not in self.headed_layers:
            others = f"Choose from {self.headed_layers}" if self.headed_layers else _NO_HEADS
            raise InputError(f"Layer {depth} has no head. {others}.")
        if early_exit and not isinstance(self.task, Choice):
            raise InputError("Early exit needs probabilities, and quantities have none. Drop it.")
        if early_exit and (ensemble or depth < self.depth):
            raise InputError("Early exit chooses its own layers. Drop the layer and the ensemble.")
        heads = [layer for layer in self.headed_layers if layer <= depth] if ensemble else [depth]

        def answer(inputs: Tensor) -> tuple[Tensor, Tensor]:
            votes = self.propagate(inputs, depth, heads)[1]
            return self.vote(votes, heads), ops.full(ops.shape(inputs)[:1], depth, "int32")

        return self.exit_early if early_exit else answer

    def checked_layer(self, layer: int | None) -> int:
        """This layer's number, or by default the last's."""
        if layer is not None and not 1 <= layer <= self.depth:
            raise InputError(f"There is no layer {layer}. Choose one from 1 to {self.depth}.")
        return layer or self.depth

    def save_assets(self, folder: str) -> None:
        """Keras calls this to store what is neither a weight nor configuration."""
        if self.trained_on is not None:
            np.save(Path(folder, _TRAINED_ON), self.trained_on)

    def load_assets(self, folder: str | None) -> None:
        """Read what `save_assets` stored."""
        if folder and Path(folder, _TRAINED_ON).is_file():
            self.trained_on = np.load(Path(folder, _TRAINED_ON), allow_pickle=False)

    def get_config(self) -> dict[str, Any]:
        serialize = keras.saving.serialize_keras_object
        # What is at its default is left out, so that an earlier stack's exports stay up to date.
        optional = {
            "task": self.task != Classes() and self.task.get_config(),
            "calibrations": {k: [c.scale, *c.shift] for k, c in self.calibrations.items()},
            "origin": self.origin and dataclasses.asdict(self.origin),
        }
        return {name: value for name, value in optional.items() if value} | {
            "name": self.name,
            "trainable": self.trainable,
            "preprocessing": serialize(self.preprocessing),
            "blocks": serialize(list(self.blocks)),
            "heads": serialize(list(self.heads)),
            "class_names": list(self.class_names),
            "feature_grid": self.feature_grid,
            "exit_thresholds": {str(n): level for n, level in self.exit_thresholds.items()},
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Stack:
        parts = ("preprocessing", "blocks", "heads")
        deserialize = keras.saving.deserialize_keras_object
        made = {part: deserialize(config[part], custom_objects) for part in parts}
        made["task"] = task_of(config.get("task", Classes().get_config()))
        made["calibrations"] = {
            key: Calibration(scale, tuple(shift))
            for key, (scale, *shift) in config.get("calibrations", {}).items()
        }
        made["origin"] = Origin(**config["origin"]) if "origin" in config else None
        return cls(**config | made)
