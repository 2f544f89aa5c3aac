"""A stack sees the pixels that its owner meant, and the same ones through every interface."""

import functools

import numpy as np
import pytest
import tensorflow as tf

import zoo
from export.data.survey import Survey
from export.predict import PredictSettings, predictions
from export.session import served
from tests import helpers
from trainers.data import sources
from trainers.loop import setup
from trainers.loop.run_directory import RunDirectory
from trainers.settings import GreedySettings
from trainers.wiring.greedy import greedy_method
from zoo.pictures.reading import read_picture
from zoo.pictures.scale import Scale
from zoo.pictures.view import View

X, Y = helpers.bars(54)
X[0, 0, 0] = 255


def write_files(root, pictures, kind="PNG"):
    for number, picture in enumerate(pictures):
        (root / str(number % 3)).mkdir(parents=True, exist_ok=True)
        (root / f"{number % 3}/{number:04}.{kind.lower()}").write_bytes(
            helpers.encode(picture, kind)
        )
    return root


def view_of(dataset, base=None, **flags):
    """The view that a run on these flags settles on."""
    settings = GreedySettings(dataset=dataset, **flags)
    below = base and zoo.Stack(zoo.layers.Preprocessing.of(base, [0], [1]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(setup, "Survey", functools.partial(Survey, count=20))
        method, run = greedy_method(settings), RunDirectory(dataset, writer=False)
        choices = settings.data_spec(), settings.framing(), settings.random_crop
        return setup.prepare_data(method, run, below, *choices).view


@pytest.mark.parametrize(
    "values", [np.uint8(X > 110), np.float32((X / 255 - 0.3) / 0.2)], ids=["mask", "standardised"]
)
def test_arrays_score_the_same_in_python_and_in_an_export(values, tmp_path):
    np.savez(
        tmp_path / "a.npz", x_train=values[:41], y_train=Y[:41], x_test=values[41:], y_test=Y[41:]
    )
    helpers.train_tiny(tmp_path / "a.npz", tmp_path / "run", max_layers=1, epochs=8)
    answers = zoo.load(tmp_path / "run").predict(values[41:])
    recorded = helpers.metrics(tmp_path / "run")["layers"][0]["accuracy"]
    assert np.mean(answers.argmax(1) == Y[41:]) == recorded > 0.8
    helpers.check_servable(version := tmp_path / "run/export/layer_1/1")
    with served(version) as call:
        np.testing.assert_allclose(call("pixels", values[41:])["probabilities"], answers, atol=1e-4)
        files = [helpers.encode(x) for x in (X[41:] if values.min() else values[41:])]
        np.testing.assert_allclose(
            call("serving_default", files)["probabilities"], answers, atol=0.02
        )


def test_dim_16_bit_files_score_the_same_everywhere_and_8_bit_ones_are_refused(tmp_path):
    values = X + np.uint16(106)
    folder, run = write_files(tmp_path / "cells", values, "TIFF"), tmp_path / "run"
    helpers.train_tiny(folder, run, max_layers=1, epochs=4, cache_gb=0)
    stack, paths = zoo.load(run), sorted(folder.glob("*/*"), key=lambda path: path.name)
    assert stack.preprocessing.view.scale == Scale((106,), (float(values.max()),), "integers")
    answers = stack.predict(values)
    assert np.mean(answers.argmax(1) == Y) > 0.9
    by_path = {
        each.path: each.classes[0][1]
        for each in predictions(PredictSettings(model=run, images=folder))
    }
    np.testing.assert_allclose([by_path[str(path)] for path in paths], answers.max(1), atol=1e-4)
    read = [read_picture(path, deep=True) for path in paths[:3]]
    np.testing.assert_allclose(stack.predict(read), answers[:3], atol=1e-4)
    with pytest.raises(zoo.InputError, match="106 to"):
        stack.predict(X)
    helpers.check_servable(version := run / "export/layer_1/1")
    with served(version) as call:
        for name, batch in (
            ("pixels", values),
            ("serving_default", list(map(helpers.encode, values))),
        ):
            np.testing.assert_allclose(call(name, batch)["probabilities"], answers, atol=1e-4)
        with pytest.raises(tf.errors.InvalidArgumentError, match="106 to"):
            call("serving_default", [helpers.encode(X[0])])


@pytest.mark.parametrize("dtype", ["uint16", ">u2", "int32"])
@pytest.mark.usefixtures("bare")
def test_a_grey_array_of_12_bits_has_the_levels_of_its_8_bit_copy(dtype, tmp_path):
    np.savez(tmp_path / "a.npz", x_train=(X[..., 0].astype(int) * 16).astype(dtype), y_train=Y)
    train = sources.open_data(GreedySettings(dataset=tmp_path / "a.npz").data_spec()).train
    np.testing.assert_array_equal(train.reader.fetch(train.rows), X[train.rows])


@pytest.mark.usefixtures("bare")
def test_a_folder_of_masks_is_stretched_as_an_array_of_them_is(tmp_path):
    assert view_of(write_files(tmp_path, np.uint8(X > 110))).scale == Scale(high=(1,))


@pytest.mark.usefixtures("bare")
def test_a_base_lends_its_scale_only_to_pictures_that_are_on_it(tmp_path):
    base = View(9, 9, 1, scale=Scale((0,), (4095,), "integers"))
    twelve, ten = (write_files(tmp_path / str(n), X * np.uint16(n)) for n in (12, 2))
    assert view_of(twelve, base).scale == base.scale
    assert view_of(ten, base).scale.high[0] in range(490, 511)
    assert view_of(write_files(tmp_path / "8", X), base).scale == Scale()


@pytest.mark.usefixtures("bare")
def test_one_colour_picture_anywhere_makes_the_view_colour(tmp_path):
    write_files(tmp_path, X)
    assert view_of(tmp_path).channels == 1
    for number in (0, 25, 53):
        path = tmp_path / f"{number % 3}/{number:04}.png"
        grey = path.read_bytes()
        path.write_bytes(helpers.encode(helpers.bars(1, channels=3)[0][0]))
        assert view_of(tmp_path).channels == 3
        path.write_bytes(grey)


@pytest.mark.usefixtures("bare")
def test_a_grey_base_says_that_colour_is_lost(tmp_path, capsys):
    assert view_of(helpers.write_folder(tmp_path), View(9, 9, 1)).channels == 1
    assert "18 pictures lose their colour" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("sizes", "flags", "expected"),
    [
        ([(28, 112)], {}, (28, 112, False)),
        ([(100, 400)], {}, (32, 128, False)),
        ([(150, 200), (160, 200), (140, 200)], {}, (55, 73, False)),
        ([(20, 40), (20, 80), (20, 200)], {}, (32, 128, True)),
        ([(28, 112)], {"image_size": 16}, (16, 16, False)),
        ([(28, 112)], {"image_size": 16, "fit": "stretch"}, (16, 16, True)),
    ],
)
@pytest.mark.usefixtures("bare")
def test_the_default_view_has_the_pictures_shape(sizes, flags, expected, tmp_path):
    rng = np.random.default_rng(0)
    pictures = [rng.integers(0, 256, (*sizes[n // 3 % len(sizes)], 1), "uint8") for n in range(9)]
    view = view_of(write_files(tmp_path, pictures), **flags)
    assert (view.height, view.width, view.stretch) == expected


def test_a_stretched_view_keeps_a_pictures_ends():
    picture = np.zeros((1, 8, 64, 1), np.uint8)
    picture[:, :, :16] = 255
    cropped, stretched = (
        np.asarray(View(8, 8, 1, stretch=each).of(picture)) for each in (False, True)
    )
    assert cropped.max() == 0 and stretched[..., 0, :].min() == 255
