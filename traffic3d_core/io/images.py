"""Image files."""

from __future__ import annotations

import logging
import re
from pathlib import Path
from typing import IO

import cv2
import numpy as np
from PIL import Image, ImageOps

from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError

IMAGE_SUFFIXES = frozenset(
    {
        ".png",
        ".jpg",
        ".jpeg",
        ".jfif",
        ".bmp",
        ".tif",
        ".tiff",
        ".webp",
        ".avif",
        ".jp2",
        ".ppm",
        ".pgm",
        ".pnm",
        ".pfm",
    }
)
MAX_PIXELS = 64_000_000
_STRAY = 0.01  # the share of an image that may be lamps, glints and hot pixels


def check_size(width: int, height: int) -> None:
    """Refuse an image before it is decoded."""
    if not 0 < width * height <= MAX_PIXELS:
        raise Traffic3DError(f"the image is {width}x{height}, and must have 1 to {MAX_PIXELS:,} pixels")


class BitDepth:
    """Of one camera. Sensors put 10, 12 or 14 bits into 16 without saying so, and floats run to 1 or to 255.

    The brightest values tell which. A few pixels do not count, and a darker image does not lower it again.
    """

    def __init__(self) -> None:
        self._bits = 0

    def to_eight_bits(self, values: Array) -> Array:
        """An image of any type of number, as uint8."""
        if values.dtype == np.uint8:
            return values
        is_float, step = values.dtype.kind == "f", 5 if len(values) > 100 else 1  # odd, to meet all of a mosaic
        values = np.nan_to_num(values, posinf=0) if is_float else values
        top = max(0.0, float(np.quantile(values[::step, ::step], 1 - _STRAY)))
        bits = 0 if is_float and top < 4 else max(8, int(top).bit_length())
        self._bits = max(self._bits, bits + bits % 2)
        if not is_float:
            return np.clip(values >> (self._bits - 8), 0, 255).astype(np.uint8)
        return np.rint(np.clip(values * (2.0 ** (8 - self._bits) if self._bits else 255), 0, 255)).astype(np.uint8)


def _deep(file: Path | IO[bytes]) -> Array | None:
    """By OpenCV. Pillow keeps the high byte of 16-bit colour, which leaves 10 bits black, and reads no float colour."""
    data = file.read_bytes() if isinstance(file, Path) else (file.seek(0), file.read())[1]
    try:
        bgr = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
    except cv2.error:
        return None
    if bgr is not None:
        check_size(*bgr.shape[1::-1])
    return bgr if bgr is None or bgr.ndim == 2 else np.ascontiguousarray(bgr[..., 2::-1])


def _pixels(file: Path | IO[bytes]) -> Array | None:
    try:
        image = Image.open(file)
    except Image.UnidentifiedImageError:
        return _deep(file)
    with image:
        check_size(*image.size)
        if image.format in ("TIFF", "WEBP", "PNG") and getattr(image, "is_animated", False):
            logging.getLogger(__name__).warning(f"{file} holds several images, and only the first is read")
        layout = str(image.tile[0][3]) if image.tile else ""  # as stored, such as RGB;16B, or a PPM's largest value
        is_deep = image.mode != "F" and re.search(r"(RGB.?|LA|R);16[BLN]|'(RGB|L)', (?!255)\d{3,}\)", layout)
        if is_deep and (pixels := _deep(file)) is not None:
            return pixels
        ImageOps.exif_transpose(image, in_place=True)
        is_plain = image.mode in ("RGB", "L", "F") or image.mode.startswith("I")
        return np.asarray(image if is_plain else image.convert("RGB"))


def decode_image(file: Path | IO[bytes], depth: BitDepth | None = None) -> Array:
    """An encoded image as uint8, turned as its EXIF says: H×W if it is grey, and H×W×3 RGB if not."""
    try:
        pixels = _pixels(file)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise Traffic3DError(str(error)) from error
    if pixels is None:
        raise Traffic3DError("it is in no known image format")
    return (depth or BitDepth()).to_eight_bits(pixels)


def as_rgb(pixels: Array) -> Array:
    """Grey or RGB as RGB."""
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if pixels.ndim == 2 else pixels


def read_image(path: Path | str, depth: BitDepth | None = None) -> Array:
    """An image file as H×W×3 uint8 RGB."""
    try:
        return as_rgb(decode_image(Path(path), depth))
    except Traffic3DError as error:
        raise Traffic3DError(f"cannot read the image {path}: {error}") from error


def encode_image(rgb: Array, suffix: str) -> bytes:
    """The contents of an image file with this suffix."""
    return cv2.imencode(suffix, cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].tobytes()
