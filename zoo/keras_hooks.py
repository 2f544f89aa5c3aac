"""Checks on the private parts of Keras that the optimizers and the path norm rely on.

Keras may rename or bypass them in any release. A model would then train without its bound, so
such a release is refused.
"""

import keras

from zoo.errors import InputError

_TESTED_VERSION = "3.16"


def require(owner: object, *names: str, user: str) -> None:
    """Raise an `InputError` unless `owner`, a Keras class or object, has all of these names."""
    for name in names:
        if not hasattr(owner, name):
            raise unsupported(user, f"has no `{name}`")


def unsupported(user: str, cause: str) -> InputError:
    """The error for a Keras on which `user` cannot work. `cause` says what that Keras does."""
    return InputError(
        f"{user} cannot work with Keras {keras.version()} on {keras.backend.backend()}, which "
        f"{cause}. Install keras=={_TESTED_VERSION}.*, or upgrade layerwise-zoo."
    )
