import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from export.data.readers import Reader
from export.data.splits import Split
from tests import helpers
from trainers.data.sources import open_data, open_source
from trainers.settings import DataSettings
from zoo import InputError, outputs

X, Y = helpers.bars(41)


def opened(dataset, **flags):
    return open_data(
        DataSettings(dataset=dataset, **{"validation_fraction": 0} | flags).data_spec()
    )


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
    arrays = {"x_train": x[:30], "y_train": y[:30], "x_test": x[30:], "y_test": y[30:]}
    data = opened(helpers.write_npz(tmp_path / "a.npz", **arrays))
    for split, rows in ((data.train, slice(30)), (data.test, slice(30, None))):
        np.testing.assert_array_equal(split.reader.fetch(split.rows), X[rows])
        np.testing.assert_array_equal(split.labels, Y[rows])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_test": None}, "no y_test"),
        ({"y_train": Y[1:]}, "41 pictures and y_train has 40"),
        ({"y_test": np.full(13, 7)}, "label 7"),
        ({"y_train": Y / 2}, "not one class a picture"),
        ({"y_train": Y.astype(object)}, "never unpickled"),
        ({"y_train": Y * 0, "y_test": np.zeros(13)}, "single class"),
        ({"x_test": X[:13] / 127.5 - 1}, r"x_test\[0\]: it runs from -"),
        ({"x_train": X * 16.0}, "not the training pictures' scale"),
        ({"y_val": Y}, "no x_val"),
        ({"class_names": list("aab")}, "'a' twice"),
        ({"y_train": Y.astype(str), "y_test": Y[:13].astype(str), "class_names": ["a"]}, "1 names"),
        ({"y_train": Y + 1, "y_test": np.eye(3)[1 + Y[:13] % 2]}, "one split's labels are one-hot"),
        ({"y_train": Y.astype("datetime64[D]")}, "not one class a picture"),
        ({"x_train": X * np.nan}, "NaN"),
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
    helpers.write_folder(tmp_path / "val", names=["b", "b", "e\u0301"], seed=1)
    helpers.write_folder(tmp_path / "train", names=["__MACOSX", ".ipynb_checkpoints", ".hidden"])
    (tmp_path / "train/0 empty").mkdir()
    data = opened(tmp_path)
    assert data.class_names == ["a [1]", "b", "é"]
    for split in (data.train, data.test):
        folders, labels = folder_labels(data, split)
        assert folders == labels and set(labels) == set(data.class_names)
    assert len(data.train) + len(data.test) == 36 and 18 < len(data.test) <= 20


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
        helpers.write_folder(tmp_path / split, count, seed=count)
    assert list(map(len, opened(tmp_path, validation_fraction=0.1).splits().values())) == [9, 6, 3]


def test_a_held_out_test_split_is_announced_and_the_same_for_every_seed(tmp_path, capsys):
    helpers.write_folder(tmp_path, 30)
    one, other = (opened(tmp_path, seed=seed, validation_fraction=0.25) for seed in (1, 2))
    assert f"holding out {len(one.test)} pictures" in capsys.readouterr().out
    np.testing.assert_array_equal(one.test.rows, other.test.rows)
    assert sorted(np.concatenate([s.rows for s in one.splits().values()])) == list(range(30))


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({".": [".", ".", "."]}, "no sub-folders with pictures"),
        ({"photos": "abc"}, "photos holds the classes"),
        ({"train": "abc", "val": "abz"}, "class 'z'"),
        ({".": "abc", "val": "abc"}, "val/ but no train/"),
        ({"entrenamiento": "abc", "prueba": "abc"}, "unclear which are the classes"),
        ({"a/a": "xyz", "b/b": "xyz", "c": "..."}, "unclear which are the classes"),
        ({"seg_train": "abc", "seg_pred": "..."}, "unclear which are the classes"),
        ({f"fold{n}": "abc" for n in range(5)}, "unclear which are the classes"),
        ({"train_a": "abc", "train_b": "abc", "test": "abc"}, "both train_a and train_b"),
        ({".": ["train_images", "train_images", "test_images"]}, "no sub-folders with pictures"),
    ],
)
def test_a_bad_folder_is_refused_with_its_cause(layout, message, tmp_path):
    for split, names in layout.items():
        helpers.write_folder(tmp_path / split, 3, names)
    with pytest.raises(InputError, match=message):
        opened(tmp_path)


