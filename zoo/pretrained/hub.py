"""Fetching a model from Hugging Face. Only its configuration, card and safetensors are taken."""

import contextlib
import importlib
import logging
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from zoo import extras
from zoo.errors import InputError

SCHEME = "hf://"
_NAME = re.compile(r"([\w.-]+/[\w.-]+)(?:@([\w./-]+))?/?")


def required(module: str) -> ModuleType:
    """Import a module of the `hub` extra, or say how to install it."""
    with extras.needed("hub", "A model from a hub"):
        return importlib.import_module(module)


def download(source: str, files: list[str]) -> Path:
    """Return the folder of `hf://OWNER/NAME` or `hf://OWNER/NAME@REVISION` in the hub's cache.

    Only the `files` that match these patterns are fetched. Without a network, a copy
    that is in the cache already is used.
    """
    if not (found := _NAME.fullmatch(source.removeprefix(SCHEME))):
        raise InputError(f"{source} names no model. Write it as {SCHEME}OWNER/NAME.")
    hub, errors = required("huggingface_hub"), required("huggingface_hub.errors")
    name, revision = found.groups()
    try:
        with _quiet(required("huggingface_hub.utils")):
            return Path(hub.snapshot_download(name, revision=revision, allow_patterns=files))
    except errors.GatedRepoError:
        cause = (
            "is gated. Accept its terms on its page at Hugging Face, and set HF_TOKEN to a token "
            "of that account"
        )
    except errors.RevisionNotFoundError:
        cause = "has no such revision. Check it, or leave it out"
    except errors.RepositoryNotFoundError, errors.HFValidationError:
        cause = "is not on Hugging Face. Check the name or, for a private model, set HF_TOKEN"
    except (errors.LocalEntryNotFoundError, errors.HTTPError) as error:
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        cause = (
            "has not been downloaded, and Hugging Face cannot be reached. Connect to a network"
            if response is None
            else f"was refused with status {response.status_code}. Check the name and HF_TOKEN"
        ) + ", or name a folder with a copy of the model"
    raise InputError(f"{source} {cause}.")


@contextlib.contextmanager
def _quiet(utils: ModuleType) -> Iterator[None]:
    """Keep the client's notices and retries from surrounding our one line."""
    level = utils.logging.get_verbosity()
    utils.logging.set_verbosity(logging.ERROR)
    try:
        with contextlib.nullcontext() if sys.stderr.isatty() else utils.disable_progress_bars():
            yield
    finally:
        utils.logging.set_verbosity(level)
