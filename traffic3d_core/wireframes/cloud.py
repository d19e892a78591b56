"""The semantic point cloud of one building, and its tiered subsampling."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from traffic3d_core.arrays import Array, Table
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.wireframes.roof_classes import CORNERS, LINES, Origin, Part, Thing

FEWEST_POINTS = 50
CAMERAS, CORNER_POINTS, LINE_POINTS, TOP_POINTS, OTHER_POINTS, CLUTTER = range(6)
_TIER_OF_PART = np.full(len(Part), OTHER_POINTS)
_TIER_OF_PART[list(CORNERS)], _TIER_OF_PART[list(LINES)] = CORNER_POINTS, LINE_POINTS
# A budget is far smaller than a cloud, so strict priority would leave nothing for the lower tiers.
_TIER_SHARES = np.array([0.01, 0.2, 0.4, 0.3, 0.07, 0.02])
_COLUMN_M, _TOP_M = 0.5, 0.7
OFF_GRID_M = 0.12345
"""Grids start this far from the first point: they then move with the cloud, and rounded points miss their lines."""


@dataclass(frozen=True, eq=False)
class BuildingCloud(Table):
    """`xyz` is N×3 float64. `parts` (the best two) and `confidence` (geometric, semantic) are N×2."""

    xyz: Array
    origin: Array
    parts: Array
    thing: Array
    confidence: Array

    @classmethod
    def of(
        cls,
        xyz: Array,
        origin: Origin = Origin.SURVEYED,
        part: Array | int = Part.UNLABELLED,
        thing: Array | int = Thing.UNLABELLED,
    ) -> BuildingCloud:
        """From positions, with at most one label of each kind."""
        if np.ndim(xyz) != 2 or np.shape(xyz)[1] != 3:
            raise Traffic3DError(f"the points have the shape {np.shape(xyz)}, and must be N×3")
        count = len(xyz)
        parts = np.zeros((count, 2), np.uint8)
        parts[:, 0] = part
        origins, things = np.full(count, origin, np.uint8), np.full(count, thing, np.uint8)
        return cls(np.asarray(xyz, np.float64), origins, parts, things, np.ones((count, 2), np.float32))

    def tiers(self) -> Array:
        """Each point's, the most wanted first. Of the unlabelled, those with nothing above them may be roof."""
        tier = _TIER_OF_PART[self.parts[:, 0]]
        _, column = grid_cells(self.xyz - self.xyz[:1], _COLUMN_M)
        np.maximum.at(top := np.full(len(self), -np.inf), column, self.xyz[:, 2])
        on_top = (self.parts[:, 0] == Part.UNLABELLED) & (self.xyz[:, 2] > top[column] - _TOP_M)
        tier[on_top | (self.parts[:, 0] == Part.ROOF)] = TOP_POINTS
        tier[self.thing > Thing.BUILDING] = CLUTTER
        tier[self.origin == Origin.CAMERA] = CAMERAS
        return tier


def grid_cells(xyz: Array, side_m: float = 1.0) -> tuple[Array, Array]:
    """Seen from above: the cells that have points, as C×2, and each point's."""
    cells = np.floor((xyz[:, :2] + OFF_GRID_M) / side_m).astype(np.int64)
    _, first, cell_of = np.unique((cells[:, 0] << 32) + cells[:, 1], return_index=True, return_inverse=True)
    return cells[first], cell_of


def by_priority(tier: Array, origin: Array, rng: np.random.Generator) -> Array:
    """A random order of the rows. However many are taken from its start, each tier has its share of them, half
    surveyed and half from depth, for as long as it has points.
    """
    group = (tier * len(Origin) + origin).astype(np.uint8)
    shuffled = rng.permutation(len(tier))
    rows = shuffled[np.argsort(group[shuffled], kind="stable")]
    rank = np.arange(len(rows)) - np.searchsorted(group[rows], group[rows])
    return rows[np.argsort((rank + 0.5) / _TIER_SHARES[tier[rows]])]


def farthest_first(xyz: Array, wanted: Array, count: int) -> Array:
    """Farthest-point sampling from the first row on, in which each point's distance counts `wanted` times."""
    squares, weight = (xyz**2).sum(1, keepdims=True), wanted[:, None] ** 2
    ours, theirs = np.c_[-2 * xyz, squares, np.ones_like(squares)] * weight, np.c_[xyz, np.ones_like(squares), squares]
    chosen, nearest = [0], ours @ theirs[0]
    for _ in range(count - 1):
        chosen.append(int(nearest.argmax()))
        np.minimum(nearest, ours @ theirs[chosen[-1]], out=nearest)
    return np.array(chosen)
