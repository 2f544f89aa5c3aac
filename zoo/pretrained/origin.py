"""Where a stack's pretrained layers come from."""

import dataclasses

UNSTATED = "unstated"


@dataclasses.dataclass(frozen=True)
class Origin:
    """The credit and the terms of the lowest layers of a stack.

    Attributes:
        source: The name on the hub, or the name of the file or folder without its path.
        revision: The hub's commit, or else a digest of the weights.
        licence: As the model's card gives it.
        author: Its owner on the hub.
        layers: How many of the stack's layers are the model's.
        tuned: How many of the highest of those have been trained further since.
    """

    source: str
    revision: str
    licence: str = UNSTATED
    author: str = UNSTATED
    layers: int = 0
    tuned: int = 0

    def up_to(self, depth: int) -> Origin:
        """Return the origin of a stack that is cut off at this depth."""
        layers = min(self.layers, depth)
        tuned = max(0, self.tuned - (self.layers - layers))
        return dataclasses.replace(self, layers=layers, tuned=tuned)

    def __str__(self) -> str:
        subject = "Layer 1 is" if self.layers == 1 else f"Layers 1 to {self.layers} are"
        author = "its authors" if self.author == UNSTATED else self.author
        tuned = f" The top {self.tuned} of them had further training here." if self.tuned else ""
        return (
            f"{subject} {self.source} (revision {self.revision[:12]}, licence {self.licence}), "
            f"pretrained by {author}.{tuned} These scores are not those of layerwise training, and "
            "which pictures the pretraining saw is not known."
        )
