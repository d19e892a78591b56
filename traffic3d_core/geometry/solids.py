"""Convex solids, of which the simulator's things and our vehicles are built."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import ConvexHull

from traffic3d_core.arrays import Array

Colour = Sequence[float] | Array


@dataclass(frozen=True, eq=False)
class Solid:
    """The convex hull of some points, in its thing's own frame."""

    vertices: Array
    planes: Array
    """K×4: a point p is inside where n · p + d ≤ 0 for all of them."""
    faces: Array
    colour: Array
    label: int

    def scaled(self, factors: Array) -> Solid:
        """Stretched along each axis."""
        planes = self.planes / (*factors, 1)
        planes /= np.linalg.norm(planes[:, :3], axis=1, keepdims=True)
        return replace(self, vertices=self.vertices * factors, planes=planes)


def hull(points: Sequence[Sequence[float]] | Array, colour: Colour, label: int) -> Solid:
    """The solid around some points."""
    found = ConvexHull(vertices := np.array(points, np.float64))
    return Solid(vertices, np.unique(found.equations.round(6), axis=0), found.simplices, np.array(colour), label)


def prism(
    side_view: Sequence[tuple[float, float]] | Array, width: float, colour: Colour, label: int, y: float = 0
) -> Solid:
    """An outline in x and z, drawn out along y."""
    return hull([(x, y + side * width / 2, z) for x, z in side_view for side in (-1, 1)], colour, label)


def block(
    x: tuple[float, float], z: tuple[float, float], width: float, colour: Colour, label: int, y: float = 0
) -> Solid:
    """A box between these ends."""
    return prism([(a, b) for a in x for b in z], width, colour, label, y)
