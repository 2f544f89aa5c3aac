"""The head of each part: the user's own, or one that is designed for the model."""

from collections.abc import Callable, Sequence
from typing import Any

import keras

from zoo.errors import InputError
from zoo.graphs import nodes
from zoo.graphs.cutting import alone
from zoo.layers.cloning import clone
from zoo.local.cuts import Cut
from zoo.local.endings import Ending
from zoo.local.fusing import with_fused_norms
from zoo.local.predictors import predictor
from zoo.local.ranges import activations
from zoo.types import Tensor

type Choice = Callable[[Cut], keras.Layer] | keras.Layer | Sequence[Any] | None
"""What `zoo.Layerwise` takes as its `head`."""


class DefaultHead(keras.layers.Layer):
    """A network that suits what crosses a cut, followed by the model's own ending.

    Args:
        cut: Where the head goes.
        network: Its layers, if they have been designed before.

    Attributes:
        network: Gives the model's last tensors before their activations, such as its logits.
    """

    def __init__(self, cut: Cut, network: keras.Model | None = None) -> None:
        super().__init__(name=f"head_{cut.number}", autocast=False)
        ending, inputs = Ending(cut), cut.new_inputs()
        if ending.predicted:
            self.network = network or predictor(cut, ending.predicted)
            predictions = keras.tree.flatten(with_fused_norms(self.network)(alone(inputs)))
        else:
            self.network, predictions = None, []
        whole = keras.Model(alone(inputs), ending.outputs(inputs, predictions))
        # The ending's layers are the model's. In a function, they are not saved as the head's too.
        self._whole = lambda given, training: whole(given, training=training)
        self._masked = any(nodes.mask_of(each) is not None for each in cut.crossing)
        self.supports_masking = True
        self.built = True

    def call(self, inputs: Any, training: bool = False) -> Tensor:
        """Return a prediction of the model's outputs."""
        if self._masked:
            # Masks cross as tensors of their own. Copies drop those that Keras has attached too.
            inputs = keras.tree.map_structure(keras.ops.copy, inputs)
        return self._whole(inputs, training)

    def compute_mask(self, inputs: Any, previous_mask: Any) -> None:
        """Leave each output the mask that the ending gave it."""


def chosen(choice: Choice, cuts: Sequence[Cut]) -> list[keras.Layer]:
    """Return a built head for each cut. In a list, None stands for the default head."""
    if isinstance(choice, list | tuple):
        if len(choice) != len(cuts):
            raise InputError(
                f"`head` lists {len(choice)} heads for {len(cuts) + 1} parts. Give one for each "
                "part but the last."
            )
        return [_built(each, cut) for each, cut in zip(choice, cuts, strict=True)]
    if isinstance(choice, keras.Layer):
        if choice.weights:
            raise InputError("A `head` that is copied for each cut must not be built yet.")
        return [_built(clone(choice), cut) for cut in cuts]
    return [_built(choice, cut) for cut in cuts]


def _built(head: Any, cut: Cut) -> keras.Layer:
    if head is None:
        return DefaultHead(cut)
    if not callable(head):
        raise InputError(f"`head` must be a layer, a list of them or a function; got {head!r}.")
    head = head if isinstance(head, keras.Layer) else head(cut)
    if not isinstance(head, DefaultHead):
        _check(head, cut)
    return head


def _check(head: keras.Layer, cut: Cut) -> None:
    """Build a head of the user's, and refuse it if the compiled loss would misread its outputs."""
    given = [each.shape[1:] for each in keras.tree.flatten(head(alone(cut.new_inputs())))]
    wanted = [each.shape[1:] for each in keras.tree.flatten(cut.outputs)]
    if given != wanted:
        raise InputError(
            f"The head after part {cut.number} gives {given} for each example, but the model "
            f"gives {wanted}. Make them the same."
        )
    own = activations(lambda given: head(alone(given)), cut.sized(cut.crossing), head.weights)
    for found, needed in zip(own, Ending(cut).output_activations(), strict=True):
        if found != needed and {found, needed} & {"softmax", "sigmoid"}:
            raise InputError(
                f"The head after part {cut.number} ends in {found or 'no activation'}, but the "
                f"model ends in {needed or 'none'}. One loss reads both, so make them the same."
            )


def serialized(head: keras.Layer) -> dict[str, Any]:
    """Describe a head for a `.keras` file."""
    default = isinstance(head, DefaultHead)
    layer = keras.saving.serialize_keras_object(head.network if default else head)
    return {"default": default, "layer": layer}


def deserialized(config: dict[str, Any], load: Callable[[Any], Any]) -> Any:
    """Return the item of a `Choice` that gives the head which `serialized` described."""
    layer = load(config["layer"])
    return (lambda cut: DefaultHead(cut, layer)) if config["default"] else layer
