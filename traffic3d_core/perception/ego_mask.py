"""Our own vehicle in the picture, as the network labels it."""

from __future__ import annotations

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array

_SMOOTHING_CELLS = 15


def find_bonnet(labels: Array) -> Array:
    """The first row of our own vehicle in each column; the number of rows where there is none.

    It reaches the bottom of the picture. Paint mirrors the road, so a column need not be labelled ours all the
    way down: half of it will do.
    """
    rows, columns = labels.shape
    is_ours = labels == c.BONNET
    if np.count_nonzero(is_ours) <= _SMOOTHING_CELLS // 2 and not is_ours[:, [0, -1]].any():
        return np.full(columns, rows)
    lead = np.cumsum(2 * is_ours[is_ours.argmax() // columns :][::-1].view(np.int8) - 1, axis=0, dtype=np.int16)
    height = np.where(lead.max(axis=0) > 0, lead.argmax(axis=0) + 1, 0)
    return rows - cv2.medianBlur(np.minimum(height, 255).astype(np.uint8)[None], _SMOOTHING_CELLS)[0].astype(np.int64)
