"""What a model is: layers, stacks and optimizers, on any Keras back end."""

from zoo import initializers, layers, optimizers
from zoo.belief.generation import complete, sample
from zoo.errors import InputError
from zoo.stack import Stack
from zoo.storage import load, presets

__all__ = [
    "InputError",
    "Stack",
    "complete",
    "initializers",
    "layers",
    "load",
    "optimizers",
    "presets",
    "sample",
]
