"""Whether the camera can see."""

from __future__ import annotations

import cv2
import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.geometry.view import halve
from traffic3d_core.perception.maps import Maps

_MIN_CONTRAST, _MIN_EDGE = 2.0, 12  # in grey levels; less is a covered or blinded camera


OK, BLANK, FROZEN = "ok", "blank", "frozen"
EXPLANATIONS = {
    BLANK: "the picture is blank: the camera is covered or blinded",
    FROZEN: "the picture is frozen: the frames are identical while the odometry moves",
}
"""For the diagnostics: each cause that a scene's `health` can name."""


def check_health(maps: Maps, thumbnail: Array) -> tuple[str, Maps]:
    """OK, or why the camera cannot see; and the maps without what it cannot have seen."""
    return (BLANK, maps.emptied()) if is_blank_thumbnail(thumbnail) else (OK, maps)


def is_blank(rgb: Array) -> bool:
    """Whether a picture shows nothing but noise or a smooth glow. A network would still find a road in it."""
    return is_blank_thumbnail(halve(halve(halve(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)))))


def is_blank_thumbnail(small: Array) -> bool:
    """The same, from its grey thumbnail."""
    edges = np.abs(cv2.Laplacian(halve(small), cv2.CV_16S, borderType=cv2.BORDER_REPLICATE)[1:-1, 1:-1])
    return bool(cv2.meanStdDev(small)[1].max() < _MIN_CONTRAST or edges.max() < _MIN_EDGE)
