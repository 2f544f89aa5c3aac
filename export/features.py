"""Write a layer's features of every picture in a folder: `features` (N, D) and `paths` (N,)."""

import dataclasses
import tempfile

from export.cli import command, console
from export.cli.settings import FlagError, flag
from export.cli.shared import FolderSettings


@dataclasses.dataclass(frozen=True, kw_only=True)
class FeatureSettings(FolderSettings):
    """The features"""

    output: str = flag("features.npz", "The file to write.", path=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.output.lower().endswith(".npz"):
            raise FlagError(f"--output={self.output} is no .npz file. End its name in .npz.")


def write_features(settings: FeatureSettings) -> None:
    import numpy as np

    from export import engines, streaming
    from zoo import outputs

    outputs.check([settings.output], settings.overwrite, [settings.images, settings.model])
    engine, paths = engines.for_features(settings.model, settings.layer, settings.precision), []

    # The rows wait on disk, since their number is not known until every file has been tried.
    with (
        outputs.writing(settings.output) as draft,
        draft.open("wb") as archive,
        tempfile.TemporaryFile(dir=draft.parent) as rows,
    ):
        for batch, found in streaming.answers(engine, settings):
            paths += batch
            rows.write(found["features"].tobytes())
        rows.flush()
        table = np.memmap(rows, "float32", "r").reshape(len(paths), -1)
        np.savez(archive, features=table, paths=np.array(paths))
    console.say(f"Wrote {len(table):,} x {table.shape[1]:,} features to {settings.output}")


if __name__ == "__main__":
    command.run(write_features, FeatureSettings, __doc__)
