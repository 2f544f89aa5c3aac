"""Values that may differ from layer to layer."""

from collections.abc import Sequence


def at_layer[T](values: Sequence[T] | None, index: int) -> T:
    """Return a layer's value, counting layers from 0. The last value serves all layers above."""
    assert values, "A default is filled in before any layer asks for its value."
    return values[min(index, len(values) - 1)]
