"""A building's points and wireframe, from above and from two corners."""

from __future__ import annotations

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from traffic3d_core.arrays import Array
from traffic3d_core.wireframes.cloud import BuildingCloud
from traffic3d_core.wireframes.roof_classes import Origin
from traffic3d_core.wireframes.wireframe import Wireframe

_SIDE_PX, _MOST_POINTS = 400, 6000
_VIEWS_DEG = ((0, 0), (35, -55), (215, -55))
_LOW, _HIGH, _EDGE, _VERTEX, _TRUTH = (70, 90, 130), (150, 200, 215), (255, 170, 40), (255, 255, 255), (60, 200, 90)


def draw_building(cloud: BuildingCloud, found: Wireframe | None, caption: str, truth: Wireframe | None = None) -> Array:
    """RGB. Higher points are lighter, and the first panel has x to the right and y up."""
    picture = np.full((_SIDE_PX, len(_VIEWS_DEG) * _SIDE_PX, 3), 24, np.uint8)
    xyz = cloud.xyz[cloud.origin != Origin.CAMERA][:: 1 + len(cloud) // _MOST_POINTS]
    wireframes = [(own, colour) for own, colour in ((truth, _TRUTH), (found, _EDGE)) if own]
    if len(xyz):
        shown = np.concatenate([np.percentile(xyz, (2, 98), axis=0), *(own.vertices for own, _ in wireframes)])
        low, high = shown.min(0), shown.max(0)
        px_per_m = 0.9 * _SIDE_PX / max(float(np.linalg.norm(high - low)), 1)
        shade = np.clip((xyz[:, 2:] - low[2]) / max(high[2] - low[2], 0.1), 0, 1)
        for panel, angles in zip(np.hsplit(picture, len(_VIEWS_DEG)), _VIEWS_DEG, strict=True):
            screen = px_per_m * Rotation.from_euler("zx", angles, degrees=True).as_matrix()[:2].T * [1, -1]
            middle, canvas = _SIDE_PX / 2 - (low + high) / 2 @ screen, panel.copy()
            pixels = np.floor(xyz @ screen + middle)
            inside = ((pixels >= 0) & (pixels < _SIDE_PX - 1)).all(1)
            x, y = pixels[inside].astype(np.int64).T
            for down, right in np.ndindex(2, 2):
                canvas[y + down, x + right] = _LOW + shade[inside] * np.subtract(_HIGH, _LOW)
            for own, colour in wireframes:
                ends = (16 * (own.segments @ screen + middle)).astype(np.int32)
                cv2.polylines(canvas, list(ends), False, colour, 1 + (own is found), cv2.LINE_AA, shift=4)
                for end in ends.reshape(-1, 2).tolist() if own is found else ():
                    cv2.circle(canvas, end, 40, _VERTEX, -1, cv2.LINE_AA, shift=4)
            panel[:] = canvas
    cv2.putText(picture, caption, (8, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.45, _VERTEX, 1, cv2.LINE_AA)
    return picture
