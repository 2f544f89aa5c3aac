"""What a part that has a head learns from."""

import dataclasses
from collections.abc import Callable
from typing import Any

import keras

from zoo.local.cuts import Cut
from zoo.types import Tensor


@dataclasses.dataclass
class Step:
    """One batch, as it passes through one part.

    Attributes:
        inputs: The model's inputs.
        targets: The batch's targets.
        sample_weight: Its weights, or None.
        taken: What the part took. No gradient passes back through it.
        given: What the part gave.
        head: The part's head.
        helper: What the objective's `helper` method made for this cut, or None.
        compiled_loss: The compiled loss of any predictions, against the weighted targets.
    """

    inputs: Any
    targets: Any
    sample_weight: Any
    taken: Any
    given: Any
    head: keras.Layer
    helper: keras.Layer | None
    compiled_loss: Callable[[Any], Tensor]
    _predictions: Any = dataclasses.field(default=None, init=False, repr=False)

    # Not a `cached_property`, whose lock would stop a replica that the head has to wait for.
    @property
    def predictions(self) -> Any:
        """The head's answer to `given`, which is computed once."""
        if self._predictions is None:
            self._predictions = self.head(self.given, training=True)
        return self._predictions


Objective = Callable[[Step], Tensor]
"""Returns a part's loss, as a mean over the batch.

One that needs weights of its own has a method `helper(cut)`, which returns a built layer.
"""


@keras.saving.register_keras_serializable("layerwise")
def supervised(step: Step) -> Tensor:
    """The compiled loss on the head's predictions."""
    return step.compiled_loss(step.predictions)


def helper_of(objective: Any, cut: Cut) -> keras.Layer | None:
    """Return the layer that an objective trains at a cut beside the head, if it has one."""
    return objective.helper(cut) if hasattr(objective, "helper") else None
