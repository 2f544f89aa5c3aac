"""Export a stack's layers and its ensemble as SavedModels, with a config for TF Serving."""

import dataclasses
from pathlib import Path

from export.cli import command
from export.cli.settings import FlagError, Settings, flag


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportSettings(Settings):
    """Export"""

    model: str = flag("", "A run directory, a preset or a .keras file.", path=True)
    output: str = flag("", "The folder to fill. A changed model gets a new version.", path=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.model and self.output):
            raise FlagError("--model and --output are both needed. --help describes them.")


def export(settings: ExportSettings) -> None:
    import zoo
    from export import publish

    for version in publish.publish_stack(zoo.load(settings.model), Path(settings.output)):
        print(version)


if __name__ == "__main__":
    command.run(export, ExportSettings, __doc__)
