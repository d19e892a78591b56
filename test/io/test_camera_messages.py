from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from traffic3d_core import Camera, Traffic3DError
from traffic3d_core.io.calibration import Calibrations
from traffic3d_core.io.images import BitDepth, encode_image
from traffic3d_core.io.messages.camera import calibration_from_info, rgb_from_image

RGB = np.full((8, 12, 3), (200, 120, 40), np.uint8)
Y, U, V = 132, 81, 169  # the same colour, by BT.601


def image(encoding, values, padding=0, height=8):
    rows = np.pad(np.frombuffer(values.tobytes(), np.uint8).reshape(len(values), -1), ((0, 0), (0, padding)))
    size = {"height": height, "width": 12, "step": rows.shape[1]}
    return SimpleNamespace(encoding=encoding, is_bigendian=values.dtype.byteorder == ">", data=rows.tobytes(), **size)


def mosaic(pattern):
    return np.tile(np.array([RGB[0, 0, "rgb".index(colour)] for colour in pattern]).reshape(2, 2), (4, 6))


def repeat(*values, rows=8):
    return np.resize(np.array(values, np.uint8), (rows, 24 if len(values) == 4 else 12))


ENCODED = {
    "rgb8": RGB,
    "bgr8": RGB[..., ::-1],
    "8UC3": RGB[..., ::-1],
    "rgba8": np.dstack([RGB, RGB[..., 0]]),
    "bgra8": np.dstack([RGB[..., ::-1], RGB[..., 0]]),
    "rgb16": (RGB.astype(np.uint16) * 257).astype(">u2"),
    "bgr16": RGB[..., ::-1].astype(np.uint16) * 16,
    "rgba16": np.dstack([RGB.astype(np.uint16) * 4, np.full((8, 12), 65535, np.uint16)]),
    **{f"bayer_{pattern}8": mosaic(pattern) for pattern in ("rggb", "bggr", "gbrg", "grbg")},
    "bayer_rggb16": mosaic("rggb").astype(np.uint16) * 16,
    **dict.fromkeys(("yuv422", "uyvy"), repeat(U, Y, V, Y)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), repeat(Y, U, Y, V)),
    "nv12": np.vstack([repeat(Y), repeat(U, V, rows=4)]),
    "nv21": np.vstack([repeat(Y), repeat(V, U, rows=4)]),
    "32FC3": RGB[..., ::-1].astype(np.float32) / 255,
    "16UC3": RGB[..., ::-1].astype(np.uint16) * 256,
}


@pytest.mark.parametrize("padding", [0, 6])
@pytest.mark.parametrize("encoding", ENCODED)
def test_every_encoding_gives_the_same_picture(encoding, padding):
    np.testing.assert_allclose(rgb_from_image(image(encoding, ENCODED[encoding], padding)), RGB.astype(int), atol=2)


def test_nv24_has_a_colour_for_every_pixel():
    message = image("nv24", np.vstack([repeat(Y), repeat(U, V, rows=16)]))
    np.testing.assert_allclose(rgb_from_image(message), RGB.astype(int), atol=2)


def test_a_huge_compressed_image_is_refused_by_its_header():
    data = bytearray(encode_image(RGB, ".bmp"))
    data[18:26] = np.array([9000, 9000], "<i4").tobytes()
    with pytest.raises(Traffic3DError, match="9000x9000"):
        rgb_from_image(SimpleNamespace(format="bmp", data=data))


def test_mono_of_twelve_bits_is_not_black():
    assert (rgb_from_image(image("mono16", np.full((8, 12), 3200, np.uint16))) == 200).all()


def test_the_bit_depth_is_not_moved_by_a_lamp_or_a_dark_frame():
    depth, frame = BitDepth(), np.full((200, 300), 800, np.uint16)
    lamp = frame.copy()
    lamp[:10, :10] = 4095
    assert [depth.to_eight_bits(each)[50, 50] for each in (frame, lamp, frame // 8)] == [200, 200, 25]
    assert depth.to_eight_bits(lamp)[0, 0] == 255


def test_data_may_be_longer_only_where_the_rows_are_sure():
    message = image("rgb8", np.tile(RGB, (3, 1, 1))[:16], height=10)  # the rest of a block of 16 rows
    assert (rgb_from_image(message) == RGB[0, 0]).all()
    message = image("rgb8", RGB, padding=12)
    message.step = 36
    with pytest.raises(Traffic3DError, match="has 384 bytes, not 288"):
        rgb_from_image(message)


def test_compressed_images_follow_their_format():
    colour = SimpleNamespace(format="rgb8; jpeg compressed bgr8", data=encode_image(RGB, ".jpg"))
    raw = SimpleNamespace(format="bayer_grbg8; png compressed ", data=cv2.imencode(".png", mosaic("grbg"))[1].tobytes())
    swapped = SimpleNamespace(format="rgb8; jpeg compressed rgb8", data=cv2.imencode(".jpg", RGB)[1].tobytes())
    ten_bits = SimpleNamespace(
        format="bgr16; png compressed bgr16", data=encode_image(RGB.astype(np.uint16) * 4, ".png")
    )
    for message in (colour, raw, swapped, ten_bits):
        np.testing.assert_allclose(rgb_from_image(message), RGB.astype(int), atol=2)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (image("32FC1", RGB), "32FC1"),
        (image("16UC1", RGB), "16UC1"),
        (image("rgb8", RGB[:7]), "needs 8 rows"),
        (image("rgba8", RGB), "step is 36"),
        (image("rgb8", RGB, height=10**7), "must have 1 to"),
        (SimpleNamespace(format="jpeg", data=encode_image(RGB, ".jpg")[:300]), "cannot decode"),
        (SimpleNamespace(format="16UC1; compressedDepth png", data=b""), "is depth"),
    ],
)
def test_an_unusable_image_names_its_cause(message, cause):
    with pytest.raises(Traffic3DError, match=cause):
        rgb_from_image(message)


