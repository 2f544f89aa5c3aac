import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo
from tests import helpers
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
        ((BYTES / 255 - MEAN) / STD, "both"),
        (BYTES / 127.5 - 1, "both"),
        (BYTES.astype("int16") - 128, "both"),
        (BYTES * np.uint16(257), "both"),
        (BYTES * np.uint16(4), "deep"),
        (BYTES * np.uint16(16) + np.uint16(30_000), "deep"),
        (BYTES * np.int32(16), "deep"),
        (BYTES / 65535, "deep"),
        (BYTES / 100, "deep"),
    ],
)
def test_any_scaling_of_a_picture_gives_its_levels_back(values, kind):
    scale = Scale.measured(values)
    assert scale.kind == kind and np.all(scale.accepts(values))
    np.testing.assert_array_equal(scale.levels(values), BYTES)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float32"])
def test_a_mask_is_black_and_white_in_any_type_and_a_photo_stays_as_it_is(dtype):
    masks = BYTES > 127
    scale = Scale.measured(masks.astype(dtype))
    for each in (masks, masks.astype("uint8"), masks.astype("float32"), masks * np.uint8(255)):
        np.testing.assert_array_equal(scale.levels(each), masks * 255)
    np.testing.assert_array_equal(scale.levels(BYTES), BYTES)


def test_hot_pixels_cost_few_levels_and_rare_bright_spots_are_kept():
    dim = BYTES + np.uint16(100)
    dim[:, 0, 0, 0] = 65535
    assert 355 <= Scale.measured(dim).high[0] <= 2 * 355
    noise = np.random.default_rng(0).normal(100, 5, (50, 40, 40, 1))
    noise[:, :2, :2] += np.random.default_rng(1).exponential(300, (50, 2, 2, 1))
    assert Scale.measured(noise.astype("uint16")).high[0] > 1000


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
    ],
)
def test_values_on_another_scale_are_refused(trained, given):
    with pytest.raises(zoo.InputError, match="its values are not"):
        Scale.measured(trained).check(given)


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
