"""What a caller may say about a manifest. Importing this module imports no numerical library."""

import dataclasses
from typing import Literal

Kind = Literal["classes", "labels", "numbers"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ManifestSpec:
    """How to read a manifest. What is None is found from its titles and cells.

    Attributes:
        target: The titles of the columns to learn.
        task: Whether they hold one class for each picture, any number of labels, or quantities.
        path_column: The title of the column of the pictures' paths.
        split_column: That of the column that says train, validation or test; or `none`.
        group_column: That of the column whose pictures must share a split; or `none`.
    """

    target: tuple[str, ...] | None = None
    task: Kind | None = None
    path_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
