"""Score a finished model on a labelled folder, manifest or .npz."""

import dataclasses
from typing import Literal

from export.cli import command
from export.cli.settings import FlagError, flag
from export.cli.shared import ManifestSettings, ModelSettings, OutputSettings


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluateSettings(ModelSettings, ManifestSettings, OutputSettings):
    """The evaluation"""

    dataset: str = flag("", "A folder of classes, a CSV manifest, an .npz, or sample.", path=True)
    split: Literal["train", "validation", "test", "all"] | None = flag(
        None, "Which pictures to score. By default the test split, or else validation, or else all."
    )
    output: str | None = flag(None, "A JSON file to write all the scores to.", path=True)
    layer: int | None = flag(None, "The layer to score, from 1; by default the last.", minimum=1)
    ensemble: bool = flag(False, "Let every head up to the layer vote.")
    early_exit: bool = flag(False, "Answer each picture at the first layer that is sure.")
    worst: int = flag(10, "How many of the worst mistakes to list.", minimum=0)
    batch_size: int | None = flag(
        None, "Pictures per forward pass; by default fewer for larger ones.", minimum=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.dataset:
            raise FlagError("--dataset is needed. Name a folder of classes, a manifest or an .npz.")
        if self.output and not self.output.lower().endswith(".json"):
            raise FlagError(f"--output={self.output} is no JSON file. End its name in .json.")


def evaluate(settings: EvaluateSettings) -> dict[str, object]:
    """Print a model's scores, write them to any `output`, and return them."""
    # Imported here, so that --help and flag errors do not wait for TensorFlow.
    import json

    from export import engines
    from export.cli import console
    from export.evaluation import scores, showing
    from zoo import outputs

    if settings.output:
        outputs.check([settings.output], settings.overwrite, [settings.dataset, settings.model])
    choices = settings.layer, settings.ensemble, settings.early_exit
    found = scores.evaluated(engines.for_answers(settings.model, *choices), settings)
    showing.show(found)
    if settings.output:
        with outputs.writing(settings.output) as draft:
            draft.write_text(json.dumps(found, indent=1, allow_nan=False) + "\n")
        console.say(f"All scores: {settings.output}")
    return found


if __name__ == "__main__":
    command.run(evaluate, EvaluateSettings, __doc__)
