import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import helpers
from trainers.data.readers import Reader
from trainers.data.sources import open_data
from trainers.data.splits import Split
from trainers.settings import DataSettings
from zoo import InputError

X, Y = helpers.bars(41)


def opened(dataset, **flags):
    return open_data(DataSettings(dataset=dataset, **{"validation_fraction": 0} | flags))


def test_the_sample_is_balanced_and_named():
    data = opened("sample")
    assert data.class_names[9] == "Ankle boot"
    assert np.bincount(data.train.labels).tolist() == [600] * 10
    assert np.bincount(data.test.labels).tolist() == [100] * 10


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (X / 255, Y + 1),
        (X.astype("float32"), Y[:, None]),
        (X[..., 0].astype("int64"), np.eye(3)[Y]),
        (X.transpose(0, 3, 1, 2), np.array(["ant", "bee", "cat"])[Y]),
        (X, np.array([b"ant", b"bee", b"cat"])[Y]),
    ],
)
def test_npz_layouts_give_the_same_data(x, y, tmp_path):
    data = opened(helpers.write_npz(tmp_path / "a.npz", x_train=x, y_train=y, x_test=x, y_test=y))
    for split in (data.train, data.test):
        np.testing.assert_array_equal(split.reader.fetch(split.rows), X)
        np.testing.assert_array_equal(split.labels, Y)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_test": None}, "no y_test"),
        ({"y_train": Y[1:]}, "41 pictures and y_train has 40"),
        ({"y_test": np.full(13, 7)}, "label 7"),
        ({"y_train": Y / 2}, "not one class a picture"),
        ({"y_train": Y.astype(object)}, "never unpickled"),
        ({"y_train": Y * 0, "y_test": np.zeros(13)}, "single class"),
        ({"x_train": X / 127.5 - 1}, "runs from -1"),
        ({"x_train": X / 255}, "x_test runs from"),
        ({"x_test": X[:13] / 255}, "Save both alike"),
        ({"x_train": X / 240}, "x_train runs from 0 to 1.03"),
        ({"y_train": Y + 1, "y_test": np.eye(3)[1 + Y[:13] % 2]}, "one split's labels are one-hot"),
        ({"y_train": Y.astype("datetime64[D]")}, "not one class a picture"),
        ({"x_train": X * np.nan}, "nan"),
        ({"x_train": X.reshape(41, -1)}, r"shape \(41, 81\)"),
    ],
)
def test_a_bad_npz_is_refused_with_its_cause(changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        opened(helpers.write_npz(tmp_path / "a.npz", **changes))


def test_black_and_white_integers_and_names_in_bytes(tmp_path):
    x, names = np.uint8(X > 99), np.array(["é".encode(), b"\xe9", b"z"])
    path = helpers.write_npz(tmp_path / "a.npz", x_train=x, x_test=x[:13], class_names=names)
    data = opened(path)
    np.testing.assert_array_equal(data.train.reader.pixels, x * 255)
    assert data.class_names == ["é", r"\xe9", "z"]


def test_a_missing_or_damaged_file_is_named(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        opened(tmp_path / "a.npz")
    (tmp_path / "a.npz").write_text("hello")
    with pytest.raises(InputError, match="damaged"):
        opened(tmp_path / "a.npz")


def folder_labels(data, split):
    names = [split.reader.paths[row].split("/")[-2] for row in split.rows]
    return [unicodedata.normalize("NFC", n) for n in names], [
        data.class_names[y] for y in split.labels
    ]


def test_litter_and_missing_classes_shift_no_label(tmp_path):
    helpers.write_folder(tmp_path / "train", names=["a [1]", "b", "é"], suffix="PNG")
    helpers.write_folder(tmp_path / "val", names=["b", "b", "e\u0301"])
    helpers.write_folder(tmp_path / "train", names=["__MACOSX", ".ipynb_checkpoints", ".hidden"])
    (tmp_path / "train/0 empty").mkdir()
    data = opened(tmp_path)
    assert data.class_names == ["a [1]", "b", "é"]
    for split in (data.train, data.test):
        folders, labels = folder_labels(data, split)
        assert folders == labels and len(labels) == 18


def test_classes_may_be_called_train_and_test(tmp_path):
    data = opened(helpers.write_folder(tmp_path, names=["plane", "test", "train"]))
    assert data.class_names == ["plane", "test", "train"]


def test_chosen_classes_are_numbered_afresh(tmp_path):
    data = opened(helpers.write_folder(tmp_path), classes="c,a")
    folders, labels = folder_labels(data, data.train)
    assert folders == labels and data.class_names == ["a", "c"]
    with pytest.raises(InputError, match="no 'z'"):
        opened(tmp_path, classes="a,z")


def test_val_is_for_validation_when_there_is_a_test_folder(tmp_path):
    for split, count in (("train", 9), ("val", 6), ("test", 3)):
        helpers.write_folder(tmp_path / split, count)
    assert list(map(len, opened(tmp_path, validation_fraction=0.1).splits().values())) == [9, 6, 3]


def test_a_held_out_test_split_is_announced_and_the_same_for_every_seed(tmp_path, capsys):
    helpers.write_folder(tmp_path, 30)
    one, other = (opened(tmp_path, seed=seed, validation_fraction=0.25) for seed in (1, 2))
    assert "holding out 6 pictures" in capsys.readouterr().out
    np.testing.assert_array_equal(one.test.rows, other.test.rows)
    assert sorted(np.concatenate([s.rows for s in one.splits().values()])) == list(range(30))


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({".": [".", ".", "."]}, "no sub-folders with pictures"),
        ({"photos": "abc"}, "photos holds the classes"),
        ({"train": "abc", "val": "abz"}, "class 'z'"),
        ({".": "abc", "val": "abc"}, "val/ but no train/"),
    ],
)
def test_a_bad_folder_is_refused_with_its_cause(layout, message, tmp_path):
    for split, names in layout.items():
        helpers.write_folder(tmp_path / split, 3, names)
    with pytest.raises(InputError, match=message):
        opened(tmp_path)


@given(st.lists(st.integers(1, 40), min_size=2, max_size=6), st.integers(0, 200), st.integers(0, 9))
def test_a_subset_has_every_class_and_keeps_their_proportions(sizes, extra, seed):
    whole = Split.whole(Reader(), np.repeat(np.arange(len(sizes)), sizes))
    part, rest = whole.divide(len(sizes) + extra, seed)
    assert sorted([*part.rows, *rest.rows]) == list(range(len(whole)))
    counts = np.bincount(part.labels)
    assert len(counts) == len(sizes) and counts.all()
    assert ((counts - 1) / sizes).max() <= (counts / sizes).min()
