"""TF Serving's list of models, which we add to without disturbing what else it holds.

A server unloads any model that leaves the file, so no entry is ever removed. The text is edited
in place, since a protocol buffer keeps no comments.
"""

import os
import posixpath
import re
import textwrap
from collections.abc import Collection
from pathlib import Path

from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelConfig, ModelServerConfig

from export.locking import locked
from zoo import InputError, storage

NAME = "models.config"
# Comments, strings and brackets. The first two may hold any of the others.
_TOKEN = re.compile(r"""#.*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[{}<>]""")


def base_path(folder: Path, name: str, root: str | None) -> str:
    """Return a model's path as the server sees it. `root` is where it sees the folder."""
    return os.fsencode(posixpath.join(root or folder.resolve(), name)).decode(errors="replace")


def listed(folder: Path) -> dict[str, str]:
    """Return the path of each model in a folder's file, by name. A missing file lists none."""
    return {entry.name: entry.base_path for entry in _read(folder / NAME)[1]}


def write_models_config(
    folder: Path, names: list[str], root: str | None = None, replaced: Collection[str] = ()
) -> None:
    """List these models of a folder, beside those that its file has already.

    An entry that exists keeps all but its path, unless its name is in `replaced`.
    """
    with locked(folder):
        path = (folder / NAME).resolve()
        before, entries = _read(path)
        text = before if _brackets(before) else f"{before}\nmodel_config_list {{\n}}\n".lstrip()
        places = {entry.name: place for place, entry in enumerate(entries)}
        for name in names:
            entry = ModelConfig(name=name, model_platform="tensorflow")
            if name in places and name not in replaced:
                entry.CopyFrom(entries[places[name]])
            entry.base_path = base_path(folder, name, root)
            if name not in places:
                text = _appended(text, entry)
            elif entry != entries[places[name]]:
                text = _rewritten(text, places[name], entry)
        if text != before:
            storage.write_text(path, text)


def _read(path: Path) -> tuple[str, list[ModelConfig]]:
    try:
        text = path.read_text(encoding="utf-8") if path.exists() else ""
        config = text_format.Parse(text, ModelServerConfig())
    except (text_format.ParseError, UnicodeDecodeError) as error:
        raise InputError(
            f"{path} is no TF Serving model config ({str(error).rstrip('.')}), so the models "
            "cannot be added to it. Mend it, or move it away."
        ) from None
    if config.HasField("custom_model_config"):
        raise InputError(f"{path} holds a custom_model_config, not a list of models. Move it away.")
    return text, list(config.model_config_list.config)


def _brackets(text: str, depth: int = 1) -> list[int]:
    """The places of the brackets that open and close messages at a depth: 2 for the entries."""
    places, level = [], 0
    for token in _TOKEN.finditer(text):
        opens, closes = token[0] in "{<", token[0] in "}>"
        level += opens
        if level == depth and (opens or closes):
            places.append(token.start())
        level -= closes
    return places


def _appended(text: str, entry: ModelConfig) -> str:
    end = _brackets(text)[-1]
    return f"{text[:end].rstrip()}\n  config {_spelled(entry, [])}\n{text[end:]}"


def _rewritten(text: str, place: int, entry: ModelConfig) -> str:
    start, end = _brackets(text, depth=2)[2 * place :][:2]
    comments = [token for token in _TOKEN.findall(text, start, end) if token[0] == "#"]
    return text[:start] + _spelled(entry, comments) + text[end + 1 :]


def _spelled(entry: ModelConfig, comments: list[str]) -> str:
    lines = "\n".join([*comments, text_format.MessageToString(entry)])
    return f"{{\n{textwrap.indent(lines, ' ' * 4)}  }}"
