"""A known roof: the faces of a building's parts, merged into what is seen from above."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from traffic3d_core.arrays import Array
from traffic3d_core.wireframes.wireframe import Wireframe, lengths, split_at_vertices, to_segments

_SAME_PLACE_M = 0.15
_SAME_PLANE_M = 0.1
_SLIVER_M = 0.02


@dataclass(frozen=True, eq=False)
class Face:
    """z = plane · (x, y, 1), over an outline."""

    outline: shapely.Geometry
    plane: Array

    @classmethod
    def through(cls, rings: Sequence[Array]) -> Face:
        """From a polygon's outer ring and its holes, each N×3."""
        outline = shapely.Polygon(rings[0][:, :2], [hole[:, :2] for hole in rings[1:]]).buffer(0)
        plane, *_ = np.linalg.lstsq(np.c_[rings[0][:, :2], np.ones(len(rings[0]))], rings[0][:, 2], rcond=None)
        return cls(outline, plane)

    def height(self, xy: Array) -> Array:
        """Of its plane."""
        return xy @ self.plane[:2] + self.plane[2]

    def above(self, other: Face) -> shapely.Geometry:
        """The part of its outline where it is higher than the other's plane."""
        x0, y0, x1, y1 = self.outline.bounds
        corners = np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]])
        gap = self.height(corners) - other.height(corners)
        kept = []
        for here, following in ((0, 1), (1, 2), (2, 3), (3, 0)):
            if gap[here] > 0:
                kept.append(corners[here])
            if (gap[here] > 0) != (gap[following] > 0):
                share = gap[here] / (gap[here] - gap[following])
                kept.append(corners[here] + share * (corners[following] - corners[here]))
        return self.outline & shapely.MultiPoint(kept).convex_hull if kept else shapely.Polygon()


@dataclass(frozen=True, eq=False)
class Roof:
    """The ground is at z = 0. `rings` holds each face's outer ring and holes, as N×2, and `planes` is F×3."""

    rings: list[list[Array]]
    planes: Array
    wireframe: Wireframe

    def transformed(self, plan: Array, rise: float) -> Roof:
        """With x and y through the 2×2 matrix `plan`, and heights times `rise`."""
        vertices = self.wireframe.vertices
        return Roof(
            [[ring @ plan.T for ring in face] for face in self.rings],
            rise * np.c_[self.planes[:, :2] @ np.linalg.inv(plan), self.planes[:, 2]],
            Wireframe.certain(np.c_[vertices[:, :2] @ plan.T, rise * vertices[:, 2]], self.wireframe.edges),
        )


@np.errstate(invalid="ignore", divide="ignore")  # GEOS raises these flags on slivers, and copes
def merged_roof(faces: Sequence[Face]) -> Roof:
    """Faces in one plane become one, and what lies under another face goes."""
    faces = _joined([face for face in faces if face.outline.area > _SLIVER_M])
    rings, planes = [], []
    for face in faces:
        others = [other for other in faces if other is not face and other.outline.intersects(face.outline)]
        seen = face.outline - shapely.union_all([other.above(face).buffer(0) for other in others])
        seen = seen.buffer(-_SLIVER_M, join_style="mitre").buffer(_SLIVER_M, join_style="mitre")
        for piece in shapely.get_parts(seen.simplify(_SAME_PLACE_M / 2)):
            if piece.area > _SAME_PLACE_M:
                rings.append([shapely.get_coordinates(ring)[:-1] for ring in shapely.get_rings(piece)])
                planes.append(face)
    loops = [np.c_[ring, face.height(ring)] for face, own in zip(planes, rings, strict=True) for ring in own]
    return Roof(rings, np.array([face.plane for face in planes]).reshape(-1, 3), _wireframe(loops))


def _joined(faces: list[Face]) -> list[Face]:
    groups: list[list[Face]] = []
    for face in sorted(faces, key=lambda face: -face.outline.area):
        corners = shapely.get_coordinates(face.outline)
        for group in groups:
            if np.abs(group[0].height(corners) - face.height(corners)).max() < _SAME_PLANE_M:
                group.append(face)
                break
        else:
            groups.append([face])
    grown = [[face.outline.buffer(_SLIVER_M, join_style="mitre") for face in group] for group in groups]
    return [
        Face(outline, group[0].plane)
        for group, outlines in zip(groups, grown, strict=True)
        if not (outline := shapely.union_all(outlines).buffer(-_SLIVER_M, join_style="mitre")).is_empty
    ]


def _wireframe(loops: list[Array]) -> Wireframe:
    if not loops:
        return Wireframe.certain(np.zeros((0, 3)), np.zeros((0, 2), np.int64))
    corners = np.concatenate(loops)
    count, vertex_of = connected_components(cdist(corners, corners) < _SAME_PLACE_M)
    vertices = np.array([corners[vertex_of == vertex].mean(0) for vertex in range(count)])
    chains = np.split(vertex_of, np.cumsum([len(loop) for loop in loops])[:-1])
    sides = np.concatenate([np.c_[chain, np.roll(chain, 1)] for chain in chains])
    joined = Wireframe.certain(vertices, split_at_vertices(vertices, sides, _SAME_PLACE_M)).adjacency()
    for vertex in np.flatnonzero(joined.sum(1) == 2):  # one in the middle of a straight edge is no corner
        ends = np.flatnonzero(joined[vertex])
        if len(ends) == 2 and lengths(to_segments(vertices[[vertex]], vertices[ends][None])[0]) < _SAME_PLACE_M:
            joined[vertex] = joined[:, vertex] = False
            joined[ends, ends[::-1]] = True
    used = joined.any(1)
    return Wireframe.certain(vertices[used], np.argwhere(np.triu(joined[used][:, used])))
