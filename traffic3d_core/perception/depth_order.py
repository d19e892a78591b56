"""What the order of things up a column of the picture says about their depth."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.perception.maps import Maps
from traffic3d_core.perception.tuning import Tuning

_IN_FRONT = np.float32(0.9) * (c.IS_GROUND | c.IS_OBJECT)  # with some slack for their own error


def push_back(maps: Maps, tuning: Tuning) -> Maps:
    """Put facades and trees behind the ground and the road users that show below them.

    The network draws far things toward its usual depth, which would stand them on the open road.
    """
    if max(tuning.max_push) == 1:
        return maps
    max_push = np.ones(256, np.float32)
    max_push[[c.BUILDING, c.WALL, c.FENCE]], max_push[c.VEGETATION] = tuning.max_push
    below = maps.depth_m * cv2.LUT(maps.labels, _IN_FRONT)
    least = np.maximum.accumulate(below[::-1], axis=0)[::-1]
    return replace(
        maps, depth_m=np.minimum(np.maximum(least, maps.depth_m), maps.depth_m * cv2.LUT(maps.labels, max_push))
    )
