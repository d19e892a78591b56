"""Stage 1: five channels of red, green, blue, row position and edge confidence."""

from __future__ import annotations

import cv2
import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.runtime.architecture import EdgeMethod

_ROW_UNIT_PX = 540
_CANNY_SHARPNESS = 20.0
_CANNY_WEIGHTS = {0.3: 0.7, 0.1: 0.3}  # by threshold on the gradient; the paper leaves the two thresholds open


def _gradient(grey: Array, scale: float) -> Array:
    gx, gy = (cv2.Sobel(grey, cv2.CV_32F, *order, scale=scale) for order in ((1, 0), (0, 1)))
    gx *= gx  # not cv2.magnitude, whose last bit depends on where the arrays lie in memory
    gx += np.square(gy, out=gy)
    return np.sqrt(gx, out=gx)


def edge_confidence(rgb: Array, method: EdgeMethod) -> Array:
    """C in [0, 1]. Sobel: |∇I| over its maximum. Canny: two soft thresholds on |∇I|, after a blur of σ = 1."""
    if method == "none":
        return np.zeros(rgb.shape[:2], np.float32)
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    if method == "sobel":
        magnitude = _gradient(grey, 1)
        magnitude *= 1 / max(float(magnitude.max()), 1)
        return magnitude
    magnitude = _gradient(cv2.GaussianBlur(grey.astype(np.float32), (5, 5), 1.0), 1 / 255)
    soft = [weight / (1 + np.exp(_CANNY_SHARPNESS * (level - magnitude))) for level, weight in _CANNY_WEIGHTS.items()]
    return soft[0] + soft[1]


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
    channels[4] = edge_confidence(rgb, edges)
    return channels
