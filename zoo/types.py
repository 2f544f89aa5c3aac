"""Names for annotations."""

from typing import Any, TypeAlias

Tensor: TypeAlias = Any
"""A tensor of the Keras back end in use."""

Shape: TypeAlias = tuple[Any, ...]
"""A static shape, in which an unknown length is None."""

Seed: TypeAlias = Any
"""A stateless seed: an integer, or a pair of them."""
