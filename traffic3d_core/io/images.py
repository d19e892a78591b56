"""Image files."""

from __future__ import annotations

from pathlib import Path
from typing import IO

import cv2
import numpy as np
from PIL import Image, ImageOps

from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm"})
MAX_PIXELS = 64_000_000


def check_size(width: int, height: int) -> None:
    """Refuse an image before it is decoded."""
    if not 0 < width * height <= MAX_PIXELS:
        raise Traffic3DError(f"the image is {width}x{height}, and must have 1 to {MAX_PIXELS:,} pixels")


def to_eight_bits(values: Array) -> Array:
    """Sensors put 10, 12 or 14 bits into 16 without saying so. The brightest value tells which."""
    if values.dtype == np.uint8:
        return values
    bits = max(8, int(values.max()).bit_length())
    return (values >> (bits + bits % 2 - 8)).astype(np.uint8)


def _deep_png(file: Path | IO[bytes]) -> Array:
    """Pillow keeps only the high byte of 16-bit colour, which leaves a 10-bit picture black."""
    data = file.read_bytes() if isinstance(file, Path) else (file.seek(0), file.read())[1]
    if (bgr := cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)) is None:
        raise Traffic3DError("it is a damaged PNG")
    return cv2.cvtColor(to_eight_bits(bgr), cv2.COLOR_BGR2RGB)


def decode_image(file: Path | IO[bytes]) -> Array:
    """An encoded image as uint8, turned as its EXIF says: H×W if it is grey, and H×W×3 RGB if not."""
    try:
        with Image.open(file) as image:
            check_size(*image.size)
            if image.format == "PNG" and image.tile and image.tile[0][3] in ("RGB;16B", "RGBA;16B"):
                return _deep_png(file)
            ImageOps.exif_transpose(image, in_place=True)
            is_plain = image.mode in ("RGB", "L") or image.mode.startswith("I")
            return to_eight_bits(np.asarray(image if is_plain else image.convert("RGB")))
    except Image.UnidentifiedImageError as error:
        raise Traffic3DError("it is in no known image format") from error
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise Traffic3DError(str(error)) from error


def as_rgb(pixels: Array) -> Array:
    """Grey or RGB as RGB."""
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if pixels.ndim == 2 else pixels


def read_image(path: Path | str) -> Array:
    """An image file as H×W×3 uint8 RGB."""
    try:
        return as_rgb(decode_image(Path(path)))
    except Traffic3DError as error:
        raise Traffic3DError(f"cannot read the image {path}: {error}") from error


def encode_image(rgb: Array, suffix: str) -> bytes:
    """The contents of an image file with this suffix."""
    return cv2.imencode(suffix, cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].tobytes()
