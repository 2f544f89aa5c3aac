"""From a checkpoint to a stack."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from zoo.errors import InputError
from zoo.graphs.cutting import cut
from zoo.layers import LinearHead
from zoo.pretrained import hub, processors, resnet
from zoo.pretrained.backbone import UnsupportedError
from zoo.pretrained.checkpoint import CONFIG, FILES, Checkpoint
from zoo.pretrained.transformer import transformer
from zoo.stack import Stack

_ARCHITECTURES = {"resnet": resnet.resnet, "vit": transformer, "dinov2": transformer}
_SUPPORTED = (
    "Choose a ResNet of timm or transformers, a ViT or DINOv2 of transformers, or a .keras file."
)


def fetched(source: str) -> Checkpoint:
    """Download a model from the hub. One that cannot be built is refused before its weights."""
    checkpoint = Checkpoint(hub.download(source, [CONFIG]), source)
    with _explained(checkpoint):
        _kind(checkpoint.settings(CONFIG))
    pinned = f"{source.rstrip('/').partition('@')[0]}@{checkpoint.folder.name}"
    return Checkpoint(hub.download(pinned, FILES), source)


def stack_of(checkpoint: Checkpoint, parts: int | None) -> Stack:
    """Return a checkpoint as a stack. Its own classifier, if it has one, is the last head."""
    with _explained(checkpoint):
        return _stack(checkpoint, checkpoint.settings(CONFIG), parts)


@contextlib.contextmanager
def _explained(checkpoint: Checkpoint) -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        raise InputError(
            f"{checkpoint.title} has {error}, which is not supported. {_SUPPORTED}"
        ) from None
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        lack = f" It has no {error}." if isinstance(error, KeyError) else ""
        raise InputError(
            f"The files of {checkpoint.title} do not fit its {CONFIG}.{lack} Download them again."
        ) from error


def _kind(config: Mapping[str, Any]) -> str:
    """Return the kind of architecture that a `config.json` describes, if it can be built."""
    name = str(config.get("architecture") or config.get("model_type"))
    if "architecture" in config and resnet.TIMM_NAMES.fullmatch(name):
        return "resnet"
    if "architecture" in config or name not in _ARCHITECTURES:
        raise UnsupportedError(f"the architecture {name}")
    return name


def _stack(checkpoint: Checkpoint, config: Mapping[str, Any], parts: int | None) -> Stack:
    kind = _kind(config)
    if "architecture" in config:
        preprocessing = processors.of_timm(config.get("pretrained_cfg", config))
    else:
        processor = checkpoint.settings("preprocessor_config.json")
        preprocessing = processors.of_transformers(processor, kind)
    weights = checkpoint.weights()
    model, cuts, classifier = _ARCHITECTURES[kind](config, weights, parts)
    blocks, head, names = cut(model, after=cuts), None, []
    if classifier is not None:
        head = LinearHead.of(*classifier, (None, 1, 1, len(classifier[0])), name="classifier")
        named = config.get("id2label") or dict(enumerate(config.get("label_names") or ()))
        names = [str(named.get(str(n), named.get(n, n))) for n in range(len(classifier[1]))]
    origin = dataclasses.replace(checkpoint.origin(weights), layers=len(blocks))
    heads = [*[None] * (len(blocks) - 1), head]
    return Stack(preprocessing, blocks, heads, names, feature_grid=1, origin=origin)
