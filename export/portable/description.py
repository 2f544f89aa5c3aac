"""What a file says about itself, as JSON: its classes, and what a client must do to a picture."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from zoo import Stack
from zoo.pictures.scale import Scale
from zoo.pictures.view import View


def of_stack(stack: Stack) -> dict[str, Any]:
    """Return the description of a stack's last layer."""
    view = stack.preprocessing.view
    picture = dataclasses.asdict(view) | {"scale": view.scale.get_config(), "steps": _steps(view)}
    return {
        "layer": stack.depth,
        "task": stack.task.get_config(),
        "classes": list(stack.class_names),
        "picture": picture,
        "origin": stack.origin and dataclasses.asdict(stack.origin),
    }


def view_of(description: Mapping[str, Any]) -> View:
    """Return the view that a stack's description gives."""
    fields = {field.name: description["picture"][field.name] for field in dataclasses.fields(View)}
    fields["scale"] = Scale.from_config(fields["scale"])
    return View(**fields)


def _steps(view: View) -> list[str]:
    colours = "RGB" if view.channels == 3 else "grey, as 0.299 R + 0.587 G + 0.114 B"
    levels = (
        f"Map its own values, {view.scale}, to 0 to 255 along the line from `low` to `high` of "
        "`scale`, through any `bends`, and clip the others."
    )
    box = "whole picture" if view.stretch else "largest central box of the input's proportions"
    cropped = f", keep the central {view.crop_fraction:g} of each side" * (view.crop_fraction < 1)
    return [
        "Turn the picture upright, and put any transparency on white.",
        *([] if view.scale == Scale() else [levels]),
        f"Take the {box}{cropped}, and resize it to a height of {view.height} and a width of "
        f"{view.width} by antialiased {view.interpolation} interpolation.",
        f"Give it in {colours}, as uint8 (batch, height, width, channels). Do not normalise it.",
    ]
