"""From `--base` to the stack that a run builds on."""

import dataclasses
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import zoo
from trainers.loop.run_directory import RunDirectory
from trainers.settings import LayerwiseSettings
from trainers.transfer.choosing import Trial, with_pixel_range
from zoo import InputError, Stack
from zoo.pretrained import hub
from zoo.pretrained.keras_stack import UnknownScaleWarning

_SMALLEST = 32


class Base(NamedTuple):
    """A run's base.

    Attributes:
        stack: Its frozen blocks, without heads.
        name: How `flags.cfg` names it: by an absolute path, or with its revision on the hub.
        depth: How many layers it had before `--base_layers` took some.
        scaled: Whether the values that it expects for black and white are known.
        is_own_copy: Whether it was taken from the run's own stack.
    """

    stack: Stack
    name: str
    depth: int
    scaled: bool = True
    is_own_copy: bool = False


def base_of(settings: LayerwiseSettings, run: RunDirectory) -> Base | None:
    """Return the base that the flags name. A run that has a copy of a hub's model takes that."""
    if not (source := settings.base):
        return None
    if own := _own_copy(settings, run):
        return own
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UnknownScaleWarning)
        stack = zoo.load(source, **settings.base_options())
    if (settings.base_layers or 0) > stack.depth:
        raise InputError(f"--base_layers is more than the base's {stack.depth}. Lower it.")
    depth, stack = stack.depth, stack.up_to(settings.base_layers or stack.depth, heads=())
    top = stack.output_shapes(stack.depth)
    if settings.depth and (isinstance(top, list) or len(top) != 4):
        raise InputError(
            f"Layer {stack.depth} of --base={source} gives no single map of (height, width, "
            "channels) to build on. Choose another with --base_layers."
        )
    if stack.origin and source.startswith(hub.SCHEME):
        source = f"{stack.origin.source}@{stack.origin.revision}"
    elif source not in zoo.presets():
        source = str(Path(source).absolute())
    scaled = not any(each.category is UnknownScaleWarning for each in caught)
    return Base(stack, source, depth, scaled)


def with_best_pixel_range[S: LayerwiseSettings](
    settings: S, base: Stack, trial: Trial
) -> tuple[S, Stack]:
    """Choose the values that a base is given, where nothing says which it expects."""
    if "pixel_range" not in settings.flags():
        raise InputError(
            f"--base={settings.base} does not scale its input, so its pixel range is not known. "
            "Start it with a Rescaling layer, and save it again."
        )
    chosen: dict[str, Any] = {"pixel_range": trial.pixel_range(base)}
    return dataclasses.replace(settings, **chosen), with_pixel_range(base, chosen["pixel_range"])


def check_size(base: Stack, size: tuple[int, ...] | None) -> None:
    """Refuse a picture size that a base cannot take."""
    view = base.preprocessing.view
    if not size or tuple(size) == view.shape[:2] or not base.origin:
        return
    inputs = getattr(base.blocks[0], "inputs", None)
    if inputs and any(inputs[0].shape[1:3]):
        raise InputError(
            f"The --base takes {view.height} x {view.width} pixels. Drop --image_size."
        )
    if min(size) < _SMALLEST:
        raise InputError(f"--image_size is too small for the --base. Give at least {_SMALLEST}.")


def _own_copy(settings: LayerwiseSettings, run: RunDirectory) -> Base | None:
    stack = run.finished_stack() if (settings.base or "").startswith(hub.SCHEME) else None
    if not (stack and (origin := stack.origin)):
        return None
    name, depth = f"{origin.source}@{origin.revision}", run.origin.get("base_depth", 0)
    if (
        settings.base not in (origin.source, name)
        or (settings.base_layers or depth) != origin.layers
    ):
        return None
    stack = stack.up_to(origin.layers, heads=()).replaced(trained_on=None)
    return Base(stack, name, depth, is_own_copy=True)
