"""A folder in the layout of `transformers` or `timm`. Nothing in it is unpickled or run."""

import dataclasses
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (It teaches NumPy bfloat16.)
import numpy as np

from zoo.digests import digest
from zoo.errors import InputError
from zoo.pretrained import hub
from zoo.pretrained.origin import UNSTATED, Origin

CONFIG = "config.json"
FILES = [
    CONFIG,
    "preprocessor_config.json",
    "README.md",
    "model.safetensors",
    "model-*.safetensors",
]
_CACHED = re.compile(r"models--(.+?)--(.+)/snapshots/([0-9a-f]{40})$")
_CARD = re.compile(r"\s*---\n(.*?)\n---", re.DOTALL)
# A classifier of `transformers` keeps its backbone under the name of its architecture.
_BACKBONE = re.compile(r"^(resnet|vit|dinov2)\.")


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """The files of a pretrained model.

    Attributes:
        folder: Where they lie.
        title: What messages call the model.
    """

    folder: Path
    title: str

    def settings(self, name: str) -> dict[str, Any]:
        """Return the contents of one of its JSON files."""
        try:
            return dict(json.loads((self.folder / name).read_bytes()))
        except FileNotFoundError, ValueError, TypeError:
            raise InputError(
                f"{self.title} has no readable {name}. Name a picture model in the layout of "
                "transformers or timm, with all of its files."
            ) from None

    def weights(self) -> dict[str, np.ndarray]:
        """Return its weights in float32, by their names within the backbone."""
        paths = sorted(self.folder.glob("model.safetensors"))
        paths = paths or sorted(self.folder.glob("model-*-of-*.safetensors"))
        if not paths:
            raise InputError(
                f"{self.title} has no model.safetensors, and pickled weights are never loaded. "
                "Name a model or a revision that has one."
            )
        safetensors, found = hub.required("safetensors"), dict[str, np.ndarray]()
        try:
            for path in paths:
                with safetensors.safe_open(path, "np") as file:
                    found |= {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except safetensors.SafetensorError:
            raise InputError(
                f"{path} is damaged, or is only a pointer of Git LFS. Download it again."
            ) from None
        return {_BACKBONE.sub("", n): np.asarray(each, "float32") for n, each in found.items()}

    def origin(self, weights: Mapping[str, np.ndarray]) -> Origin:
        """Return as much of its origin as its place in the hub's cache and its card tell."""
        if cached := _CACHED.search(self.folder.resolve().as_posix()):
            owner, name, commit = cached.groups()
            return Origin(f"{hub.SCHEME}{owner}/{name}", commit, self._licence(), owner)
        return Origin(self.folder.resolve().name, digest(*weights.values()), self._licence())

    def _licence(self) -> str:
        card = self.folder / "README.md"
        header = _CARD.match(card.read_text("utf-8-sig", "replace")) if card.is_file() else None
        yaml = hub.required("yaml")
        try:
            fields = dict(yaml.safe_load(header[1])) if header else {}
        except yaml.YAMLError, TypeError, ValueError:
            fields = {}
        licence = fields.get("license_name") or fields.get("license") or UNSTATED
        return ", ".join(map(str, licence)) if isinstance(licence, list) else str(licence)
