"""What a model is: layers, stacks and optimizers, on any Keras back end."""

from zoo import constraints, initializers, layers, local, optimizers
from zoo.belief.generation import complete
from zoo.errors import InputError
from zoo.graphs.cutting import cut
from zoo.inpainting import inpaint
from zoo.local.layerwise import Layerwise
from zoo.paths.tracing import path_norm
from zoo.samples import sample
from zoo.stack import Stack
from zoo.storage import load, presets

__all__ = [
    "InputError",
    "Layerwise",
    "Stack",
    "complete",
    "constraints",
    "cut",
    "initializers",
    "inpaint",
    "layers",
    "load",
    "local",
    "optimizers",
    "path_norm",
    "presets",
    "sample",
]
