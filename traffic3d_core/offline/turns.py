"""The turns of a drive, from how its picture moves."""

from __future__ import annotations

from collections.abc import Iterable

import cv2
import numpy as np

from traffic3d_core.arrays import Array

_WIDTH_PX, _CORNERS, _LEAST_CORNERS, _STILL_PX = 400, 120, 12, 0.1
_KEY_MOTION, _LEAST_SWEEP = 0.02, 0.3  # shares of the picture's width
_KEY_FRAMES, _LEAST_KEY_FRAMES = 48, 16


def _motion(before: Array, after: Array) -> tuple[float, float]:
    """The median sideways shift and the median length of the flow. A bonnet or a burnt-in clock does not count."""
    if (corners := cv2.goodFeaturesToTrack(before, _CORNERS, 0.01, 8)) is None:
        return 0.0, 0.0
    moved, is_found, _ = cv2.calcOpticalFlowPyrLK(before, after, corners, corners.copy(), winSize=(15, 15))
    flow = (moved - corners)[is_found > 0]
    flow = flow[np.hypot(*flow.T) > _STILL_PX] / _WIDTH_PX
    if len(flow) < _LEAST_CORNERS:
        return 0.0, 0.0
    return float(np.median(flow[:, 0])), float(np.median(np.hypot(*flow.T)))


def find_turns(pictures: Iterable[Array], most: int) -> list[list[int]]:
    """The numbers of evenly spaced frames through each turn, the sharpest turn first.

    Frames are spaced by how far the picture has moved, so neither the frame rate nor a wait matters.
    """
    keys, sweeps, sweep, motion, before = [], [], 0.0, _KEY_MOTION, None
    for number, rgb in enumerate(pictures):
        size = _WIDTH_PX, max(round(_WIDTH_PX * rgb.shape[0] / rgb.shape[1]), 1)
        after = cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)
        if before is not None:
            shift, length = _motion(before, after)
            sweep, motion = sweep + shift, motion + length
        if motion >= _KEY_MOTION:
            keys.append(number)
            sweeps.append(sweep)
            motion = 0.0
        before = after
    if (span := min(_KEY_FRAMES, len(keys))) < _LEAST_KEY_FRAMES:
        return []
    swept, turns = np.ptp(np.lib.stride_tricks.sliding_window_view(sweeps, span), axis=1), list[list[int]]()
    while len(turns) < most and swept[first := int(swept.argmax())] >= _LEAST_SWEEP:
        turns.append(keys[first : first + span])
        swept[max(first - span + 1, 0) : first + span] = 0
    return turns
