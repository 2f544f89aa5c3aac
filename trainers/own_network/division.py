"""A user's classifier as the blocks and heads of a stack."""

import contextlib
import random
from collections.abc import Iterator, Sequence

import keras

from trainers.own_network import scaling
from trainers.own_network.logits import logits_model
from zoo import InputError, Stack
from zoo.graphs.cutting import Cutting, alone
from zoo.graphs.placing import has_kernel
from zoo.layers import clone
from zoo.local import DefaultHead
from zoo.local.cuts import cuts_of
from zoo.local.endings import Ending
from zoo.pretrained.keras_file import Network
from zoo.pretrained.pixels import taking_levels


class Division:
    """A network that is cut for pictures of one size. Parts are counted from 0.

    Each part is one block. The last part gives up its last layer with a kernel, which becomes
    its head, so that its block ends in the features that the network itself classifies.

    Args:
        network: The user's model, which is left as it is until `trained` is called.
        size: The height and width of the pictures.
        parts: The number of parts.
        places: The `places` of an earlier division, to keep them as they were.

    Attributes:
        places: Where the cuts are, as `zoo.graphs.cutting.Cutting` counts them.
        classes: The number of the network's outputs.
        task: What its last activation is meant for, if it has one.

    Raises:
        InputError: If the network cannot take that size, or cannot have that many parts.
    """

    def __init__(
        self,
        network: Network,
        size: tuple[int, ...],
        parts: int,
        places: Sequence[int] | None = None,
    ) -> None:
        self._network, self._parts = network, parts
        model, self._copy, self.task = logits_model(network, size)
        self._logits = model
        try:
            cutting = Cutting(model, parts, places=places)
        except InputError:
            raise InputError(
                f"{network.title} cannot be cut into {parts} parts that each have weights. "
                "Lower --parts."
            ) from None
        self.places, self.classes = cutting.places, model.output.shape[-1]
        self._cuts = cuts_of(cutting)
        self._pieces = _with_own_head(model, cutting)
        self._refuse_shared_weights()

    def block(self, index: int) -> keras.Model:
        """Return a new copy of a part, with the weights that the network was saved with."""
        return clone(self._pieces[index])

    def head(self, index: int, seed: int) -> keras.Layer:
        """Return a new head that gives logits: the network's own, or below that a default one."""
        if index == self._parts - 1:
            own = self._pieces[self._parts :]
            return clone(own[0]) if own else keras.layers.Identity(name="logits")
        cut = self._cuts[index]
        with _seeded(f"{seed} {index}"):
            network = DefaultHead(cut).network
        if [each.shape[1:] for each in network.outputs] == [(self.classes,)]:
            return network
        # The network has more to do after its last weights, such as pooling a map of scores.
        inputs = cut.new_inputs()
        logits = Ending(cut).outputs(inputs, keras.tree.flatten(network(alone(inputs))))
        return clone(keras.Model(alone(inputs), logits, name=f"head_{cut.number}"))

    def trained(self, stack: Stack) -> keras.Model:
        """Give the network a finished stack's weights, and return it as a model of 0 to 255."""
        layers: list[keras.Layer] = [*stack.blocks, stack.heads[-1]]
        for piece, layer in zip(self._pieces, layers, strict=False):
            piece.set_weights(layer.get_weights())
        affine = scaling.affine_of(stack)
        is_plain = (affine[0] == 1).all() and not affine[1].any()
        settled = is_plain or scaling.folded_into(self._logits, affine)
        self._network.model.set_weights(self._copy.get_weights())
        model = taking_levels(self._network.model, stack.preprocessing)
        return model if settled else scaling.followed_by(model, affine, self.task)

    def _refuse_shared_weights(self) -> None:
        """Each block is a copy, so a weight in two of them would come to have two values."""
        seen: set[int] = set()
        for piece in self._pieces:
            if shared := [each for each in piece.trainable_weights if id(each) in seen]:
                raise InputError(
                    f"{self._network.title} uses {shared[0].path} on both sides of a cut. Lower "
                    "--parts, or train it with zoo.Layerwise."
                )
            seen.update(map(id, piece.trainable_weights))


def _with_own_head(model: keras.Model, cutting: Cutting) -> list[keras.Model]:
    """The parts, with a further cut before the last kernel if that leaves a plain head."""
    last = max((n for n, call in enumerate(cutting.calls) if has_kernel(call)), default=0)
    if last <= max(cutting.places, default=0):
        return cutting.parts
    finer = Cutting(model, len(cutting.parts) + 1, places=[*cutting.places, last])
    block, head = ({id(each) for each in part.weights} for part in finer.parts[-2:])
    return finer.parts if len(finer.crossings[-1]) == 1 and not block & head else cutting.parts


@contextlib.contextmanager
def _seeded(seed: str) -> Iterator[None]:
    """Keras's initializers take their seeds from Python's generator, which is then put back."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)
