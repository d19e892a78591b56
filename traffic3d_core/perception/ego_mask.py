"""Finding our own vehicle in the picture."""

from __future__ import annotations

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array

_MAY_BE_OURS = c.IS_VEHICLE | c.any_of(c.BONNET)
_MAX_HEIGHT = 0.38  # shares of the picture
_MIN_WIDTH = 0.25


def find_bonnet(labels: Array) -> Array:
    """The first row of the bonnet in each column; the number of rows where there is none.

    A bonnet is a low band along the bottom that crosses the middle of the picture. Another vehicle that
    reaches the bottom either rises further, or stays to one side.
    """
    rows, columns = labels.shape
    tallest = int(_MAX_HEIGHT * rows)
    band = labels[: -tallest - 1 : -1]
    # Paint mirrors the road, so a column need not be ours all the way down: most of it will do.
    lead = np.cumsum(np.where(_MAY_BE_OURS[band], 2, -1), axis=0)
    height = np.where(lead.max(axis=0) > 0, lead.argmax(axis=0) + 1, 0)
    is_named = (band == c.BONNET).any(axis=0)
    joins_vehicle = height == tallest
    height = np.where(joins_vehicle, (band == c.BONNET).sum(axis=0), height)
    low = np.flatnonzero((height > 0) & (height < tallest))
    middle = np.abs(low / columns - 0.5) < 0.2
    weight = len(low) + np.count_nonzero(is_named[low])
    if weight < _MIN_WIDTH * columns or not ((low[middle] < columns / 2).any() and (low[middle] >= columns / 2).any()):
        return np.full(columns, rows)
    if height[low].max() > 0.35 * len(low) and is_named[low].mean() < 0.5:
        return np.full(columns, rows)  # too tall for its width: the roof of a car under a high camera
    rim = np.interp(np.arange(columns), low, height[low], left=0, right=0)
    # It is highest in the middle. What rises further at a side is a dark car parked there.
    rim = np.minimum(rim, 1.2 * np.percentile(rim[columns * 3 // 10 : columns * 7 // 10], 60) + 1)
    smooth = cv2.medianBlur(np.minimum(rim, 255).astype(np.uint8)[None], 15)[0]
    return rows - smooth.astype(np.int64)