def info(roi=(0, 0, 0, 0), **changes):
    fields = {"width": 1280, "height": 720, "d": [], "distortion_model": "", "binning_x": 0, "binning_y": 0}
    fields |= {"k": [1000, 0, 639.5, 0, 1000, 359.5, 0, 0, 1], "p": [900, 0, 639.5, 0, 0, 900, 359.5, 0, 0, 0, 1, 0]}
    region = SimpleNamespace(**dict(zip(("x_offset", "y_offset", "width", "height"), roi, strict=True)))
    return calibration_from_info(SimpleNamespace(**fields | changes, roi=region), "/front/camera_info", False)


def test_binning_and_roi_adjust_the_intrinsics_once():
    assert info(binning_x=2, binning_y=2).camera(640, 360) == Camera(640, 360, 500, 500, 319.5, 179.5)
    assert info(roi=(140, 60, 1000, 400), binning_x=2).camera(500, 400) == Camera(500, 400, 500, 1000, 249.5, 299.5)


def test_p_stands_in_for_a_missing_k_only_without_distortion():
    assert info(k=[0] * 9).camera(1280, 720).fx == 900
    with pytest.raises(Traffic3DError, match="/front/camera_info has no valid camera matrix"):
        info(k=[np.nan] * 9, d=[-0.3, 0, 0, 0, 0])


def test_p_is_used_for_rectified_pictures_that_come_with_the_raw_lens():
    k, p = [960, 0, 696, 0, 957, 224, 0, 0, 1], [721, 0, 610, 0, 0, 721, 173, 0, 0, 0, 1, 0]
    calibration = info(width=1242, height=375, k=k, p=p, d=[-0.37, 0.2, 0, 0, -0.07])
    assert calibration.camera(1242, 375) == Camera(1242, 375, 721, 721, 610, 173)


@pytest.mark.parametrize("centre", [(160.5, 120.5), (320, 180), (960, 540), (534, 297), (320, 240)])
def test_a_k_for_another_size_gives_way_to_p_or_is_refused(centre):
    k = [500, 0, centre[0], 0, 500, centre[1], 0, 0, 1]
    assert info(k=k).camera(1280, 720).fx == 900
    for changes in ({"p": [0] * 12}, {"d": [-0.3, 0, 0, 0, 0]}):
        with pytest.raises(Traffic3DError, match="not of 1280x720"):
            info(k=k, **changes)


@pytest.mark.parametrize("centre", [(655, 20), (655, -80), (200, 340), (690, 300)])
def test_a_crop_along_one_axis_runs(centre):
    assert info(k=[1000, 0, centre[0], 0, 1000, centre[1], 0, 0, 1]).camera(1280, 720).cy == centre[1]


def test_a_right_cameras_baseline_is_its_position():
    assert info(p=[900, 0, 639.5, -270, 0, 900, 359.5, 0, 0, 0, 1, 0]).position == (0.3, 0, 0)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"d": [0.1, 0, 0, 0], "distortion_model": "omni"}, "unknown distortion model"),
        ({"k": [1e30, 0, 640, 0, 1e30, 360, 0, 0, 1]}, "is no camera"),
        ({"roi": (1000, 0, 640, 480)}, "ROI that lies outside"),
    ],
)
def test_an_impossible_camera_info_is_refused_on_arrival(changes, cause):
    with pytest.raises(Traffic3DError, match=cause):
        info(**changes)


def test_the_calibration_in_use_outlasts_any_number_for_other_sizes():
    known = Calibrations().adding(info())
    for width in range(1400, 2400, 100):
        known = known.adding(info(width=width), in_use=(1280, 720))
    assert known.fitting(1280, 720)[1].fx == 1000
    with pytest.raises(Traffic3DError, match="image is 100x900 but /front/camera_info is for 2300x720"):
        known.fitting(100, 900)
