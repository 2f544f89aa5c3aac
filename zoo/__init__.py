"""What a model is: layers, stacks and optimizers, on any Keras back end."""

from zoo import constraints, initializers, layers, optimizers
from zoo.belief.generation import complete
from zoo.errors import InputError
from zoo.graphs.cutting import cut
from zoo.inpainting import inpaint
from zoo.paths.tracing import path_norm
from zoo.samples import sample
from zoo.stack import Stack
from zoo.storage import load, presets

__all__ = [
    "InputError",
    "Stack",
    "complete",
    "constraints",
    "cut",
    "initializers",
    "inpaint",
    "layers",
    "load",
    "optimizers",
    "path_norm",
    "presets",
    "sample",
]
