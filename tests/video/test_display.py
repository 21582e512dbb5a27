"""JPEGs look as a player shows the video."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from av.video.reformatter import Interpolation

from lapdata.video.index import index_frames
from tests.video.numbered import (
    make_video,
    mpeg,
    number_in,
    numbered_picture,
    read_frame,
    sample,
    x264,
)

TISSUE = (200, 60, 40)
TAGS = {"ITU709": 1, "ITU601": 6, "BT2020": 9, None: 2}


def first_picture(path, folder):
    frame = sample(path, folder).frames[0]
    picture = read_frame(folder, frame)
    assert picture.shape[:2] == (frame.height, frame.width) == index_frames(path).size[::-1]
    return picture


@pytest.mark.parametrize(
    ("size", "matrix", "tag", "color_range", "pix_fmt"),
    [
        ((160, 96), "ITU709", "ITU709", "MPEG", "yuv420p"),
        ((160, 96), "ITU709", "ITU709", "JPEG", "yuv420p"),
        ((160, 96), "ITU709", "ITU709", "MPEG", "yuv420p10le"),
        ((160, 96), "ITU709", "ITU709", "JPEG", "yuv444p10le"),
        ((160, 96), "BT2020", "BT2020", "MPEG", "yuv420p10le"),
        ((1280, 720), "ITU601", "ITU601", "MPEG", "yuv420p"),
        ((1280, 720), "ITU709", None, "MPEG", "yuv420p"),
        ((1280, 720), "ITU709", None, "JPEG", "yuv420p"),
        ((720, 576), "ITU601", None, "MPEG", "yuv420p"),
    ],
)
@pytest.mark.parametrize("scan", ["no-interlaced=1", "tff=1"])
def test_colours(size, matrix, tag, color_range, pix_fmt, scan, tmp_path):
    def tagged(stream):
        stream.codec_context.colorspace = TAGS[tag]
        stream.codec_context.color_range = 2 if color_range == "JPEG" else 1

    picture = np.full((size[1], size[0], 3), TISSUE, np.uint8)
    picture[:, : size[0] // 2] = (20, 200, 90)
    path = make_video(
        tmp_path / "a.mp4",
        x264(f"qp=4:{scan}"),
        pictures=[picture],
        pix_fmt=pix_fmt,
        matrix=matrix,
        color_range=color_range,
        prepare=tagged,
    )
    shown = first_picture(path, tmp_path).astype(int)
    assert abs(shown - picture)[40, [20, -20]].max() <= 2


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarters", [0, 1, 2, 3])
def test_rotation(quarters, mirrored, name, tmp_path):
    upright = numbered_picture(3)
    stored = np.rot90(upright[:, ::-1] if mirrored else upright, -quarters).copy()
    path = make_video(
        tmp_path / name,
        pictures=[stored],
        prepare=lambda stream: stream.set_display_rotation(90 * quarters, hflip=mirrored),
    )
    assert abs(first_picture(path, tmp_path).astype(int) - upright).mean() < 8


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi"])
def test_anamorphic_pixels_become_square(name, tmp_path):
    def wide(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    squeezed = [numbered_picture(5, (120, 96))] * 5
    picture = first_picture(make_video(tmp_path / name, pictures=squeezed, prepare=wide), tmp_path)
    assert picture.shape == (96, 160, 3)
    assert number_in(picture) == 5


@pytest.mark.parametrize(
    ("name", "codec", "first_row"),
    [
        ("top.mp4", x264("tff=1:qp=10"), 0),
        ("bottom.ts", x264("bff=1:qp=10"), 1),
        ("mpeg2.ts", (mpeg("mpeg2video")[0], {"flags": "+ildct+ilme", "qmax": "2"}), 1),
    ],
)
def test_interlaced_frames_show_their_first_field_without_combing(name, codec, first_row, tmp_path):
    woven = numbered_picture(0b0101010101)
    woven[first_row::2] = numbered_picture(0b1010101010)[first_row::2]
    first_field = "bff" if first_row else "tff"
    path = make_video(tmp_path / name, codec, pictures=[woven] * 5, first_field=first_field)
    assert number_in(first_picture(path, tmp_path)) == 0b1010101010


@pytest.mark.parametrize("size", [(161, 97), (160, 97), (3, 1)])
@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt", "color_range"),
    [
        ("a.mkv", ("ffv1", {}), "yuv444p", "MPEG"),
        ("a.mov", ("png", {}), "rgb24", "JPEG"),
        ("a.avi", ("rawvideo", {}), "bgr24", "JPEG"),
        ("a.avi", ("mjpeg", {"qmax": "2"}), "yuvj422p", "JPEG"),
        ("a.avi", ("mjpeg", {"qmax": "2"}), "yuvj420p", "JPEG"),
    ],
)
def test_odd_sizes_and_other_pixel_formats(size, name, codec, pix_fmt, color_range, tmp_path):
    picture = np.full((size[1], size[0], 3), TISSUE, np.uint8)
    path = make_video(
        tmp_path / name, codec, pictures=[picture], pix_fmt=pix_fmt, color_range=color_range
    )
    assert abs(first_picture(path, tmp_path).astype(int) - picture).max() <= 3


def test_real_jpegs_are_close_to_an_exact_conversion(real_data, tmp_path):
    path = real_data / "videos/autolaparo.mp4"
    (frame,) = sample(path, tmp_path, segments=((0, 0.02),)).frames
    exactly = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
    with av.open(str(path)) as container:
        truth = next(container.decode(video=0)).to_ndarray(format="rgb24", interpolation=exactly)
    picture = read_frame(tmp_path, frame)
    assert cv2.PSNR(picture, truth) > 40
    assert abs((picture.astype(int) - truth).mean(axis=(0, 1))).max() < 0.5
