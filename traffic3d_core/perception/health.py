"""Whether the camera can see."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry.view import halve
from traffic3d_core.models.layout import VISIBILITY
from traffic3d_core.perception.maps import Maps

_MIN_CONTRAST, _MIN_EDGE = 2.0, 12  # in grey levels; less is a covered or blinded camera
_BLIND_CELL, _BLIND_FRAME = 0.5, 0.55  # the chance that a cell cannot be seen, and its mean over a picture
_SURELY_BLIND = 0.75

OK, COVERED, BLURRED, ROTATED, NEAR_SURFACE = VISIBILITY
BLANK, FROZEN = "blank", "frozen"
EXPLANATIONS = {
    BLANK: "the picture is blank: the camera is covered or blinded",
    COVERED: "most of the picture is hidden: the camera is covered or blinded",
    BLURRED: "the picture is blurred: the lens is out of focus, fogged or dirty",
    ROTATED: "the picture is sideways or upside down: turn it upright in the camera's driver",
    NEAR_SURFACE: "the picture is filled by a near surface, such as a wall or a bumper",
    FROZEN: "the picture is frozen: the frames are identical while the odometry moves",
}
"""For the diagnostics: each cause that a scene's `health` can name."""


def check_health(maps: Maps, thumbnail: Array, visibility: Array | None) -> tuple[str, Maps]:
    """OK, or why the camera cannot see; and the maps without what it cannot have seen.

    `visibility` has the network's logits for each cause. Models before format 4 give none.
    """
    if is_blank_thumbnail(thumbnail):
        return BLANK, maps.without(np.ones(maps.labels.shape, bool))
    if visibility is None:
        return OK, maps
    chances = np.exp(visibility - visibility.max(axis=0))
    chances /= chances.sum(axis=0)
    if chances[0].min() > 1 - _BLIND_CELL:
        return OK, maps
    shares = chances.mean(axis=(1, 2))
    health = OK if shares[0] > 1 - _BLIND_FRAME else VISIBILITY[1 + shares[1:].argmax()]
    is_blind = (cv2.resize(chances[0], maps.labels.shape[::-1]) < 1 - _BLIND_CELL) | (health == ROTATED)
    # Ground must be seen to count. What stands is still reported, unless the camera is surely blind.
    if health == NEAR_SURFACE or shares[0] > 1 - _SURELY_BLIND:
        return health, replace(
            maps, labels=np.where(is_blind & c.IS_GROUND[maps.labels], np.uint8(c.UNLABELLED), maps.labels)
        )
    return health, maps.without(is_blind)


def is_blank(rgb: Array) -> bool:
    """Whether a picture shows nothing but noise or a smooth glow."""
    return is_blank_thumbnail(halve(halve(halve(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)))))


def is_blank_thumbnail(small: Array) -> bool:
    """The same, from its grey thumbnail."""
    edges = np.abs(cv2.Laplacian(halve(small), cv2.CV_16S, borderType=cv2.BORDER_REPLICATE)[1:-1, 1:-1])
    return bool(cv2.meanStdDev(small)[1].max() < _MIN_CONTRAST or edges.max() < _MIN_EDGE)
