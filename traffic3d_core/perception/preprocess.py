"""The image network's input: five channels of red, green, blue, row position and edge confidence."""

from __future__ import annotations

import threading
from typing import Any

import cv2
import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.view import View, halve
from traffic3d_core.models.architecture import Architecture, EdgeMethod
from traffic3d_core.models.layout import CANNY_SHARPNESS, CANNY_WEIGHTS, bytes_from_channels

_ROW_UNIT_PX = 540


def network_inputs(rgb: Array, view: View, architecture: Architecture, takes: str) -> dict[str, Any]:
    """What the image network takes: floats or bytes of the view, with a grey `thumbnail` of it at an eighth of
    the size; or, if it does this step on its own device, the frame itself.
    """
    rows = (paper_rows if architecture.is_paper else calibrated_rows)(view.camera)
    if takes == "frame":
        return {"frame": rgb, "view": view, "rows": rows}
    grey = cv2.cvtColor(rgb := view.resample(rgb), cv2.COLOR_RGB2GRAY)
    if takes == "pixels":
        channels = _as_bytes(view, rgb, rows, *edge_confidence(grey, architecture.edges))
    else:
        channels = five_channels(rgb, rows, architecture.edges)
    return {takes: channels[None], "thumbnail": halve(halve(halve(grey)))[None]}


def _gradient(grey: Array) -> Array:
    depth = cv2.CV_16S if grey.dtype == np.uint8 else cv2.CV_32F
    slope = cv2.Sobel(grey, depth, 1, 0)
    # Not cv2.magnitude, whose last bit depends on where the arrays lie in memory.
    squared = cv2.multiply(slope, slope, dtype=cv2.CV_32F)
    slope = cv2.Sobel(grey, depth, 0, 1, slope)
    squared += cv2.multiply(slope, slope, dtype=cv2.CV_32F)
    return cv2.sqrt(squared, squared)


def edge_confidence(grey: Array, method: EdgeMethod) -> tuple[Array, float]:
    """C in [0, 1], as an image and a factor on it.

    Sobel: |∇I| over its maximum. Canny: two soft thresholds on |∇I|, after a blur of σ = 1.
    """
    if method == "none":
        return np.zeros(grey.shape, np.float32), 1
    if method == "sobel":
        return (magnitude := _gradient(grey)), 1 / max(float(magnitude.max()), 1)
    magnitude = _gradient(cv2.GaussianBlur(grey.astype(np.float32), (5, 5), 1.0)) / 255
    soft = [weight / (1 + np.exp(CANNY_SHARPNESS * (level - magnitude))) for level, weight in CANNY_WEIGHTS.items()]
    return soft[0] + soft[1], 1


def calibrated_rows(camera: Camera) -> Array:
    """Row position in pixels from the principal point, which is 0.5, however the picture is framed.

    On a road, the metres that a pixel spans follow from this and the mount height, at any focal length.
    """
    return 0.5 + (np.arange(camera.height) - camera.cy) / _ROW_UNIT_PX


def paper_rows(camera: Camera) -> Array:
    """Row position as y / H."""
    return np.arange(camera.height) / camera.height


def five_channels(rgb: Array, rows: Array, edges: EdgeMethod) -> Array:
    """H×W×3 bytes and H row positions as 5×H×W float32."""
    channels = np.empty((5, *rgb.shape[:2]), np.float32)
    for channel, plane in zip(channels, cv2.split(rgb), strict=False):
        np.multiply(plane, np.float32(1 / 255), out=channel, dtype=np.float32)
    channels[3] = rows.astype(np.float32)[:, None]
    channels[4] = np.multiply(*edge_confidence(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), edges))
    return channels


class _ByteImage(threading.local):
    """The channels as H×W×8 bytes, for a network in integers. Each thread keeps its buffer, in which the rows stay."""

    view: View | None = None

    def __call__(self, view: View, rgb: Array, rows: Array, edges: Array, factor: float) -> Array:
        if view is not self.view:
            fixed = np.rint(255 * bytes_from_channels(np.outer(rows, [0, 0, 0, 1, 0]))).astype(np.uint8)
            self.view, self.pixels = view, np.repeat(fixed[:, None], rgb.shape[1], axis=1)
        rgba = cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA)
        cv2.insertChannel(cv2.convertScaleAbs(edges, alpha=255 * factor), rgba, 3)
        cv2.insertChannel(rgba.view(np.int32), self.pixels.view(np.int32), 0)
        return self.pixels


_as_bytes = _ByteImage()
