"""The sequential schedule, as a callback that gives each part its turn within one `fit`."""

import warnings
from collections.abc import Sequence
from typing import Any

import keras
from keras import callbacks as kinds

# These steer one optimisation. Each part gets them afresh, with its epochs counted from 0.
_STEERING = (kinds.EarlyStopping, kinds.LearningRateScheduler, kinds.ReduceLROnPlateau)


class Turns(keras.callbacks.Callback):
    """Moves a `Layerwise` on to its next part, after `epochs` or when `EarlyStopping` stops one.

    Its state is in the model's `progress`, so a checkpoint resumes in the middle of a turn.

    Attributes:
        callbacks: What to give `fit`: this one, and those of the user's that span all turns.
    """

    def __init__(self, epochs: int, given: Sequence[keras.callbacks.Callback]) -> None:
        super().__init__()
        self._epochs = epochs
        self._steering = [each for each in given if isinstance(each, _STEERING)]
        self._others = [each for each in given if not isinstance(each, _STEERING)]
        self._part = -1  # Until the first epoch begins.
        self._first_epoch, self._rate, self._over = 0, 0.0, False
        self.callbacks = [self, *self._others]

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        """Begin a turn, or take up the one that a checkpoint was made in."""
        if self._part < 0:
            part, first, self._rate = self.model.progress.numpy().tolist()
            if epoch and self._rate:
                self._begin(int(part), int(first))
                self._over = epoch - first >= self._epochs and not self._is_last
            else:
                self._rate = float(keras.ops.convert_to_numpy(self.model.optimizer.learning_rate))
                self._begin(0, epoch)
        if self._over:
            self._begin(self._part + 1, epoch)
        if epoch == self._first_epoch:
            self._restart_optimizers()
        for callback in self._steering:
            callback.on_epoch_begin(epoch - self._first_epoch, logs)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        """End the turn if its time is up, and the `fit` if it was the last."""
        model = self.model
        logs["part"] = self._part + 1
        stopped = model.stop_training
        for callback in self._steering:
            callback.on_epoch_end(epoch - self._first_epoch, logs)
        if stopped:
            return
        self._over = model.stop_training or epoch + 1 - self._first_epoch >= self._epochs
        model.stop_training = self._over and self._is_last
        if self._over and not self._is_last:
            # A checkpoint of this epoch must not go on with a turn that was stopped early.
            model.progress.assign([self._part, epoch + 1 - self._epochs, self._rate])

    def on_train_end(self, logs: Any = None) -> None:
        """Say so if parts are left untrained."""
        if self._part < 0:
            return
        self._end()
        if not self._is_last:
            warnings.warn(
                f"Training stopped in part {self._part + 1} of {len(self.model.parts)}. The "
                "model's outputs mean nothing until the parts above it have trained.",
                stacklevel=2,
            )

    @property
    def _is_last(self) -> bool:
        return self._part == len(self.model.heads)

    def _begin(self, part: int, epoch: int) -> None:
        if self._part >= 0:
            self._end()
        self._part, self._first_epoch, self._over = part, epoch, False
        self.model.progress.assign([part, epoch, self._rate])
        self.model._give_turn(part)
        for callback in self._steering:
            callback.set_model(self.model)
            callback.set_params(self.params | {"epochs": self._epochs})
            callback.on_train_begin()
        for callback in self._others:
            # The best checkpoint must be the last part's, whatever a head scored before.
            if part and isinstance(callback, kinds.ModelCheckpoint):
                callback.best = None

    def _end(self) -> None:
        for callback in self._steering:
            callback.on_train_end()

    def _restart_optimizers(self) -> None:
        """Count their steps from 0 again, which restarts a schedule, and undo a lowered rate."""
        own = self.model.optimizer
        own = getattr(own, "inner_optimizer", own)
        for optimizer in (own, self.model.head_training.optimizer):
            optimizer._iterations.assign(0)
        if isinstance(own.learning_rate, keras.Variable):
            own.learning_rate = self._rate
