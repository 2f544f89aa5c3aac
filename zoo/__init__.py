"""What a model is: layers, stacks and optimizers, on any Keras back end."""

from zoo import initializers, layers, optimizers
from zoo.errors import InputError
from zoo.stack import Stack
from zoo.storage import load

__all__ = ["InputError", "Stack", "initializers", "layers", "load", "optimizers"]
