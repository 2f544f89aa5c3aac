"""What a user is told of the files that were made."""

from collections.abc import Sequence

from export.cli import console, processor
from export.portable.files import Checked, Written

_HEADER = "file", "MB", "products in int8", "pictures/s", "agreement", "error"


def show(written: Sequence[Written], precision: str, inputs: str) -> None:
    """Print a row for each file. `inputs` says what kind of thing they were checked on."""
    rows = [
        [
            str(path),
            f"{size / 1e6:.2f}",
            f"{found.narrow} of {found.products}",
            f"{rate:,.0f}",
            *_closeness(found),
        ]
        for path, size, rate, found in written
    ]
    console.table(_HEADER, rows)
    console.say(
        f"Each file was run against the model on {written[0].checked.pictures:,} {inputs}. "
        "Agreement is how often they give the same answer, and the error is that of the other "
        "outputs, as a share of their spread. The rate is at batch 1."
    )
    if precision == "int8":
        note_processor()


def in_int8(found: Checked) -> str:
    """Return a sentence on a network that a command has quantized for itself."""
    if not found.narrow:
        return "int8 would cost this model too much accuracy, so it runs in float32."
    agreement, error = _closeness(found)
    result = f"the features' error is {error}" if agreement == "-" else f"{agreement} agree"
    return (
        f"{found.narrow} of {found.products} products run in int8. Against float32 on "
        f"{found.pictures:,} of the pictures, {result}."
    )


def note_processor() -> None:
    """Say so if int8 is no faster here, or not by much."""
    if processor.lacks_vnni():
        console.say(
            "This processor has no VNNI. On it, int8 is no faster than float32 in LiteRT, and at "
            "most twice as fast in ONNX Runtime."
        )


def _closeness(found: Checked) -> list[str]:
    return ["-" if each is None else f"{each:.1%}" for each in (found.agreement, found.error)]
