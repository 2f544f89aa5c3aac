"""What each file format provides, and which of a file's operations are computed in int8."""

import importlib
import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from export.cli import console
from export.portable.graph import Arrays, Graph, Run
from zoo import InputError, extras

SUFFIXES = {"litert": ".tflite", "onnx": ".onnx"}
THREADS = os.process_cpu_count() or 1

type Kind = Literal["convolution", "dense", "link"]


class Operation(NamedTuple):
    """One step of a converted graph.

    Attributes:
        sources: The names of the TensorFlow operations that it was made of, the surest first.
        kind: A `convolution` gives int8 to what follows it, and a `dense` product gives floats.
            A `link`, such as a pooling or a sum, can pass int8 on from one convolution to the next.
        inputs: The names of the tensors that it reads, without constants.
        output: The name of the tensor that it gives.
        weights: The size of a product's kernel.
    """

    sources: Sequence[str]
    kind: Kind
    inputs: Collection[str]
    output: str
    weights: int


class Format(Protocol):
    """A module that writes, quantizes and runs one kind of file, which is held as bytes."""

    def convert(self, graph: Graph) -> bytes:
        """Return a float32 file. Raises a `ConversionError` if an operation has no counterpart."""

    def operations(self, file: bytes) -> list[Operation]:
        """Return those of a float32 file that could be computed in int8, in order."""

    def quantizer(
        self, file: bytes, batches: Sequence[Arrays]
    ) -> Callable[[Sequence[Operation]], bytes]:
        """Return a function that gives the file with some operations in int8, for such inputs."""

    def runner(self, file: bytes) -> Run:
        """Return a function that runs a file in the format's own runtime."""

    def described(self, file: bytes, description: str) -> bytes:
        """Return a file that carries this text."""

    def description(self, file: bytes) -> str | None:
        """Return the text that a file carries, or None if it has none or is damaged."""


class ConversionError(Exception):
    """A graph cannot be expressed in a format's built-in operators. The message says why."""


def named(name: str) -> Format:
    """Return the module of `litert` or `onnx`, or say how to install what it needs."""
    with extras.needed(name, f"The {name} format"), console.muted():
        return importlib.import_module(f"export.portable.{name}_file")


def first_installed(*names: str) -> str:
    """Return the first of these formats that can be used, or say how to install the first."""
    errors = []
    for name in names:
        try:
            named(name)
        except InputError as error:
            errors.append(error)
        else:
            return name
    raise errors[0]


def name_of(path: str | Path) -> str | None:
    """Return the name of the format that a file's suffix stands for, if it stands for one."""
    return next((n for n, suffix in SUFFIXES.items() if str(path).lower().endswith(suffix)), None)


def in_int8(operations: Sequence[Operation], products: Collection[str]) -> list[Operation]:
    """Return the products that have these outputs, and the links that are fed only by int8."""
    chosen, narrow = [], set[str]()
    for each in operations:
        if set(each.inputs) <= narrow if each.kind == "link" else each.output in products:
            chosen.append(each)
            narrow.update(() if each.kind == "dense" else [each.output])
    return chosen
