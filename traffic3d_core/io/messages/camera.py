"""Image, CompressedImage and CameraInfo."""

from __future__ import annotations

import io
import re
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.frame import StampedFrame
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.io.calibration import Calibration, Calibrations
from traffic3d_core.io.images import BitDepth, as_rgb, check_size, decode_image
from traffic3d_core.io.messages import New
from traffic3d_core.io.messages.transforms import stamp_ns

# OpenCV names a mosaic by its second row's second and third pixels, and ROS by its first four.
_MOSAICS = {
    "bayer_rggb": cv2.COLOR_BayerBG2RGB,
    "bayer_bggr": cv2.COLOR_BayerRG2RGB,
    "bayer_gbrg": cv2.COLOR_BayerGR2RGB,
    "bayer_grbg": cv2.COLOR_BayerGB2RGB,
}
_COLOURS: dict[str, tuple[int, int | None]] = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    **{name: (1, code) for name, code in _MOSAICS.items()},
}
# Channels, the conversion to RGB, and bytes a value.
_ENCODINGS = {
    **{f"{name}{8 * size}": (*layout, size) for name, layout in _COLOURS.items() for size in (1, 2)},
    **{f"{8 * size}uc{count}": (*_COLOURS[name], size) for count, name in ((3, "bgr"), (4, "bgra")) for size in (1, 2)},
    "32fc3": (*_COLOURS["bgr"], 4),
    "8uc1": (*_COLOURS["mono"], 1),  # 16UC1 is depth
    **dict.fromkeys(("yuv422", "uyvy"), (2, cv2.COLOR_YUV2RGB_UYVY, 1)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), (2, cv2.COLOR_YUV2RGB_YUY2, 1)),
    "nv12": (1, cv2.COLOR_YUV2RGB_NV12, 1),
    "nv21": (1, cv2.COLOR_YUV2RGB_NV21, 1),
    "nv24": (1, None, 1),
}
_BT_601 = np.array([[1.164, 0, 1.596], [1.164, -0.392, -0.813], [1.164, 2.017, 0]])
_RGB_FROM_YUV = np.column_stack([_BT_601, -_BT_601 @ (16, 128, 128)])


def as_bytes(values: Array) -> Array:
    """For a message's `uint8[] data`, without a copy if they are contiguous."""
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8)


def rgb_from_image(message: Any, depth: BitDepth | None = None) -> Array:
    """An Image or a CompressedImage as H×W×3 uint8 RGB."""
    if hasattr(message, "format"):
        return _decompress(message, depth)
    encoding = message.encoding.lower()
    if encoding not in _ENCODINGS:
        raise Traffic3DError(f"the encoding {message.encoding!r} cannot be read: publish RGB, BGR, mono, Bayer or YUV")
    check_size(message.width, message.height)
    channels, conversion, size = _ENCODINGS[encoding]
    rows = message.height * {"nv12": 3, "nv21": 3, "nv24": 6}.get(encoding, 2) // 2
    row_bytes = message.width * channels * size
    if message.step < row_bytes or not _fills(len(message.data), rows, message.step, rows == message.height):
        raise Traffic3DError(
            f"a {message.width}x{message.height} {message.encoding} image needs {rows} rows of {row_bytes} bytes, "
            f"but its step is {message.step} and it has {len(message.data)} bytes, not {rows * message.step}"
        )
    if encoding == "nv24":
        return _from_nv24(message)
    dtype = np.dtype(f"{'>' if message.is_bigendian else '<'}{'f' if size == 4 else 'u'}{size}")
    values = np.ndarray(
        (rows, message.width, channels), dtype, message.data, strides=(message.step, channels * size, size)
    )
    # Alpha is full-scale even where the colours are not.
    pixels = (depth or BitDepth()).to_eight_bits(values[..., :3] if size > 1 else values)
    try:
        return pixels if conversion is None else cv2.cvtColor(pixels, conversion)
    except cv2.error as error:
        raise Traffic3DError(f"a {message.encoding} image cannot be {message.width}x{message.height}") from error


