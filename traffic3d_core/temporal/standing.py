"""What stands off the ground is an obstacle, whatever it looks like."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.perception.maps import Maps
from traffic3d_core.temporal.flow import Flow, cell_slopes
from traffic3d_core.temporal.parallax import Parallax

_MIN_HEIGHT_M, _SIGMAS = 0.2, 2.5  # a kerb is lower
_MAX_DEPTH_M = 25.0
_MEMORY, _MIN_VOTES = 0.7, 1.8  # about three frames running
_LEVEL_M, _LEVEL_ERROR_M = 0.15, 0.3
_WIDER, _MIN_LEVEL_SHARE = (41, 21), 0.2
_AROUND = (61, 5)  # cells: wider than a thing, so that only the lie of the land is left
_MIN_PATCH, _SPILL = np.ones((2, 2), np.uint8), np.ones((5, 11), np.uint8)
_IS_KNOWN = (~c.IS_GROUND & ~c.any_of(c.SKY)).view(np.uint8)


class StandingThings:
    """Cells that are labelled as ground, but keep showing above the ground around them, become OBSTACLE."""

    def __init__(self) -> None:
        self._votes: Array = np.zeros(0, np.float32)

    def mark(self, maps: Maps, flow: Flow, parallax: Parallax, ground: Ground) -> Maps:
        """The maps with those labels, at the parallax's depth."""
        depth_m = 1 / np.maximum(parallax.inverse_depth, 0.5 / _MAX_DEPTH_M)
        stands = _is_raised(maps, depth_m, parallax.information, ground)
        before = flow.carried(self._votes) if self._votes.shape == stands.shape else 0
        self._votes = _MEMORY * before + stands * flow.has_moved
        stands &= self._votes > _MIN_VOTES
        stands = cv2.dilate(cv2.erode(stands, _MIN_PATCH, anchor=(0, 0)), _MIN_PATCH, anchor=(1, 1)).view(bool)
        if not stands.any():
            return maps
        labels = np.where(stands, np.uint8(c.OBSTACLE), maps.labels)
        return replace(maps, labels=labels, depth_m=np.where(stands, depth_m, maps.depth_m))


def _is_raised(maps: Maps, depth_m: Array, information: Array, ground: Ground) -> Array:
    (x, y), (nx, ny, nz) = cell_slopes(maps.cells), ground.normal.tolist()
    below_m = cv2.addWeighted(x, -nx, y, -ny, -nz) * depth_m
    variance = (below_m * depth_m) ** 2 / information + 0.02**2
    is_ground = cv2.LUT(maps.labels, c.IS_GROUND.view(np.uint8)) & (depth_m < _MAX_DEPTH_M)
    weight = is_ground / (variance + 0.05**2 + (below_m - ground.height) ** 2)
    usual_m = (cv2.blur(below_m * weight, _AROUND) + 1e-3 * ground.height) / (cv2.blur(weight, _AROUND) + 1e-3)
    height_m = np.minimum(usual_m, ground.height + 0.1) - below_m
    # Flow spills over the edges of what is known to stand already, and of our own vehicle.
    nearest = cv2.dilate(cv2.LUT(maps.labels, _IS_KNOWN) / maps.depth_m, _SPILL)
    is_sure = (height_m > _MIN_HEIGHT_M) & (height_m * height_m > _SIGMAS**2 * variance)
    # On asphalt too smooth to follow, only the paint is measured, and an error in the scale would raise it.
    is_level = is_ground & (np.abs(height_m) < _LEVEL_M) & (variance < _LEVEL_ERROR_M**2)
    has_level_around = cv2.blur(is_level.astype(np.float32), _WIDER) > _MIN_LEVEL_SHARE
    return is_ground & is_sure & has_level_around & (nearest * depth_m < 0.7)
