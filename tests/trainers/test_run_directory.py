"""A run fails before it reads any data where it can, and replaces nothing of the user's."""

import shutil
import types

import pytest

import zoo
from tests import helpers
from tests.helpers import metrics, train_tiny
from trainers.data import sources
from trainers.probe import probe
from trainers.settings import GreedySettings, ProbeSettings
from trainers.wiring.stored import path_for

pytestmark = pytest.mark.usefixtures("unexported")


@pytest.fixture
def unread(monkeypatch):
    monkeypatch.setattr(sources, "open_source", lambda *_: pytest.fail("The data was opened."))


@pytest.mark.parametrize(
    "name",
    ["report.html", "bases_2.png", "samples.png", "run.json", ".lock", "export/layer_2/1/mine.pb"],
)
def test_a_file_of_the_users_stops_a_new_run(name, tmp_path, unread):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(zoo.InputError, match="--overwrite"):
        train_tiny("sample", tmp_path)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / name]
    assert (tmp_path / name).read_text() == '{"mine": 1}'


def test_overwrite_replaces_them_once_and_reads_none_as_the_runs(tiny_npz, tmp_path):
    (tmp_path / "checkpoints").mkdir()
    for name in ("report.html", "metrics.json", "stack.keras", "checkpoints/latest.npz", "notes"):
        (tmp_path / name).write_text("mine")
    (tmp_path / "report.html").chmod(0o600)
    train_tiny(tiny_npz, tmp_path, max_layers=1, overwrite=True)
    assert len(metrics(tmp_path)["layers"]) == 1 and (tmp_path / "notes").read_text() == "mine"
    assert (tmp_path / "report.html").stat().st_mode & 0o777 == 0o600
    assert "--overwrite=false" in (tmp_path / "flags.cfg").read_text()


def test_a_probe_replaces_only_its_own_files(tmp_path, unread):
    (tmp_path / "probe.csv").write_text("mine")
    with pytest.raises(zoo.InputError, match="--overwrite"):
        probe(ProbeSettings(model="mnist_cdbn", dataset="sample", output=tmp_path))


def test_a_small_disk_is_refused_before_the_data_is_opened(tmp_path, monkeypatch, unread):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=10**7))
    with pytest.raises(zoo.InputError, match="has 10 MB free"):
        train_tiny("sample", tmp_path, image_size=9, widths="256,256")


def test_flags_that_contradict_a_run_are_refused_before_the_data_is_opened(tmp_path, unread):
    run = shutil.copytree(helpers.ROOT / "tests/fixtures/format_1/folder", tmp_path / "run")
    with pytest.raises(zoo.InputError, match=r"--batch_size=8 \(now 4\)"):
        train_tiny("photos", run, batch_size=4)


def test_each_seed_finds_its_own_default_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    usual = tmp_path / "runs/greedy-sample"
    assert path_for(GreedySettings(seed=3)) == usual
    usual.mkdir(parents=True)
    (usual / "flags.cfg").write_text("--seed=3\n")
    assert path_for(GreedySettings(seed=3)) == usual
    assert path_for(GreedySettings(seed=0)) == tmp_path / "runs/greedy-sample-seed0"


def test_a_run_inside_its_own_data_resumes_after_a_probe(tmp_path, monkeypatch):
    monkeypatch.chdir(helpers.write_folder(tmp_path, 30))
    train_tiny(".", "runs/mine", max_layers=1)
    probe(ProbeSettings(model="runs/mine", probes="nearest_neighbour"))
    assert train_tiny(".", "runs/mine", max_layers=1).class_names == ["a", "b", "c"]
