"""Held out means unseen: whatever happens to a data set's names, order and copies."""

import io
import shutil

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import zoo
from export.data import copies
from export.data.readers import Reader
from export.data.splits import Split
from tests import helpers
from trainers.data import holdout, sources
from trainers.probe import probe
from trainers.probing import separability
from trainers.settings import DataSettings, ProbeSettings

pytestmark = pytest.mark.usefixtures("unexported", "bare")

class_sizes = st.lists(st.integers(1, 60), min_size=2, max_size=6)


def random_split(sizes, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    contents = np.random.default_rng(seed).integers(-(2**63), 2**63, len(labels))
    return Split(Reader(), np.arange(len(labels)), labels, None, contents)


def opened(dataset, **flags):
    return sources.open_data(DataSettings(dataset=dataset, **flags).data_spec())


def scenes(count, seed=0):
    """Smooth colour pictures that look nothing like each other."""
    coarse = np.random.default_rng(seed).integers(0, 256, (count, 5, 5, 3), np.uint8)
    return [Image.fromarray(each).resize((40, 40)) for each in coarse]


def write_scenes(root, pictures, name="{}.png", **options):
    for number, picture in enumerate(pictures):
        (root / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        picture.save(root / "ab"[number % 2] / name.format(number), **options)
    return root


def numbers(split):
    """Which of the scenes a split's files show."""
    return {split.reader.name(row).split("/")[-1].split(".")[0] for row in split.rows}


@given(class_sizes, st.integers(0, 99))
def test_every_class_of_two_or_more_is_on_both_sides(sizes, seed):
    split = random_split(sizes, seed)
    tested = np.bincount(split.labels, holdout.tested(split, 0.2))
    assert ((tested > 0) == (np.array(sizes) > 1)).all() and (tested < sizes).all()
    assert (tested <= np.ceil(0.3001 * np.array(sizes))).all()


@given(class_sizes, st.integers(0, 99))
def test_order_names_and_other_classes_move_no_picture(sizes, seed):
    split = random_split(sizes, seed)
    tested = set(split.contents[holdout.tested(split, 0.2)])
    others = split.take(np.random.default_rng(seed).permutation(len(split)))
    others = others.take(others.labels > 0)
    renamed = Split(others.reader, others.rows, 9 - others.labels, None, others.contents)
    assert set(renamed.contents[holdout.tested(renamed, 0.2)]) == tested & set(others.contents)


def test_in_large_classes_more_pictures_move_none_of_the_others():
    split = random_split([600, 900], 0)
    some = np.random.default_rng(1).random(len(split)) < 0.7
    before, after = holdout.tested(split.take(some), 0.2), holdout.tested(split, 0.2)
    np.testing.assert_array_equal(before, after[some])
    assert 0.17 < after.mean() < 0.23


@given(class_sizes, st.integers(0, 99))
def test_a_barred_picture_is_never_tested(sizes, seed):
    split = random_split(sizes, seed)
    barred = np.random.default_rng([seed, 1]).random(len(split)) < 0.8
    tested = holdout.tested(split, 0.2, split.contents[barred])
    assert not (tested & barred).any()
    assert {n for n in split.labels[~barred] if sizes[n] > 1} == set(split.labels[tested])


def test_fingerprints_are_those_that_stored_stacks_hold():
    picture = tf.reshape(tf.cast(tf.range(48), tf.uint8), (1, 4, 4, 3))
    assert copies.fingerprints(picture).numpy().tolist() == [-892414305677637021]


def test_copies_share_a_side_though_renamed_resized_or_recompressed(tmp_path):
    pictures = scenes(60)
    write_scenes(tmp_path, pictures)
    write_scenes(tmp_path, pictures, "{}. (1).bmp")
    write_scenes(tmp_path, pictures, "{}.jpg", quality=70)
    write_scenes(tmp_path, [each.resize((61, 61)) for each in pictures], "{}.large.webp")
    splits = opened(tmp_path).splits().values()
    assert sum(len(numbers(split)) for split in splits) == 60
    assert [len(split) for split in splits] == [4 * len(numbers(split)) for split in splits]


def test_pictures_that_all_look_alike_are_still_divided(tmp_path):
    part = np.asarray(scenes(1)[0]) // 2
    noise = np.random.default_rng(0).integers(0, 3, (60, *part.shape), np.uint8)
    data = opened(write_scenes(tmp_path, list(map(Image.fromarray, part + noise))))
    assert set(data.test.labels) == {0, 1} and 6 <= len(data.test) <= 18


@pytest.mark.parametrize("masks", [False, True])
def test_a_picture_is_the_same_in_a_file_and_in_any_array(masks, tmp_path):
    images = np.stack(scenes(18))
    images = np.uint8(images > 127) * 255 if masks else images
    folder = opened(write_scenes(tmp_path / "folder", map(Image.fromarray, images)))
    others = [images > 0, images // 255] if masks else [(images - [120, 110, 100]) / [60, 50, 40]]
    for x in (images, images / 255, *others):
        np.savez(tmp_path / "a.npz", x_train=x, y_train=np.arange(18) % 2)
        assert set(opened(tmp_path / "a.npz").test.contents) == set(folder.test.contents)


def test_the_frames_of_a_fixed_camera_are_no_copies(tmp_path):
    places = np.stack(scenes(6)).repeat(2, 0) // 2
    for seed, (split, count) in enumerate((("train", 12), ("test", 3))):
        frames = np.tile(places, (count, 1, 1, 1))
        frames += np.random.default_rng(seed).integers(0, 4, frames.shape, np.uint8)
        write_scenes(tmp_path / split, map(Image.fromarray, frames))
    data = opened(tmp_path, validation_fraction=0)
    assert (len(data.train), len(set(data.test.identities))) == (144, 36)


def test_pictures_that_the_users_splits_share_are_counted_and_not_trained_on(tmp_path, capsys):
    pictures = scenes(50)
    write_scenes(tmp_path / "train", pictures[:40])
    write_scenes(tmp_path / "test", pictures[34:], "{}.jpg", quality=90)
    data = opened(tmp_path, validation_fraction=0)
    assert "6 of the 16 test pictures are among the training" in capsys.readouterr().out
    assert (numbers(data.train), len(data.test)) == (set(map(str, range(34))), 16)


def test_a_test_split_that_repeats_the_training_split_gives_way_to_a_true_one(tmp_path):
    x, y = helpers.bars(41)
    data = opened(helpers.write_npz(tmp_path / "a.npz", x_test=x, y_test=y), validation_fraction=0)
    assert sorted([*data.train.rows, *data.test.rows]) == list(range(41))


def test_a_picture_in_two_classes_is_not_scored(tmp_path, capsys):
    write_scenes(tmp_path, scenes(30))
    for path in list(tmp_path.glob("a/*"))[:12]:
        shutil.copy(path, tmp_path / "b")
    data = opened(tmp_path)
    assert "more than one class: 12" in capsys.readouterr().out
    assert len(data.test) == len(numbers(data.test) - numbers(data.train))
    assert not any((tmp_path / f"a/{n}.png").exists() for n in numbers(data.test) if int(n) % 2)


def test_few_examples_of_a_large_folder_are_chosen_without_decoding_it_all(tmp_path):
    helpers.write_folder(tmp_path, 150)
    source = sources.open_source(DataSettings(dataset=tmp_path, max_examples=9).data_spec())
    data = opened(tmp_path, max_examples=9)
    assert len(source.train) < 50 and len(data.train) == 9 and set(data.test.labels) == {0, 1, 2}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("seen")
    helpers.train_tiny(write_scenes(root / "data", scenes(40)), root / "run", max_layers=1)
    return root / "run"


def test_a_stack_carries_its_training_pictures_wherever_it_goes(run, tmp_path):
    stack = zoo.load(run)
    stack.up_to(1, heads=[]).frozen().save(tmp_path / "copy.keras")
    expected = np.sort(opened(run.parent / "data", validation_fraction=0.1).train.contents)
    np.testing.assert_array_equal(zoo.load(tmp_path / "copy.keras").trained_on, expected)


def test_no_later_split_holds_what_a_model_or_its_base_trained_on(run, tmp_path):
    seen = zoo.load(run).trained_on
    old = sorted((run.parent / "data").glob("*/*"))
    # The user's own test split takes some of the old pictures, under new class names.
    for number, path in enumerate(old):
        folder = tmp_path / "data" / ("test" if number % 2 else "train") / f"new {path.parent.name}"
        folder.mkdir(parents=True, exist_ok=True)
        Image.open(path).save(folder / f"{number}.bmp")
    for number, picture in enumerate(scenes(20, seed=1)):
        picture.save(tmp_path / f"data/train/new {'ab'[number % 2]}/more {number}.png")
    above = helpers.train_tiny(tmp_path / "data", tmp_path / "above", base=run, max_layers=1)
    assert set(seen) < set(above.trained_on)
    assert helpers.metrics(tmp_path / "above")["examples"]["test"] < 10

    settings = ProbeSettings(model=tmp_path / "above", dataset=run.parent / "data")
    data = separability._unseen_data(above, settings)
    held = np.concatenate([split.contents for split in (data.test, data.validation) if split])
    assert len(held) and not np.isin(held, above.trained_on).any()


def test_with_nothing_unseen_there_is_no_score(run, tmp_path, capsys):
    data = opened(run.parent / "data", validation_fraction=0.1)
    pictures = [
        np.asarray(Image.open(io.BytesIO(f))) for f in data.train.reader.fetch(data.train.rows)
    ]
    np.savez(tmp_path / "seen.npz", x_train=pictures, y_train=data.train.labels)
    with pytest.raises(zoo.InputError, match="none is left to test on"):
        probe(ProbeSettings(model=run, dataset=tmp_path / "seen.npz", output=tmp_path))
    helpers.train_tiny(tmp_path / "seen.npz", tmp_path / "above", base=run, max_layers=1)
    assert helpers.metrics(tmp_path / "above")["layers"][-1]["accuracy"] is None
    assert "There is no test score" in capsys.readouterr().out


def test_a_probe_takes_the_runs_own_data_or_asks(run, tmp_path, capsys):
    probe(ProbeSettings(model=run, output=tmp_path, probes="nearest_neighbour"))
    assert (
        f"Tested on {helpers.metrics(run)['examples']['test']} pictures" in capsys.readouterr().out
    )
    with pytest.raises(zoo.InputError, match="Give --dataset"):
        probe(ProbeSettings(model="mnist_cdbn", output=tmp_path))


def test_other_pictures_under_the_same_names_and_sizes_are_noticed(tmp_path):
    helpers.train_tiny(
        write_scenes(tmp_path / "data", scenes(20), "{}.bmp"),
        tmp_path / "run",
        max_layers=1,
        cache_gb=0,
    )
    write_scenes(tmp_path / "data", scenes(20, seed=1), "{}.bmp")
    with pytest.raises(zoo.InputError, match="contents have changed"):
        helpers.train_tiny(tmp_path / "data", tmp_path / "run", max_layers=1, cache_gb=0)
