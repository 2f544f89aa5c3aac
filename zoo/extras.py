"""The optional dependencies, and what to say where one is missing."""

import contextlib
from collections.abc import Iterator

from zoo.errors import InputError


@contextlib.contextmanager
def needed(extra: str, user: str) -> Iterator[None]:
    """Turn a failed import into an `InputError` that says which extra this `user` needs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f'{user} needs {error.name}. In the clone of Layerwise, run pip install ".[{extra}]".'
        ) from None
