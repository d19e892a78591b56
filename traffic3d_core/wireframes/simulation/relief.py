"""A known roof as a height map: points on its surfaces, with their true classes, and lines of sight past it."""

from __future__ import annotations

import cv2
import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.wireframes.cloud import BuildingCloud
from traffic3d_core.wireframes.roof import Roof
from traffic3d_core.wireframes.roof_classes import Part, Thing
from traffic3d_core.wireframes.wireframe import lengths

_CELLS = 256
_LINE_M, _CORNER_M, _ASIDE_M = 0.15, 0.3, 0.2
_SIGHT_M = np.geomspace(0.45, 20, 14)


class Relief:
    """Of one roof, whose walls drop straight from its edges."""

    def __init__(self, roof: Roof) -> None:
        vertices, self._segments = roof.wireframe.vertices, roof.wireframe.segments
        low, high = vertices[:, :2].min(0), vertices[:, :2].max(0)
        self.middle, self.top_m = (low + high) / 2, float(vertices[:, 2].max())
        self.radius_m = float(lengths(vertices[:, :2] - self.middle).max())
        self._corner, self._cell_m = low - 0.5, float((high - low).max() + 1) / _CELLS
        self._face = np.zeros((_CELLS, _CELLS), np.uint8)
        for number, rings in enumerate(roof.rings, 1):
            outline = [np.rint(16 * ((ring - self._corner) / self._cell_m - 0.5)).astype(np.int32) for ring in rings]
            cv2.fillPoly(self._face, outline, number, shift=4)
        self._planes = np.r_[np.zeros((1, 3)), roof.planes]
        self._covered = np.flatnonzero(self._face)
        self.area_m2 = len(self._covered) * self._cell_m**2

        self._along = self._segments[:, 1] - self._segments[:, 0]
        across = self._along[:, 1::-1] * [1, -1]
        self._across = across / np.maximum(lengths(across), 1e-6)[:, None]
        self._vertices, (self._line_part, self._corner_part) = vertices, self._parts(roof.wireframe.edges)

    def _cells(self, xy: Array) -> tuple[Array, Array]:
        cell = np.clip(((xy - self._corner) / self._cell_m).astype(np.int32), 0, _CELLS - 1)
        return cell[..., 1], cell[..., 0]

    def height(self, xy: Array, of: Array | None = None) -> Array:
        """At `xy`, of the face over `of` (by default the same place), or of the ground."""
        plane = self._planes[self._face[self._cells(xy if of is None else of)]]
        return plane[..., 0] * xy[..., 0] + plane[..., 1] * xy[..., 1] + plane[..., 2]

    def _steps(self, at: Array, edge: Array | slice) -> Array:
        """2×N: how far the surface on each side of an edge is above it."""
        aside = _ASIDE_M * self._across[edge]
        return np.array([self.height(at[:, :2], at[:, :2] + side * aside) for side in (1, -1)]) - at[:, 2]

    def _parts(self, edges: Array) -> tuple[Array, Array]:
        middle = self._segments.mean(1)
        steps, level = self._steps(middle, slice(None)), np.abs(self._along[:, 2]) < 0.15 * lengths(self._along)
        fold = sum(self.height(middle[:, :2] + side * _ASIDE_M * self._across) - middle[:, 2] for side in (1, -1))
        line = np.select(
            [steps.max(0) > 0.15, steps.min(0) < -0.15, fold > 0],
            [np.where(level, Part.FLASHING, Part.STEP_FLASHING), np.where(level, Part.EAVE, Part.RAKE), Part.VALLEY],
            np.where(level, Part.RIDGE, Part.HIP),
        )
        corner = np.full(edges.max() + 1, Part.APEX)
        corner[edges[line >= Part.FLASHING]] = Part.FLASHING_END_POINT
        corner[edges[line == Part.EAVE]] = Part.EAVE_END_POINT
        corner[edges[line == Part.RIDGE]] = Part.APEX
        return line, corner

    def _classed(self, xyz: Array, part: Array) -> BuildingCloud:
        """Near a vertex, a line's points take its class."""
        on_line = np.flatnonzero(part != Part.ROOF)
        apart = lengths(xyz[on_line, None] - self._vertices)
        part[on_line] = np.where(apart.min(1) < _CORNER_M, self._corner_part[apart.argmin(1)], part[on_line])
        return BuildingCloud.of(xyz, part=part, thing=Thing.BUILDING)

    def on_roof(self, count: int, rng: np.random.Generator) -> BuildingCloud:
        """Evenly, as seen from above."""
        row, column = np.divmod(rng.choice(self._covered, count), _CELLS)
        xy = (np.c_[column, row] + rng.random((count, 2))) * self._cell_m + self._corner
        strokes = np.full_like(self._face, Part.ROOF)
        ends = np.rint(16 * ((self._segments[..., :2] - self._corner) / self._cell_m - 0.5)).astype(int).tolist()
        for (start, end), part in zip(ends, self._line_part.tolist(), strict=True):
            cv2.line(strokes, start, end, part, max(1, round(2 * _LINE_M / self._cell_m)), shift=4)
        return self._classed(np.c_[xy, self.height(xy)], strokes[row, column])

    def _on_edges(self, count: int, weight: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        edge = rng.choice(len(weight), count, p=weight / weight.sum())
        return self._segments[edge, 0] + rng.random((count, 1)) * self._along[edge], edge

    def on_lines(self, count: int, rng: np.random.Generator) -> BuildingCloud:
        """In the bands along the edges."""
        xyz, edge = self._on_edges(count, lengths(self._along), rng)
        return self._classed(xyz + rng.uniform(-_LINE_M, _LINE_M, xyz.shape) * 0.7, self._line_part[edge])

    def on_walls(self, count: int, overhang_m: float, rng: np.random.Generator) -> BuildingCloud:
        """Evenly, under the edges that have a drop beside them."""
        drop_m = np.maximum(-self._steps(self._segments.mean(1), slice(None)).min(0), 1e-6)
        xyz, edge = self._on_edges(count, lengths(self._along) * drop_m, rng)
        steps = self._steps(xyz, edge)
        xyz[:, 2] += np.minimum(steps.min(0), 0) * rng.random(count)
        xyz[:, :2] += overhang_m * self._across[edge] * np.sign(steps[0] - steps[1])[:, None]
        return BuildingCloud.of(xyz, part=Part.WALL, thing=Thing.BUILDING)

    def visible(self, xyz: Array, eyes: Array) -> Array:
        """Whether the building leaves the line from each point to its eye clear."""
        towards = (eyes - xyz) / lengths(eyes - xyz)[:, None]
        path = xyz[:, None] + _SIGHT_M[:, None] * towards[:, None]
        return (path[..., 2] >= self.height(path[..., :2]) - 0.1).all(1)

    def in_holes(self, xyz: Array, share: float, rng: np.random.Generator) -> Array:
        """Whether each point is in one of some random discs, which together cover `share` of the roof."""
        if not share or not len(xyz):
            return np.zeros(len(xyz), bool)
        row, column = np.divmod(rng.choice(self._covered, 300), _CELLS)
        probes = np.c_[column, row] * self._cell_m + self._corner
        count = rng.integers(2, 8)
        apart = (lengths(np.r_[probes, xyz[:, :2]][:, None] - probes[:count]) * rng.uniform(1, 2, count)).min(1)
        return apart[len(probes) :] < np.quantile(apart[: len(probes)], share)
