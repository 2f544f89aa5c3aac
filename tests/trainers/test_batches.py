import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from export.data import crops, decoding
from export.data.cache import Cache
from export.data.readers import Arrays, Files
from export.data.splits import Split
from export.data.survey import Survey
from export.data.views import evaluation_batches
from tests import helpers, pictures
from trainers.data import augment, holdout
from trainers.data.batches import TrainingBatches
from trainers.data.options import Augmentation, DataSpec
from trainers.data.sources import open_source
from zoo import InputError
from zoo.pictures.view import View

IMAGES, _ = helpers.bars(10)
NUMBERED = Split(
    Arrays(IMAGES), np.arange(10), np.arange(10), np.tile(np.int32([9, 9, 0]), (10, 1))
)


def gathered(dataset):
    return [np.stack(part) for part in zip(*dataset.as_numpy_iterator(), strict=True)]


def test_each_epoch_has_every_picture_and_flips_those_the_last_did_not():
    batches = TrainingBatches(NUMBERED, View(9, 9, 1), Augmentation(shift=0, flip=True), 4, 0)
    images, labels = gathered(batches.dataset(range(6)))
    images, labels = images.reshape(2, 12, 9, 9, 1), labels.reshape(2, 12)
    assert sorted(labels[0, :10]) == sorted(labels[1, :10]) == list(range(10))
    assert list(labels[0]) != list(labels[1])
    first, second = (images[epoch, np.argsort(labels[epoch, :10])] for epoch in (0, 1))
    np.testing.assert_array_equal(first, second[:, :, ::-1])


@pytest.mark.parametrize("random_crop", [False, True])
def test_a_restart_or_a_share_sees_the_same_batches(random_crop):
    settings = Augmentation(shift=2, flip=True, random_crop=random_crop)
    batches = TrainingBatches(NUMBERED, View(9, 9, 1), settings, 4, 7)
    whole, part = batches.dataset(range(7)), batches.dataset(range(2, 7), slice(1, 4))
    for everything, some in zip(gathered(whole), gathered(part), strict=True):
        np.testing.assert_array_equal(everything[2:, 1:], some)


def test_shifts_reach_each_way_onto_black():
    noise = np.array([[0.0, 0.999], [0.5, 0.5]], "float32")
    moved = augment.shift(tf.constant(IMAGES[:2]), noise, 2).numpy()
    np.testing.assert_array_equal(moved[0], np.pad(IMAGES[0, :-2, 2:], [(2, 0), (0, 2), (0, 0)]))
    np.testing.assert_array_equal(moved[1], IMAGES[1])


@given(st.integers(1, 3000), st.integers(1, 3000), st.integers(0, 999))
def test_a_crop_lies_inside_and_has_a_modest_ratio(height, width, seed):
    noise = np.random.default_rng(seed).random((1, crops.NOISE))
    corner, extent = crops.boxes(np.array([[height, width]]), noise).reshape(2, 2)
    assert (
        (corner >= 0).all() and (extent >= 1).all() and (corner + extent <= [height, width]).all()
    )
    assert extent.max() - 0.5 <= 4 / 3 * (extent.min() + 0.5)


def test_crop_areas_run_from_a_twelfth_to_the_whole():
    noise = np.random.default_rng(0).random((400, crops.NOISE))
    areas = crops.boxes(np.full((400, 2), 300), noise)[:, 2:].prod(1) / 300**2
    assert 0.079 < areas.min() < 0.1 and areas.max() > 0.9


def decoded(folder, view, random_crop=False, cache_gb=1.0):
    settings, options = DataSpec(str(folder), validation_fraction=0), (cache_gb, folder)
    data = decoding.decoded(open_source(settings), view, random_crop, *options)
    return decoding.decoded(holdout.divided(data, settings), view, random_crop, *options)


@pytest.mark.parametrize("random_crop", [False, True])
@pytest.mark.parametrize("channels", [1, 3])
def test_the_cache_gives_the_same_pixels_as_the_files(tmp_path, random_crop, channels):
    for side, suffix in ((15, "jpg"), (40, "jpeg"), (12, "png")):
        helpers.write_folder(tmp_path, 6, side=side, suffix=suffix)
    view, results = View(8, 8, channels, 0.9), []
    for cache_gb in (1, 0):
        data = decoded(tmp_path, view, random_crop, cache_gb)
        assert isinstance(data.train.reader, Cache) == bool(cache_gb)
        batches = TrainingBatches(data.train, view, Augmentation(1, random_crop=random_crop), 5, 0)
        evaluation = evaluation_batches(data.test, view, 3)
        results.append(gathered(batches.dataset(range(6))) + gathered(evaluation))
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("cache_gb", [1, 0])
def test_unreadable_pictures_are_named_skipped_and_counted(tmp_path, capsys, cache_gb):
    helpers.write_folder(tmp_path / "train", 30)
    helpers.write_folder(tmp_path / "val", 3, seed=1)
    (tmp_path / "train/a/0.png").write_bytes(helpers.encode(IMAGES[0], "JPEG")[:-30])
    (tmp_path / "train/b/gone.png").symlink_to("nowhere")
    view = View(12, 12, 3)
    data = decoded(tmp_path, view, cache_gb=cache_gb)
    output = capsys.readouterr().out
    assert data.skipped == 2
    assert "a/0.png: the file is damaged" in output and "b/gone.png: No such file" in output
    images, labels = (part[0] for part in gathered(evaluation_batches(data.train, view, 29)))
    np.testing.assert_array_equal(images.reshape(29, 3, -1).mean(2).argmax(1), labels)


def test_too_many_unreadable_pictures_stop_the_run(tmp_path):
    helpers.write_folder(tmp_path, 30)
    for path in sorted(tmp_path.glob("*/*.png"))[::3]:
        path.write_bytes(b"")
    with pytest.raises(InputError, match="too many"):
        decoded(tmp_path, View(12, 12, 3))


@pytest.mark.parametrize(
    ("name", "shape"),
    [("JPEG turned", (50, 37, 3)), ("TIFF L", (37, 50, 1)), ("BMP L", (37, 50, 1))],
)
def test_the_survey_sees_pictures_upright_and_grey_as_grey(name, shape, tmp_path):
    paths = pictures.write(tmp_path, {name: pictures.SAMPLES[name], "empty": b""})
    assert Survey(Split.whole(Files(paths), np.zeros(2))).shapes == [shape]


def test_balance_draws_small_classes_as_often_as_large_ones_up_to_a_limit():
    labels = np.repeat([0, 1, 2], [200, 40, 2])
    split = Split.whole(Arrays(np.zeros((242, 1, 1, 1), np.uint8)), labels)

    def drawn(balance):
        batches = TrainingBatches(split, View(1, 1, 1), Augmentation(balance=balance), 242, seed=0)
        return np.bincount(np.concatenate([y for _, y in batches.dataset(range(20))])) / 20

    assert drawn(False).tolist() == [200, 40, 2]
    np.testing.assert_allclose(drawn(True), [110, 110, 22], rtol=0.03)
