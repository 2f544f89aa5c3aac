"""Export a stack as SavedModels, with warm-up requests and a config for TF Serving."""

import dataclasses
from pathlib import Path

from export.cli import command, console
from export.cli.settings import FlagError, flag
from export.cli.shared import SERVING_ROOT, ModelSettings, OutputSettings, check_serving_root


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportSettings(ModelSettings, OutputSettings):
    """Export"""

    output: str = flag("", "The folder to fill. A changed model gets a new version.", path=True)
    serving_root: str | None = flag(None, SERVING_ROOT)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_serving_root(self.serving_root)
        if not self.output:
            raise FlagError("--output is needed. Name the folder to fill.")


def export(settings: ExportSettings) -> None:
    import zoo
    from export.publish import publish_stack

    stack, folder = zoo.load(settings.model), Path(settings.output)
    for version in publish_stack(stack, folder, settings.serving_root, settings.overwrite):
        console.say(str(version))


if __name__ == "__main__":
    command.run(export, ExportSettings, __doc__)
