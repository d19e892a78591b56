"""The user's own mask of our vehicle."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.geometry.view import View
from traffic3d_core.perception.maps import Maps

_MIN_COVER = 0.2  # of a cell, for it to be masked


class UserMask:
    """An image that is white on our own vehicle and black elsewhere; or painted on it, and transparent elsewhere."""

    def __init__(self, path: Path) -> None:
        try:
            with Image.open(Path(path).expanduser()) as image:
                alpha, grey = np.asarray(image.convert("RGBA"))[..., 3], np.asarray(image.convert("F"))
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise Traffic3DError(f"cannot read the ego mask {path}: {error}") from error
        values = alpha if alpha.min() < 128 else grey
        self._path, self._mask = path, np.uint8(255) * (values > values.max() / 2)
        if self._mask.all():
            raise Traffic3DError(f"the ego mask {path} covers the whole picture: only our own vehicle should be white")
        self._cells = lru_cache(maxsize=4)(self._cells_of)

    def _cells_of(self, view: View, shape: tuple[int, ...]) -> Array:
        source, (height, width) = view.source, self._mask.shape
        if abs(height - source.height * width / source.width) > 1:
            raise Traffic3DError(
                f"image is {source.width}x{source.height} but the ego mask {self._path} is {width}x{height}"
            )
        in_view = view.resample(cv2.resize(self._mask, (source.width, source.height)))
        return cv2.resize(in_view, shape[::-1], interpolation=cv2.INTER_AREA) > 255 * _MIN_COVER

    def apply(self, maps: Maps, view: View) -> Maps:
        """The maps, with nothing in the masked cells."""
        masked = self._cells(view, maps.labels.shape)
        first_row = len(masked) - masked[::-1].cumprod(axis=0).sum(axis=0)
        return replace(maps.without(masked), bonnet_row=np.minimum(maps.bonnet_row, first_row))
