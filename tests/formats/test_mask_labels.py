import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image, ImageColor

from lapdata.domain.errors import InputError, UsageError
from lapdata.formats.label_table import read_label_map
from lapdata.formats.mask_labels import read_labelled_mask
from tests.labelme_files import CLASSES, encoded, noise, put

MASK = np.array([[0, 1, 2, 0], [4, 0, 3, 3]], np.uint8)
OWN = np.array([ImageColor.getrgb(item.colour) for item in CLASSES], np.uint8)
FOREIGN = np.array([(0, 0, 0), (255, 0, 0), (0, 0, 255), (255, 255, 255), (9, 9, 9)], np.uint8)
MEANINGS = {"#FF0000": "liver", "0, 0, 255": "hepatic vein", "#ffffff": "3", "(9,9,9)": "vésicule"}

masks = arrays(np.uint8, array_shapes(min_dims=2, max_dims=2), elements=st.integers(0, 4))


def read(tmp_path, image, mapping=()):
    file = put(tmp_path / "mask.png", encoded(image))
    return read_labelled_mask(file, read_label_map(mapping, CLASSES, None))


def paletted(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(colours.tobytes())
    return image


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "palette"])
@pytest.mark.parametrize(("colours", "mapping"), [(OWN, {}), (FOREIGN, MEANINGS)])
@settings(max_examples=20)
@given(mask=masks)
def test_colours_come_back_as_their_classes(tmp_path, mode, colours, mapping, mask):
    mask.flat[0] = 1
    image = Image.fromarray(colours[mask])
    image = paletted(4 - mask, colours[::-1]) if mode == "palette" else image.convert(mode)
    assert np.array_equal(read(tmp_path, image, mapping), mask)


@given(masks, st.lists(st.integers(1, 254), min_size=4, max_size=4, unique=True))
def test_values_come_back_through_a_map(tmp_path, mask, others):
    values = np.array([0, *others], np.uint8)
    mapping = [f"{values[item.id]}={item.name}" for item in CLASSES]
    assert np.array_equal(read(tmp_path, values[mask], mapping), mask)


def test_a_palette_gives_its_indices_unless_an_editor_has_renumbered_it(tmp_path):
    assert np.array_equal(read(tmp_path, paletted(MASK, FOREIGN)), MASK)
    with pytest.raises(InputError, match="#ff0000"):
        read(tmp_path, paletted(4 - MASK, FOREIGN[::-1]))


def test_the_star_covers_what_is_not_listed(tmp_path):
    assert read(tmp_path, MASK, ["3=liver", "*=ignore"]).tolist() == [
        [0, 255, 255, 0],
        [255, 0, 1, 1],
    ]
    assert read(tmp_path, MASK * 2, ["*=background"]).tolist() == [[0, 2, 4, 0], [0, 0, 0, 0]]
    assert np.array_equal(read(tmp_path, FOREIGN[MASK], ["#ff0000=liver", "*=0"]), MASK == 1)


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (FOREIGN[MASK], '#0000ff, .* --map "#0000ff=CLASS"$'),
        (noise(), "blended"),
        (MASK * 2, "6, 8"),
    ],
)
def test_what_is_no_class_is_named(tmp_path, image, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, image)


@pytest.mark.parametrize(
    "content",
    [
        "label,class\nLeber,liver\nsmoke,ignore",
        "Our labels\r\nFrom;To\r\n\r\nleber ; 1\r\nsmoke;255",
    ],
)
def test_a_map_in_a_file_goes_before_the_classes_own_names(tmp_path, content):
    file = put(tmp_path / "map=1.csv", content.encode("utf-8-sig"))
    labels = read_label_map([file, "grasper=background"], CLASSES, None)
    found = map(labels.resolve, ["LEBER", "smoke", "grasper", "hepatic_vein"])
    assert list(found) == [1, 255, 0, 2]


@pytest.mark.parametrize(
    ("mapping", "cause"),
    [
        ("a=livr", 'did you mean "liver"'),
        ("a=5", "no class"),
        (["a=liver", "A=grasper"], "two classes"),
        ("missing.csv", "neither a file"),
    ],
)
def test_a_wrong_map_is_a_wrong_call(mapping, cause):
    with pytest.raises(UsageError, match=cause):
        read_label_map(mapping, CLASSES, None)
