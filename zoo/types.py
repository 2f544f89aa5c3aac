"""Names for annotations."""

from typing import Any

type Tensor = Any
"""A tensor of the Keras back end in use."""

type Shape = tuple[Any, ...]
"""A static shape, in which an unknown length is None."""

type Seed = Any
"""A stateless seed: an integer, or a pair of them."""
