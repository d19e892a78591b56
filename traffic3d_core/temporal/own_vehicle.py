"""What stays fixed in the picture while the world moves is our own vehicle."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry.view import halve
from traffic3d_core.perception.maps import Maps
from traffic3d_core.temporal.ego_motion import Step
from traffic3d_core.temporal.flow import cell_slopes, reproject

_MIN_FLOW_CELLS = 1.5
_NOISE = 12.0  # squared grey levels
_CLEARLY = 4.0  # times the other explanation's squared error
_EVERY_S, _MEMORY, _SURE = 0.25, 0.95, 7.0  # the last is a number of votes
_MIN_WIDTH = 15  # cells of its rim


class OwnVehicle:
    """Counts, for each cell, whether the last picture matches it better in place or moved along with the world."""

    def __init__(self) -> None:
        self._evidence: Array = np.zeros((0, 0), np.float32)
        self._waited_s = 0.0
        self._first_row: Array | None = None

    def learn(
        self, grey: Array | None, previous: Array | None, step: Step, inverse_depth: Array, seconds: float
    ) -> None:
        """From two pictures and the motion between them, a few times a second."""
        self._waited_s += seconds
        if grey is None or previous is None or step.pose is None or not (step.flow and step.parallax):
            return
        if self._waited_s < _EVERY_S or grey.shape != previous.shape:
            return
        self._waited_s, cells, grey, previous = 0.0, step.flow.cells, halve(grey), halve(previous)
        if self._evidence.shape != grey.shape:
            self._evidence = np.zeros(grey.shape, np.float32)
        (x, y), (old_x, old_y) = cell_slopes(cells), reproject(cells, inverse_depth, step.pose)
        at = old_x * cells.fx + cells.cx, old_y * cells.fy + cells.cy
        moved = cv2.remap(previous, *at, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        if_fixed, if_moved = (
            cv2.blur(cv2.subtract(grey, other, dtype=cv2.CV_32F) ** 2, (3, 3)) + _NOISE for other in (previous, moved)
        )
        is_telling = (old_x - x) ** 2 + (old_y - y) ** 2 > (_MIN_FLOW_CELLS / cells.fx) ** 2
        votes = (if_moved > _CLEARLY * if_fixed) - np.float32(3) * (if_fixed > 2 * if_moved)
        self._evidence = np.where(is_telling, _MEMORY * self._evidence + votes, self._evidence)
        # Paint has no texture, so only the rim is seen to stay. It is ours from there down, if no world shows there.
        upward = self._evidence[::-1]
        is_rim = (upward > _SURE) & ~np.logical_or.accumulate(upward < -_SURE / 2)
        height = np.where(is_rim.any(axis=0), len(upward) - is_rim[::-1].argmax(axis=0) - 1, 0)
        height = cv2.medianBlur(np.minimum(height, 255).astype(np.uint8)[None], 2 * _MIN_WIDTH + 1)[0]
        self._first_row = len(upward) - height.astype(np.int64) if height.any() else None

    def mask(self, maps: Maps) -> Maps:
        """With our own vehicle unlabelled. A car ahead at our own speed is fixed too, so road users stay."""
        if self._first_row is None or self._evidence.shape != maps.labels.shape:
            return maps
        rows = np.arange(len(maps.labels))[:, None]
        is_ours = np.logical_and.accumulate(((rows >= self._first_row) & ~c.IS_OBJECT[maps.labels])[::-1])[::-1]
        first_row = np.minimum(maps.bonnet_row, len(rows) - is_ours.sum(axis=0))
        return replace(maps, labels=np.where(is_ours, np.uint8(c.UNLABELLED), maps.labels), bonnet_row=first_row)
