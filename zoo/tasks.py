"""What a stack's heads predict: one class, any number of labels, or quantities."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from keras import ops

from zoo.phrases import some
from zoo.types import Tensor

Loss = Callable[[Tensor, Tensor], Tensor]
"""From a batch's truth and a head's float32 logits (B, K) to each example's loss (B,)."""

# The loss of a quantity is a squared error up to this many deviations. It curves no more than a
# cross-entropy usually does, or the learning rates that suit classes would make it diverge.
_QUADRATIC, _CURVATURE = 2.0, 0.05


@dataclasses.dataclass(frozen=True)
class Task(abc.ABC):
    """How a head's logits are read, trained and judged. Its methods take tensors or arrays.

    Attributes:
        kind: Its name in flags and files.
        output: What an export calls its outputs.
        noun: What a sentence calls the things that it predicts.
    """

    kind: ClassVar[str]
    output: ClassVar[str] = "probabilities"
    noun: ClassVar[str]

    @abc.abstractmethod
    def outputs(self, logits: Tensor) -> Tensor:
        """Return the answers (B, K) that these logits stand for."""

    @abc.abstractmethod
    def logits(self, outputs: Tensor) -> Tensor:
        """Return logits that have these `outputs`."""

    @abc.abstractmethod
    def loss(self, smoothing: float = 0.0) -> Loss:
        """Return the loss that heads train on. `smoothing` applies to classes alone."""

    def describe(self, names: Sequence[str]) -> str:
        """Return a few words on what is predicted, given the names of the outputs."""
        return f"{len(names):,} {self.noun}"

    def get_config(self) -> dict[str, Any]:
        """Return what `task_of` takes."""
        return {"kind": self.kind} | {name: list(each) for name, each in vars(self).items()}


class Choice(Task):
    """A task whose answers are probabilities, and are either right or wrong."""

    @abc.abstractmethod
    def right(self, truth: Tensor, outputs: Tensor) -> Tensor:
        """Return whether each answer is right."""

    @abc.abstractmethod
    def sureness(self, outputs: Tensor) -> Tensor:
        """Return the probability of the least sure decision in each answer."""


@dataclasses.dataclass(frozen=True)
class Classes(Choice):
    """Each picture has exactly one class. The truth is its index (B,)."""

    kind: ClassVar = "classes"
    noun: ClassVar = "classes"

    def outputs(self, logits: Tensor) -> Tensor:
        return ops.softmax(logits)

    def logits(self, outputs: Tensor) -> Tensor:
        return _log(outputs)

    def loss(self, smoothing: float = 0.0) -> Loss:
        def cross_entropy(labels: Tensor, logits: Tensor) -> Tensor:
            classes = logits.shape[-1]
            floor, own = smoothing / classes, ops.one_hot(labels, classes, dtype="bool")
            targets = ops.where(own, 1 - smoothing + floor, floor)
            return ops.categorical_crossentropy(targets, logits, from_logits=True)

        return cross_entropy

    def right(self, truth: Tensor, outputs: Tensor) -> Tensor:
        return ops.equal(ops.argmax(outputs, -1), truth)

    def sureness(self, outputs: Tensor) -> Tensor:
        return ops.max(outputs, -1)


@dataclasses.dataclass(frozen=True)
class Labels(Choice):
    """Each picture has any number of labels. The truth is (B, K) of 0s and 1s.

    A label is given where its probability is above a half.
    """

    kind: ClassVar = "labels"
    noun: ClassVar = "labels, several to a picture"

    def outputs(self, logits: Tensor) -> Tensor:
        return ops.sigmoid(logits)

    def logits(self, outputs: Tensor) -> Tensor:
        return _log(outputs) - ops.log(ops.maximum(1 - outputs, 2**-24))

    def loss(self, smoothing: float = 0.0) -> Loss:
        return lambda truth, logits: ops.sum(ops.binary_crossentropy(truth, logits, True), -1)

    def right(self, truth: Tensor, outputs: Tensor) -> Tensor:
        return ops.all(ops.equal(outputs > 0.5, truth > 0.5), -1)

    def sureness(self, outputs: Tensor) -> Tensor:
        return ops.min(ops.maximum(outputs, 1 - outputs), -1)


@dataclasses.dataclass(frozen=True)
class Numbers(Task):
    """Each picture has some quantities (B, K). Heads predict them standardised.

    Attributes:
        mean: Of each quantity, over the training pictures.
        std: Likewise.
    """

    kind: ClassVar = "numbers"
    output: ClassVar = "values"
    noun: ClassVar = "quantities"

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    def outputs(self, logits: Tensor) -> Tensor:
        return logits * ops.array(self.std, "float32") + ops.array(self.mean, "float32")

    def logits(self, outputs: Tensor) -> Tensor:
        return (outputs - ops.array(self.mean, "float32")) / ops.array(self.std, "float32")

    def loss(self, smoothing: float = 0.0) -> Loss:
        def pseudo_huber(truth: Tensor, logits: Tensor) -> Tensor:
            errors = (logits - self.logits(truth)) / _QUADRATIC
            return _CURVATURE * _QUADRATIC**2 * ops.mean(ops.sqrt(1 + ops.square(errors)) - 1, -1)

        return pseudo_huber

    def describe(self, names: Sequence[str]) -> str:
        return f"estimating {some(names)}"


TASKS: dict[str, type[Task]] = {each.kind: each for each in (Classes, Labels, Numbers)}


def task_of(config: Mapping[str, Any]) -> Task:
    """Return the task that `get_config` described."""
    fields = {name: tuple(each) for name, each in config.items() if name != "kind"}
    return TASKS[config["kind"]](**fields)


def _log(probabilities: Tensor) -> Tensor:
    return ops.log(ops.maximum(probabilities, 1e-30))
