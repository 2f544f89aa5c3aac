"""The progressive schedule, in which one `fit` freezes the parts one by one from the bottom."""

from typing import Any

import keras
from keras import ops

from zoo.optimizers.schedules import staggered
from zoo.types import Tensor


class Freezing(keras.callbacks.Callback):
    """Tells a `Layerwise` how far its `fit` has come. That follows from the epoch alone."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        """Freeze the parts whose share of the epochs is over."""
        done = epoch / self.params["epochs"]
        self.model.progress.assign([done, 0, 0])
        self.model._give_turn(sum(end <= done for end in staggered(len(self.model.parts))))


def step_shares(done: Tensor, parts: int) -> list[Tensor]:
    """Return the share of the optimizer's step that each part takes, at this fraction of a `fit`.

    It falls to 0 where the part is frozen. Under a rate that falls linearly, the part's own then
    does so too.
    """
    return [ops.maximum(1 - done / end, 0) / (1 - done) for end in staggered(parts)]
