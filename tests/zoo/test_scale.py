import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo
from tests import helpers
from zoo.pictures.measured_scale import measured_scale
from zoo.pictures.reading import read_picture
from zoo.pictures.scale import Scale

BYTES = np.random.default_rng(0).integers(0, 256, (20, 10, 10, 3), np.uint8)
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


@pytest.fixture(scope="module")
def stack():
    return helpers.random_stack().up_to(1)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (BYTES, "8-bit"),
        (BYTES / 255, "8-bit"),
        (BYTES.astype("float16"), "8-bit"),
        (BYTES.astype("int64"), "8-bit"),
        ((BYTES / 255 - MEAN) / STD, "standardised"),
        (BYTES / 127.5 - 1, "standardised"),
        (BYTES.astype("int16") - 128, "standardised"),
        (BYTES * np.uint16(257), "16-bit"),
        (BYTES * np.uint16(4), "integers"),
        (BYTES * np.uint16(16) + np.uint16(30_000), "integers"),
        (BYTES * np.int32(16), "integers"),
        (BYTES / 65535, "floats"),
        (BYTES / 100, "floats"),
        (BYTES / 3, "floats"),
    ],
)
def test_any_scaling_of_a_picture_gives_its_levels_back(values, kind):
    scale = measured_scale(values)
    assert scale.kind == kind and np.all(scale.accepts(values))
    np.testing.assert_array_equal(scale.levels(values), BYTES)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float32"])
def test_a_mask_is_black_and_white_in_any_type_and_a_photo_stays_as_it_is(dtype):
    masks = BYTES > 127
    scale = measured_scale(masks.astype(dtype))
    for each in (masks, masks.astype("uint8"), masks.astype("float32"), masks * np.uint8(255)):
        np.testing.assert_array_equal(scale.levels(each), masks * 255)
    np.testing.assert_array_equal(scale.levels(BYTES), BYTES)


@pytest.mark.parametrize(
    ("dtype", "mark", "marked"),
    [
        ("uint16", 65535, np.s_[:, 0, 0]),
        ("uint16", 65535, np.s_[:, :2]),
        ("float32", -3e38, np.s_[:, 0]),
    ],
    ids=["hot pixels", "a scale bar", "missing data"],
)
def test_a_mark_far_from_the_other_values_leaves_them_most_levels(dtype, mark, marked):
    values, rest = BYTES.astype(dtype) + 100, np.s_[:, 2:]
    values[marked] = mark
    scale = measured_scale(values)
    levels = np.asarray(scale.levels(values))
    assert len(np.unique(levels[rest])) > 160 and np.all(scale.accepts(values[rest]))
    assert np.corrcoef(levels[rest].ravel(), BYTES[rest].ravel())[0, 1] > 0.9999
    assert Scale.from_config(scale.get_config()) == scale


def test_rare_bright_spots_stay_apart_by_their_brightness():
    values = np.random.default_rng(0).normal(100, 5, (30, 64, 64, 1)).astype("uint16")
    values[:, :3, :3] = np.resize([1000, 2000, 3000], 30)[:, None, None, None]
    levels = np.asarray(measured_scale(values).levels(values), int)
    assert np.diff([levels[:, 3:].max(), *levels[:3, 0, 0, 0]]).min() > 15


@pytest.mark.parametrize("largest", [80, 255, 400])
def test_within_one_set_of_floats_a_brighter_picture_stays_brighter(largest):
    values = (BYTES / 255 * np.geomspace(0.5, largest, 20)[:, None, None, None]).astype("float32")
    scale = measured_scale(values)
    assert np.all(scale.accepts(values))
    assert (np.diff(np.max(scale.levels(values), (1, 2, 3)).astype(int)) >= 0).all()


def test_one_stray_pixel_does_not_change_how_a_picture_of_few_levels_is_read():
    values = BYTES // 24
    scale, stray = measured_scale(values), values.copy()
    stray[:, 0, 0, 0] = 255
    np.testing.assert_array_equal(scale.levels(stray)[:, 1:], scale.levels(values)[:, 1:])


@pytest.mark.parametrize("given", [BYTES.astype("float32"), BYTES.astype("int64"), BYTES / 255])
def test_one_deep_picture_does_not_change_how_the_ordinary_ones_are_read(given):
    scale = measured_scale([BYTES[0] * np.uint16(257), *BYTES])
    np.testing.assert_array_equal(scale.levels(given), BYTES)


@given(st.integers(1, 19), st.sampled_from([1 / 255, 1, 0.02]))
def test_a_pictures_levels_do_not_depend_on_its_batch(count, factor):
    mixed = np.concatenate([BYTES[:count] * factor, BYTES[count:]]).astype("float32")
    alone = [Scale().levels(picture[None])[0] for picture in mixed]
    np.testing.assert_array_equal(Scale().levels(mixed), alone)


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        (BYTES, BYTES / 127.5 - 1),
        (BYTES, BYTES * 16.0),
        (BYTES, BYTES * np.uint16(4)),
        (BYTES, BYTES * np.nan),
        (BYTES * np.uint16(16), BYTES),
        (BYTES * np.uint16(16), BYTES / 255),
        (BYTES * np.uint16(4), BYTES * np.uint16(257)),
        (BYTES / 127.5 - 1, BYTES.astype("float32")),
        (BYTES / 127.5 - 1, BYTES / 255),
    ],
)
def test_values_on_another_scale_are_refused(trained, given):
    with pytest.raises(zoo.InputError, match="its values are not"):
        measured_scale(trained).check(given)


def test_floats_from_0_to_1_are_the_same_pictures_however_a_stack_is_called(stack):
    expected, floats = stack.predict(BYTES), np.float32(BYTES / 255)
    inside = keras.Sequential([keras.Input((10, 10, 3)), stack])
    for actual in (stack.predict(floats), stack(floats), inside.predict(floats, verbose=0)):
        np.testing.assert_allclose(actual, expected, atol=1e-5)
    for call in (stack, stack.features):
        with pytest.raises(zoo.InputError, match="not those of an ordinary picture"):
            call(2 * floats - 1)


def test_a_dim_16_bit_file_is_never_read_as_black(tmp_path):
    dim = BYTES[0, ..., :1] + np.uint16(100)
    (tmp_path / "dim.png").write_bytes(helpers.encode(dim))
    with pytest.raises(zoo.InputError, match="deep=True"):
        read_picture(tmp_path / "dim.png")
    np.testing.assert_array_equal(read_picture(tmp_path / "dim.png", deep=True), dim.repeat(3, -1))
