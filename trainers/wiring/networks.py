"""From flags to an architecture. It needs no TensorFlow, so it serves on any Keras back end."""

from trainers.per_layer import at_layer
from trainers.settings import GreedySettings
from trainers.settings.optimizer import PATH_OPTIMIZERS
from zoo.architecture import Architecture, LayerDesign


def architecture_of(settings: GreedySettings) -> Architecture:
    """Return the blocks and heads that these flags describe."""
    layers = [
        LayerDesign(
            width=at_layer(settings.widths, index),
            downsample=settings.downsampling(index),
            bias=at_layer(settings.bias or [None], index),
            normalized=at_layer(settings.constraint or [None], index) != "group",
            head=at_layer(settings.head, index),
            head_width=at_layer(settings.head_widths or [None], index),
        )
        for index in range(settings.depth + settings.k - 1)
    ]
    return Architecture(
        layers,
        settings.k,
        settings.batch_norm,
        settings.batch_norm_scale,
        settings.initialization,
        settings.seed,
        live_paths=settings.optimizer in PATH_OPTIMIZERS,
    )
