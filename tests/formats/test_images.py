import io

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

from lapdata.domain.errors import InputError
from lapdata.formats.images import clean_image, picture_size, read_picture
from tests.labelme_files import encoded, noise

SECRET = b"PATIENT-NAME"


def segment(marker, payload):
    return bytes([0xFF, marker]) + (len(payload) + 2).to_bytes(2) + payload


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_pictures_are_upright(format, orientation):
    content = encoded(noise(), format, orientation)
    upright = np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(content))))
    assert upright.shape[:2] == ((64, 48) if orientation > 4 else (48, 64))
    assert np.array_equal(read_picture(content), upright)
    assert picture_size(content) == upright.shape[1::-1]
    assert np.array_equal(Image.open(io.BytesIO(clean_image(content).content)), upright)


@pytest.mark.parametrize(
    ("image", "format", "colour"),
    [
        (Image.new("L", (8, 8), 90), "JPEG", (90, 90, 90)),
        (Image.new("1", (8, 8), 1), "PNG", (255, 255, 255)),
        (Image.new("I;16", (8, 8), 0x5A10), "PNG", (90, 90, 90)),
        (Image.new("P", (8, 8), (200, 10, 20)), "PNG", (200, 10, 20)),
        (Image.new("LA", (8, 8), (90, 255)), "PNG", (90, 90, 90)),
        (Image.new("RGBA", (8, 8), (200, 10, 20, 0)), "PNG", (200, 10, 20)),
        (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG", (255, 0, 0)),
        (Image.new("RGB", (8, 8), (200, 10, 20)), "BMP", (200, 10, 20)),
    ],
)
def test_every_mode_becomes_rgb(image, format, colour):
    clean = clean_image(encoded(image, format))
    assert clean.picture.shape == (8, 8, 3)
    assert (clean.picture == colour).all()
    assert np.array_equal(read_picture(clean.content), clean.picture)


def test_erased_pixels_do_not_come_back():
    rgba = np.full((4, 4, 4), 255, np.uint8)
    rgba[0, :, 3] = 0
    assert read_picture(encoded(rgba))[:, 0, 0].tolist() == [0, 255, 255, 255]


@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"keep_rgb": True}, {"restart_marker_blocks": 2}]
)
def test_a_jpeg_loses_its_metadata_and_keeps_its_data(options):
    plain = encoded(noise(), "JPEG", **options)
    thumbnail = encoded(noise(8, 8), "JPEG", comment=SECRET)
    hidden = [
        segment(0xE0, b"JFXX\0\x10" + thumbnail),
        segment(0xE1, b"Exif\0\0" + thumbnail),
        segment(0xE1, b"http://ns.adobe.com/xap/1.0/\0" + SECRET),
        segment(0xED, SECRET),
    ]
    late = segment(0xFE, SECRET)
    clean = clean_image(plain[:2] + b"".join(hidden) + plain[2:-2] + late + plain[-2:] + thumbnail)
    assert (clean.content, clean.suffix) == (plain, ".jpg")


def test_a_png_loses_its_metadata():
    text = PngImagePlugin.PngInfo()
    text.add_text("Author", SECRET.decode())
    clean = clean_image(encoded(noise(), pnginfo=text, icc_profile=SECRET, orientation=1) + SECRET)
    assert SECRET not in clean.content
    assert Image.open(io.BytesIO(clean.content)).info == {}
    assert np.array_equal(read_picture(clean.content), noise())


def test_damaged_exif_turns_nothing():
    assert np.array_equal(read_picture(encoded(noise(), exif=b"Exif\0\0nonsense")), noise())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (encoded(noise(), "JPEG")[:-600], "truncated"),
        (encoded(noise())[:-600], "truncated"),
        (b"", "is not a JPEG"),
        (encoded(Image.new("1", (8193, 8192))), "limit"),
        (encoded(Image.new("F", (4, 4)), "TIFF"), "floating-point"),
    ],
    ids=range(5),
)
def test_unusable_files_are_refused(content, cause):
    with pytest.raises(InputError, match=cause):
        clean_image(content)


def test_a_missing_file_is_an_input_error(tmp_path):
    with pytest.raises(InputError, match="cannot be read"):
        read_picture(tmp_path / "gone.png")
