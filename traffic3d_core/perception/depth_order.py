"""What the order of things up a column of the picture says about their depth."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.perception.maps import Maps

# How many times further a surface may be pushed. A crown can overhang the road, and a pole or sign is not pushed.
_MAX_PUSH = np.ones(256, np.float32)
_MAX_PUSH[[c.BUILDING, c.WALL, c.FENCE]], _MAX_PUSH[c.VEGETATION] = 2.0, 1.6
_IN_FRONT = np.float32(0.9) * (c.IS_GROUND | c.IS_OBJECT)  # with some slack for their own error


def push_back(maps: Maps) -> Maps:
    """Put facades and trees behind the ground and the road users that show below them.

    The network draws far things toward its usual depth, which would stand them on the open road.
    """
    below = maps.depth_m * cv2.LUT(maps.labels, _IN_FRONT)
    least = np.maximum.accumulate(below[::-1], axis=0)[::-1]
    return replace(maps, depth_m=np.clip(least, maps.depth_m, maps.depth_m * cv2.LUT(maps.labels, _MAX_PUSH)))