@pytest.mark.parametrize(
    "folders",
    [
        ("seg_train", "seg_test", "seg_pred"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("Training Set", "TestSet"),
        ("train2017", "val2017"),
        ("trainset", "holdout"),
        ("trainval", "test"),
        ("train", "eval", "train_augmented"),
    ],
)
def test_splits_are_found_under_other_names(folders, tmp_path):
    for seed, (name, count) in enumerate(zip(folders, (9, 6, 3), strict=False)):
        helpers.write_folder(tmp_path / name, count, seed=seed)
    data = opened(tmp_path)
    assert (data.class_names, len(data.train), len(data.test)) == (["a", "b", "c"], 9, 6)


def test_folders_that_only_sound_like_the_test_split_are_ignored_aloud(tmp_path, capsys):
    layout = {"train": "abc", "valid": "abc", "test1": ["unknown"] * 3, "val_easy": "abc"}
    for seed, (name, classes) in enumerate(layout.items()):
        helpers.write_folder(tmp_path / name, 6, classes, seed=seed)
    assert "/valid/" in opened(tmp_path).test.reader.name(0)
    assert capsys.readouterr().out.count("Ignoring") == 2


@pytest.mark.parametrize("splits", [("train", "test"), ("train_set", "test_set")])
def test_splits_may_lie_inside_the_classes(splits, tmp_path):
    for seed, (split, count) in enumerate(zip(splits, (9, 6), strict=True)):
        helpers.write_folder(tmp_path, count, [f"{name}/{split}" for name in "abc"], seed=seed)
    (tmp_path / "a/cover.png").touch()
    data = opened(tmp_path)
    assert (data.class_names, len(data.train), len(data.test)) == (["a", "b", "c"], 9, 6)


@pytest.mark.parametrize(
    "names",
    [("freight_train", "test_tube", "bus"), ("valid", "invalid", "x"), ("a_train", "b_train", "c")],
)
def test_classes_that_sound_like_splits_stay_classes(names, tmp_path):
    assert opened(helpers.write_folder(tmp_path, names=names)).class_names == sorted(names)


def test_naming_the_classes_settles_an_unclear_layout(tmp_path):
    for seed, name in enumerate(("cat", "dog")):
        helpers.write_folder(tmp_path / name, 6, ["front", "side", "top"], seed=seed)
    assert opened(tmp_path, classes="cat,dog").class_names == ["cat", "dog"]


def test_a_class_is_found_however_its_accents_are_typed(tmp_path):
    helpers.write_folder(tmp_path, names=["caf\u00e9", "b", "c"])
    assert opened(tmp_path, classes="cafe\u0301,b").class_names == ["b", "caf\u00e9"]


def test_no_link_gives_a_picture_a_second_class(tmp_path, capsys):
    root = helpers.write_folder(tmp_path / "data", names=["cat", "dog", "dog"])
    outside = helpers.write_folder(tmp_path / "pool", 3, ["x", "y", "z"], seed=1)
    links = {
        "cat/up": "..",
        "cat/dogs": "../dog",
        "cat/one.png": "../dog/1.png",
        "kitten": "cat",
        "cat/own.png": outside / "x/0.png",
        "cat/both.png": outside / "y/1.png",
        "dog/both.png": outside / "y/1.png",
    }
    for link, target in links.items():
        (root / link).symlink_to(target)
    data = open_source(DataSettings(dataset=root).data_spec())
    assert data.class_names == ["cat", "dog"]
    assert np.bincount(data.train.labels).tolist() == [7, 12]
    assert "through a link" in capsys.readouterr().out


def test_other_files_are_counted_and_our_own_are_never_data(tmp_path, capsys):
    helpers.write_folder(tmp_path)
    picture = (tmp_path / "a/0.png").read_bytes()
    with outputs.writing(tmp_path / "generated/sample_1.png") as draft:
        draft.write_bytes(picture)
    older = "runs/x/run.json runs/x/flags.cfg runs/x/bases_1.png runs/p/probe.csv runs/p/probe.png"
    for name in (*older.split(), "a/0.png.completed.png", "a/notes.txt", "b/boxes.xml"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(picture)
    data = open_source(DataSettings(dataset=tmp_path).data_spec())
    assert (data.class_names, len(data.train)) == (["a", "b", "c"], 18)
    assert "Left out 2 files of a kind that is no picture" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("labels", "names", "expected"),
    [
        (["zero", "one", "two"], ["zero", "one", "two"], ["zero", "one", "two"]),
        (["zero", "one", "two"], ["Two", "Zero", "Four", "One"], ["Zero", "One", "Two"]),
        (["10", "2", "1"], ["one", "two", "ten"], ["ten", "two", "one"]),
        ([7, -1, 3], ["low", "middle", "high"], ["high", "low", "middle"]),
    ],
)
def test_each_label_gets_its_own_name(labels, names, expected, tmp_path):
    y = np.array(labels)[Y]
    path = helpers.write_npz(tmp_path / "a.npz", y_train=y, y_test=y[:13], class_names=names)
    data = opened(path)
    assert [data.class_names[label] for label in data.train.labels[:3]] == expected


def test_text_labels_that_class_names_lacks_are_refused(tmp_path):
    y = np.array(["n3", "n1", "n2"])[Y]
    path = helpers.write_npz(tmp_path / "a.npz", y_train=y, y_test=y[:13], class_names=list("abc"))
    with pytest.raises(InputError, match="unclear which name is whose"):
        opened(path)


@pytest.mark.parametrize(
    "keys", [("x_val", "y_val"), ("X_valid", "Y_valid"), ("val_images", "val_labels")]
)
def test_an_npz_may_have_a_validation_split(keys, tmp_path, capsys):
    more = dict(zip(keys, helpers.bars(7, seed=2), strict=True))
    path = helpers.write_npz(tmp_path / "a.npz", x_extra=X, **more)
    assert list(map(len, opened(path, validation_fraction=0.1).splits().values())) == [41, 7, 13]
    assert "Ignoring x_extra" in capsys.readouterr().out


def test_a_mistyped_or_ambiguous_name_is_not_guessed_at(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("photos", "sample"):
        helpers.write_folder(tmp_path / name, 6)
    for name, message in {
        "phtos/": r"does not exist. Did you mean photos\?",
        "mnist/": "does not exist",
        "photos/cats": "does not exist",
        "sample": r"--dataset=\./sample",
    }.items():
        with pytest.raises(InputError, match=message):
            opened(name)
    assert opened("./sample").class_names == ["a", "b", "c"]


@given(st.lists(st.integers(1, 40), min_size=2, max_size=6), st.integers(0, 200), st.integers(0, 9))
def test_a_subset_has_every_class_and_keeps_their_proportions(sizes, extra, seed):
    whole = Split.whole(Reader(), np.repeat(np.arange(len(sizes)), sizes))
    part, rest = whole.divide(len(sizes) + extra, seed)
    assert sorted([*part.rows, *rest.rows]) == list(range(len(whole)))
    counts = np.bincount(part.labels)
    assert len(counts) == len(sizes) and counts.all()
    assert ((counts - 1) / sizes).max() <= (counts / sizes).min()