def _fills(size: int, rows: int, step: int, is_one_plane: bool) -> bool:
    """Whether the data is these rows, with at most the rest of a page, or of an encoder's block of rows, after them.

    Anything longer may have padding in each row that the step leaves out, which would shear the picture.
    """
    padded = [-(-rows // block) * block * step for block in (16, 32, 64) if is_one_plane]
    return 0 <= size - rows * step < rows or (size % rows > 0 and size in (*padded, -(-rows * step // 4096) * 4096))


def _from_nv24(message: Any) -> Array:
    """A plane of Y, and one of U and V in turn for every pixel. OpenCV has no conversion for it."""
    size, step = (message.height, message.width), message.step
    luma = np.ndarray((*size, 1), np.uint8, message.data, strides=(step, 1, 1))
    chroma = np.ndarray((*size, 2), np.uint8, message.data, message.height * step, strides=(2 * step, 2, 1))
    return cv2.transform(np.concatenate([luma, chroma], axis=2), _RGB_FROM_YUV)


def demosaiced(grey: Array, form: str) -> Array:
    """As RGB, by the Bayer pattern that a format names, if any."""
    mosaic = re.search("|".join(_MOSAICS), form)
    return cv2.cvtColor(grey, _MOSAICS[mosaic[0]]) if mosaic else as_rgb(grey)


def _decompress(message: Any, depth: BitDepth | None) -> Array:
    if "compressedDepth" in message.format or message.format.startswith(("16UC1", "32FC1")):
        raise Traffic3DError(f"{message.format!r} is depth, not a camera's picture")
    try:
        pixels = decode_image(io.BytesIO(message.data), depth)
    except Traffic3DError as error:
        raise Traffic3DError(f"cannot decode the {message.format!r} image: {error}") from error
    if "compressed rgb" in message.format and pixels.ndim == 3:  # given to an encoder that took it for BGR
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    return demosaiced(pixels, message.format) if pixels.ndim == 2 else pixels


def image_message(new: New, header: Any, pixels: Array) -> Any:
    """An Image in rgb8; or for H×W values, in mono8 or 32FC1."""
    height, width = pixels.shape[:2]
    encoding = "rgb8" if pixels.ndim == 3 else {"uint8": "mono8", "float32": "32FC1"}[pixels.dtype.name]
    size = {"height": height, "width": width, "step": pixels[0].nbytes}
    return new("sensor_msgs/Image", header=header, encoding=encoding, data=as_bytes(pixels), **size)


@dataclass(frozen=True, eq=False, kw_only=True)
class CameraFrame(StampedFrame):
    """An image message, decoded, with its camera."""

    header: Any
    position: tuple[float, float, float]
    """Of the camera, in the frame that the header names."""


def camera_frame(header: Any, rgb: Array, calibrations: Calibrations, mount_height_m: float | None) -> CameraFrame:
    """With the calibration that fits its size."""
    calibration, camera = calibrations.fitting(rgb.shape[1], rgb.shape[0])
    camera, time_s = replace(camera, mount_height_m=mount_height_m), stamp_ns(header) / 1e9
    return CameraFrame(rgb, camera, time_s, header.frame_id, header=header, position=calibration.position)


def names_rectified_images(topic: str) -> bool:
    """A CameraInfo does not say whether its images are rectified, but by convention their topic's name does."""
    return "image_rect" in topic


def calibration_from_info(message: Any, topic: str, is_rectified: bool) -> Calibration:
    """A CameraInfo as a calibration."""
    roi = message.roi
    return Calibration(
        topic,
        (message.width, message.height) if message.width and message.height else None,
        tuple(message.k),
        tuple(message.d),
        message.distortion_model or "plumb_bob",
        tuple(message.p),
        is_rectified,
        (roi.x_offset, roi.y_offset, roi.width, roi.height) if roi.width and roi.height else None,
        (message.binning_x or 1, message.binning_y or 1),
    )


def info_message(new: New, header: Any, camera: Camera, position: tuple[float, float, float] = (0, 0, 0)) -> Any:
    """The CameraInfo of a camera at `position` in the header's frame."""
    return new(
        "sensor_msgs/CameraInfo",
        header=header,
        width=camera.width,
        height=camera.height,
        distortion_model=camera.distortion_model,
        d=list(camera.distortion),
        k=camera.matrix.ravel(),
        r=np.eye(3).ravel(),
        p=(camera.matrix @ np.column_stack([np.eye(3), 0.0 - np.array(position)])).ravel(),
    )
