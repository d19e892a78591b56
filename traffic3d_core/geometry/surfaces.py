"""Points on the surfaces of cuboids, cylinders, cones and planes.

A surface is a few patches, and each patch is an affine image of a unit square, disc, tube or funnel.
So the points of a whole scene come from one look-up and one multiplication.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from traffic3d_core.arrays import Array, Table
from traffic3d_core.classes import Shape

_SQUARE, _DISC, _TUBE, _FUNNEL = range(4)
_TEMPLATE_POINTS, _AREA_FACTORS = 1 << 14, np.array([1, np.pi / 4, 2 * np.pi, np.pi])
_FLAT = np.diag([1.0, 1.0, 0.0])
_FACES = [(np.roll(_FLAT, axis + 1, axis=0), side * np.eye(3)[axis]) for axis in range(3) for side in (-0.5, 0.5)]
_UP, _MIDDLE = np.array([0, 0, 0.5]), np.zeros(3)
# Shape, template, the map and offset into the unit box, and the proposal's share of the shape's points.
_PARTS = [
    *((Shape.CUBOID, _SQUARE, matrix, offset, 1 / 6) for matrix, offset in _FACES),
    (Shape.CYLINDER, _TUBE, np.eye(3), _MIDDLE, 0.75),
    (Shape.CYLINDER, _DISC, _FLAT, _UP, 0.125),
    (Shape.CYLINDER, _DISC, _FLAT, -_UP, 0.125),
    (Shape.CONE, _FUNNEL, np.eye(3), _MIDDLE, 0.7),
    (Shape.CONE, _DISC, _FLAT, -_UP, 0.3),
    (Shape.PLANE, _SQUARE, _FLAT, _MIDDLE, 1.0),
]
_SHAPE, _TEMPLATE, _MATRIX, _OFFSET, _SHARE = map(np.array, zip(*_PARTS, strict=True))


@cache
def _templates() -> Array:
    """3×(4·n): evenly spread points on the four unit surfaces. Any run of them is even too (the R2 sequence)."""
    u, v = (0.5 + np.arange(_TEMPLATE_POINTS) * np.array([[0.7548776662466927], [0.5698402909980532]])) % 1
    cos, sin, root = np.cos(2 * np.pi * u) / 2, np.sin(2 * np.pi * u) / 2, np.sqrt(v)
    square, disc = (u - 0.5, v - 0.5, 0 * u), (root * cos, root * sin, 0 * u)
    return np.hstack([square, disc, (cos, sin, v - 0.5), (root * cos, root * sin, 0.5 - root)]).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Patches(Table):
    """Parts of primitives' surfaces."""

    owner: Array
    template: Array
    origin: Array
    matrix: Array
    outward: Array
    """From the primitive's centre to a flat patch's; zero for a curved one, or a plane."""
    paper_share: Array

    @classmethod
    def of(cls, shape: Array, center: Array, size: Array, rotation: Array) -> Patches:
        """All patches of these primitives."""
        owner, part = np.nonzero(shape[:, None] == _SHAPE)
        frame = (rotation * size[:, None])[owner]
        outward = (frame @ _OFFSET[part, :, None])[..., 0]
        return cls(owner, _TEMPLATE[part], center[owner] + outward, frame @ _MATRIX[part], outward, _SHARE[part])

    @property
    def area(self) -> Array:
        """In square metres; approximate for an elliptical tube or funnel."""
        a, b, height = np.sqrt(np.einsum("nij,nij->jn", self.matrix, self.matrix))
        radius = (a + b) / 4
        curved = radius * np.hypot(radius * (self.template == _FUNNEL), height)
        return _AREA_FACTORS[self.template] * np.where(self.template < _TUBE, a * b, curved)

    def sample(self, counts: Array) -> tuple[Array, Array]:
        """3×N float32 points, `counts` of them on each patch, and the owner of each."""
        index = np.arange(counts.sum()) & (_TEMPLATE_POINTS - 1)
        index += (self.template * _TEMPLATE_POINTS).repeat(counts)
        unit, xyz = _templates().take(index, axis=1), self.origin.T.astype(np.float32).repeat(counts, axis=1)
        for column, along in zip(self.matrix.astype(np.float32).T, unit, strict=True):
            term = column.repeat(counts, axis=1)  # one at a time, and in place, so that it stays in the cache
            term *= along
            xyz += term
        return xyz, self.owner.repeat(counts)


def sample_meshes(vertices: Array, faces: Array, counts: Array, up: Array) -> Array:
    """3×Σ`counts` float32 points, spread by area over N meshes of one topology, but for what faces straight down."""
    corners = vertices.astype(np.float32).transpose(2, 0, 1).take(faces.T, axis=2)
    a, b, c = corners[:, :, 0], corners[:, :, 1] - corners[:, :, 0], corners[:, :, 2] - corners[:, :, 0]
    normals = [b[i] * c[j] - b[j] * c[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    areas = np.sqrt(sum(part * part for part in normals))
    areas *= (
        sum(part * axis[:, None] for part, axis in zip(normals, up.T.astype(np.float32), strict=True)) > -0.9 * areas
    )
    mesh, face = np.divmod(np.repeat(np.arange(areas.size), share_out(counts[:, None], areas).ravel()), len(faces))
    u, v = _templates()[:2, np.arange(len(face)) % _TEMPLATE_POINTS] + np.float32(0.5)
    root = np.sqrt(u)
    return a[:, mesh, face] + b[:, mesh, face] * (root * (1 - v)) + c[:, mesh, face] * (root * v)


def share_out(total: float | Array, weights: Array) -> Array:
    """Whole numbers in proportion to `weights` that add up to `total`, along the last axis."""
    running = weights.cumsum(axis=-1, dtype=np.float64)
    counts = np.rint(running * (total / np.maximum(running[..., -1:], 1e-12))).astype(np.int64)
    counts[..., 1:] -= counts[..., :-1]
    return counts
