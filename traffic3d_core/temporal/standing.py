"""What stands off the ground is an obstacle, whatever it looks like."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.perception.maps import Maps
from traffic3d_core.temporal.flow import cell_slopes
from traffic3d_core.temporal.parallax import Parallax

_MIN_HEIGHT_M, _SIGMAS = 0.2, 2.5  # a kerb is lower
_MAX_DEPTH_M = 25.0
_AROUND = (61, 5)  # cells: wider than a thing, so that only the lie of the land is left
_MIN_PATCH, _SPILL = np.ones((2, 2), np.uint8), np.ones((5, 11), np.uint8)
_IS_KNOWN = (~c.IS_GROUND & ~c.any_of(c.SKY, c.UNLABELLED)).view(np.uint8)


def mark_standing(maps: Maps, parallax: Parallax, ground: Ground) -> Maps:
    """Cells that are labelled as ground, but surely lie above the ground around them, become OBSTACLE."""
    (x, y), (nx, ny, nz) = cell_slopes(maps.cells), ground.normal.tolist()
    depth_m = 1 / np.maximum(parallax.inverse_depth, 0.5 / _MAX_DEPTH_M)
    below_m = cv2.addWeighted(x, -nx, y, -ny, -nz) * depth_m
    variance = (below_m * depth_m) ** 2 / parallax.information + 0.02**2
    is_ground = cv2.LUT(maps.labels, c.IS_GROUND.view(np.uint8)) & (depth_m < _MAX_DEPTH_M)
    weight = is_ground / (variance + 0.05**2 + (below_m - ground.height) ** 2)
    usual_m = (cv2.blur(below_m * weight, _AROUND) + 1e-3 * ground.height) / (cv2.blur(weight, _AROUND) + 1e-3)
    height_m = np.minimum(usual_m, ground.height + 0.1) - below_m
    stands = is_ground & (height_m > _MIN_HEIGHT_M) & (height_m * height_m > _SIGMAS**2 * variance)
    # Flow spills over the edges of what is known to stand already.
    nearest = cv2.dilate(cv2.LUT(maps.labels, _IS_KNOWN) / maps.depth_m, _SPILL)
    stands &= nearest * depth_m < 0.7
    stands = cv2.dilate(cv2.erode(stands, _MIN_PATCH, anchor=(0, 0)), _MIN_PATCH, anchor=(1, 1)).view(bool)
    if not stands.any():
        return maps
    labels = np.where(stands, np.uint8(c.OBSTACLE), maps.labels)
    return replace(maps, labels=labels, depth_m=np.where(stands, depth_m, maps.depth_m))
