"""Whether this machine's NVIDIA GPUs can be trained on, and if not, why."""

import importlib.metadata
import os
import subprocess
from pathlib import Path
from typing import Any

import tensorflow as tf

from zoo import InputError

_PCI = Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY_CONTROLLER = "0x10de", "0x03"
_CUDNN = "nvidia-cudnn-cu12"
_INSTALL = 'Run pip install -c constraints.txt ".[gpu]" in the repository'


def why_unusable() -> str | None:
    """Explain why TensorFlow found no GPU, if the machine has one that the user has not hidden."""
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is not None and chosen.strip()[:1] in ("", "-"):
        return None
    cards = _driver_report()
    if not cards and not _card_on_bus():
        return None
    name, _, driver = cards[0].rpartition(", ") if cards else ("NVIDIA GPU", "", "")
    if not cards:
        cause = (
            "its driver does not answer. Install NVIDIA's driver, or start the container with "
            "--gpus=all, so that nvidia-smi lists it"
        )
    elif not tf.test.is_built_with_cuda():
        cause = f"this TensorFlow was built without CUDA. {_INSTALL}"
    elif chosen and (first := chosen.split(",")[0]).isdecimal() and int(first) >= len(cards):
        cause = f"CUDA_VISIBLE_DEVICES={chosen} names none of its {len(cards)}. Count from 0"
    elif not _version(_CUDNN):
        cause = f"its CUDA libraries are not installed. {_INSTALL}"
    else:
        cause = (
            f"CUDA 12 did not start with driver {driver}. It needs 525 or later; run with "
            "TF_CPP_MIN_LOG_LEVEL=0 to see TensorFlow's own account"
        )
    return f"TensorFlow cannot use this machine's {name}: {cause}."


def precision_for(gpus: list[Any], wanted: str) -> str:
    """Return what to train in on these GPUs: for `auto`, the narrowest type that all multiply.

    Raises:
        InputError: If one of them lacks the type that is wanted, or is too old for its cuDNN.
    """
    details = [tf.config.experimental.get_device_details(gpu) for gpu in gpus]
    oldest = min(details, key=lambda each: each.get("compute_capability", ()))
    if "compute_capability" not in oldest:  # Only NVIDIA's have one.
        return "float32" if wanted == "auto" else wanted
    capability, name = oldest["compute_capability"], oldest.get("device_name", "GPU")
    if capability < (7, 5) and _version(_CUDNN) >= (9, 11):
        raise InputError(f"cuDNN 9.11 and later do not run on the {name}. {_INSTALL}.")
    best = "bfloat16" if capability >= (8, 0) else "float16" if capability >= (7, 0) else "float32"
    if wanted == "bfloat16" != best:
        raise InputError(f"--precision=bfloat16 is more than the {name} has. Give {best} or auto.")
    return best if wanted == "auto" else wanted


def _driver_report() -> list[str]:
    """A line for each GPU that the driver knows, with its name and the driver's version."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        return subprocess.check_output(
            query, stderr=subprocess.DEVNULL, text=True, timeout=20
        ).splitlines()
    except OSError, subprocess.SubprocessError:
        return []


def _card_on_bus() -> bool:
    return any(
        vendor.read_text().startswith(_NVIDIA)
        and vendor.with_name("class").read_text().startswith(_DISPLAY_CONTROLLER)
        for vendor in _PCI.glob("*/vendor")
    )


def _version(package: str) -> tuple[int, ...]:
    """A package's major and minor version, or () if it is not installed."""
    try:
        return tuple(map(int, importlib.metadata.version(package).split(".")[:2]))
    except importlib.metadata.PackageNotFoundError:
        return ()
