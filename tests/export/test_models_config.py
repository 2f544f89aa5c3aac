"""Our models join those that a server has already."""

import concurrent.futures

import pytest
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from export import destination, publish
from export.models_config import listed, write_models_config
from tests import helpers
from zoo import InputError

THEIRS = """# Ask Ann before changing { this }.
model_config_list {
  config { name: "spam" base_path: '/srv/#spam}' model_platform: "tensorflow" }  # Filter
  config <
    name: "layer_1"  # Pinned
    base_path: "/old/layer_1"
    model_version_policy { specific { versions: 1 } }
    version_labels { key: "stable" value: 1 }
  >
  # More to come
}  # The end
"""


def entries(folder):
    config = text_format.Parse((folder / "models.config").read_text(), ModelServerConfig())
    return list(config.model_config_list.config)


def test_other_models_policies_labels_and_comments_survive(tmp_path):
    (tmp_path / "models.config").write_text(THEIRS)
    spam, ours = entries(tmp_path)
    write_models_config(tmp_path, ["layer_2", "layer_1"], "/models")
    ours.base_path = "/models/layer_1"
    assert entries(tmp_path)[:2] == [spam, ours]
    assert listed(tmp_path)["layer_2"] == "/models/layer_2"
    text = (tmp_path / "models.config").read_text()
    assert text.startswith(THEIRS[: THEIRS.index("<")])
    assert all(comment in text for comment in ("# Pinned", "# More to come", "# The end"))


@pytest.mark.parametrize(
    ("text", "others"),
    [
        ("", []),
        ("# Nothing yet", []),
        ("model_config_list: {}", []),
        ('model_config_list: {config: [{name: "b"}, {name: "a"}],}', ["b"]),
    ],
)
def test_every_spelling_of_the_file_is_added_to(text, others, tmp_path):
    (tmp_path / "models.config").write_text(text)
    write_models_config(tmp_path, ["a", "z"], "/m")
    assert listed(tmp_path) == dict.fromkeys(others, "") | {"a": "/m/a", "z": "/m/z"}


def test_a_growing_run_unlists_nothing(tmp_path):
    write_models_config(tmp_path, ["layer_1", "layer_2", "ensemble", "early_exit"])
    before = entries(tmp_path)
    write_models_config(tmp_path, ["layer_1", "layer_2", "layer_3"])
    assert entries(tmp_path)[:-1] == before


def test_writers_lose_none_of_each_others_models(tmp_path):
    names = [f"model_{number}" for number in range(24)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: write_models_config(tmp_path, [name]), names))
    assert set(listed(tmp_path)) == set(names)


@pytest.mark.parametrize(
    ("text", "mode", "cause"),
    [
        ("model_config_list {", 0o644, "is no TF Serving model config.*Mend it"),
        (THEIRS, 0o644, "lists another layer_1, at /old/layer_1.*--overwrite"),
        ("", 0o444, "is read-only.*--overwrite"),
    ],
    ids=["malformed", "name taken", "read-only"],
)
def test_a_file_that_cannot_be_merged_is_refused_before_any_export(text, mode, cause, tmp_path):
    (path := tmp_path / "models.config").write_text(text)
    path.chmod(mode)
    with pytest.raises(InputError, match=cause):
        publish.publish_stack(helpers.random_stack(), tmp_path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == text


def test_an_overwritten_entry_keeps_no_policy_of_the_other_model(tmp_path):
    (tmp_path / "models.config").write_text(THEIRS)
    replaced = destination.check(tmp_path, ["layer_1"], None, overwrite=True)
    write_models_config(tmp_path, ["layer_1"], None, replaced)
    spam, ours = entries(tmp_path)
    assert spam.name == "spam" and ours.base_path == str(tmp_path / "layer_1")
    assert not ours.HasField("model_version_policy") and not ours.version_labels
