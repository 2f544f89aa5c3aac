"""What a caller may say about a data set. Importing this module imports no numerical library."""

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


@dataclasses.dataclass(frozen=True)
class SourceSpec(ManifestSpec):
    """Which pictures to read.

    Attributes:
        dataset: `sample`, a TFDS name, a folder of pictures, a CSV manifest or an `.npz` file.
        data_dir: Where TFDS keeps its data sets.
        manual_dir: Where TFDS finds the files that the user has downloaded.
        classes: The names of the classes to use; by default all.
        needs_labels: Whether a data set without classes is refused.
    """

    dataset: str = "sample"
    data_dir: str | None = None
    manual_dir: str | None = None
    classes: tuple[str, ...] | None = None
    needs_labels: bool = dataclasses.field(default=True, kw_only=True)
