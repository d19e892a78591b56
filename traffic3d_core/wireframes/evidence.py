"""Whether the points bear a wireframe out. The model always draws a roof, even between two facing walls."""

from __future__ import annotations

import cv2
import numpy as np
from scipy.ndimage import binary_fill_holes

from traffic3d_core.arrays import Array
from traffic3d_core.wireframes.cloud import BuildingCloud, grid_cells
from traffic3d_core.wireframes.roof_classes import Origin, Part, Thing
from traffic3d_core.wireframes.wireframe import Wireframe, lengths, to_segments

_PIXEL_M, _NARROWEST_M = 0.25, 1.5
_LEAST_LABELLED, _LEAST_COVER = 0.5, 0.2
_ON_EDGE_M, _MOST_POINTS = 0.5, 4_000
_THIN_M = 0.6  # between the quartiles of the heights over one square metre; a wall has more
_OVERHANG_M, _MOST_COVERED_M2 = 1.0, 1.0


class _Plan:
    """A wireframe from above, as a picture."""

    def __init__(self, wireframe: Wireframe) -> None:
        self._corner = wireframe.vertices[:, :2].min(axis=0) - 2 * _OVERHANG_M
        self.shape = tuple(self._pixels(wireframe.vertices.max(axis=0) + 2 * _OVERHANG_M)[::-1] + 1)
        edges = cv2.polylines(np.zeros(self.shape, np.uint8), list(self._pixels(wireframe.segments)), False, (1,))
        self.covered = binary_fill_holes(edges)
        hull = cv2.convexHull(self._pixels(wireframe.vertices))
        self.hull = cv2.fillConvexPoly(np.zeros(self.shape, np.uint8), hull, (1,)) > 0

    def _pixels(self, xyz: Array) -> Array:
        return np.floor((xyz[..., :2] - self._corner) / _PIXEL_M).astype(np.int32)

    def around(self, xyz: Array, side_m: float) -> Array:
        """A square at each point."""
        pixels, picture = self._pixels(xyz), np.zeros(self.shape, np.uint8)
        column, row = pixels[((pixels >= 0) & (pixels < self.shape[::-1])).all(axis=1)].T
        picture[row, column] = 1
        return cv2.dilate(picture, _square(side_m))


def _square(side_m: float) -> Array:
    return np.ones((2 * round(side_m / _PIXEL_M / 2) + 1,) * 2, np.uint8)


def roof_cover(wireframe: Wireframe, xyz: Array) -> float:
    """The share of the wireframe's plan in which the points lie in a thin sheet at its height, as a roof's do."""
    cell_of = grid_cells(xyz - xyz[0])[1]
    counts, heights = np.bincount(cell_of), xyz[np.lexsort((xyz[:, 2], cell_of)), 2]
    low, high = (heights[np.cumsum(counts) - counts + np.rint(q * (counts - 1)).astype(int)] for q in (0.25, 0.75))
    is_sheet = (high - low < _THIN_M) & (low > np.percentile(wireframe.vertices[:, 2], 25) - _THIN_M)
    plan = _Plan(wireframe)
    if not cv2.erode(plan.hull.view(np.uint8), _square(_NARROWEST_M)).any():
        return 0.0  # the top of one wall
    return float(plan.around(xyz[is_sheet[cell_of]], 1.0)[plan.hull].mean())


def shows_a_roof(wireframe: Wireframe, cloud: BuildingCloud) -> bool:
    """Whether its edges' points are labelled as a roof's, or else points lie on it. Walls alone are no evidence."""
    built = cloud[(cloud.origin != Origin.CAMERA) & (cloud.thing <= Thing.BUILDING)]
    if not len(built):
        return False
    some, origin = built[:: 1 + len(built) // _MOST_POINTS], wireframe.vertices[0]
    apart_m = lengths(to_segments(some.xyz - origin, wireframe.segments - origin)[0]).min(axis=1)
    part = some.parts[apart_m < _ON_EDGE_M, 0]
    is_labelled = ((part > Part.UNLABELLED) & (part <= Part.ROOF)).sum() > _LEAST_LABELLED * len(part)
    return is_labelled or roof_cover(wireframe, built.xyz) >= _LEAST_COVER


def covers(wireframe: Wireframe, ground: Array, path: Array) -> bool:
    """Whether it lies over a point of the camera's `path`, or over `ground` by more than a roof overhangs."""
    plan, below_m = _Plan(wireframe), np.median(wireframe.vertices[:, 2])
    open_ground = cv2.erode(plan.around(ground[ground[:, 2] < below_m], 1.0), _square(1 + 2 * _OVERHANG_M))
    is_over_path = plan.around(path[path[:, 2] < below_m], 0.5)[plan.covered].any()
    return bool(is_over_path or open_ground[plan.covered].sum() * _PIXEL_M**2 > _MOST_COVERED_M2)
