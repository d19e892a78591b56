"""Vehicle shapes in the unit box, and the catalogue that the templates and the simulator draw from."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache

import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.geometry.solids import Solid
from traffic3d_core.vehicles import sphere
from traffic3d_core.vehicles.designs import KINDS, Design, solids, trim
from traffic3d_core.vehicles.keypoints import keypoints

_VARIANTS = 6
_SLACK_M, _ROAD_M = 0.05, 0.2  # a box takes in what is just outside it, but not the road under it


@dataclass(frozen=True, eq=False)
class Body:
    """A vehicle's shape, scaled to the box from -0.5 to 0.5: x forward, y left, z up."""

    label: int
    size: Array
    """In metres, before that scaling."""
    triangles: Array
    wheel_edges: Array
    keypoints: Array
    solids: tuple[Solid, ...] = ()
    """Of one of our own designs, in its frame."""
    _wrapped: dict[int, Array] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, design: Design) -> Body:
        """One of our own designs."""
        parts, middle = solids(design), np.array([0, 0, design.height / 2])
        triangles = np.concatenate([part.vertices[part.faces] for part in parts])
        wheel_edges = np.add.outer(design.axles, design.wheel_radius * np.array([-0.97, 0.97])).ravel() / design.length
        unit = [(points - middle) / design.size for points in (triangles, keypoints(design))]
        return cls(design.label, design.size, unit[0], wheel_edges, unit[1], (*parts, *trim(design)))

    def wrapped(self, vertices: int) -> Array:
        """The sphere of so many vertices, deformed onto it."""
        if vertices not in self._wrapped:
            self._wrapped[vertices] = sphere.wrap(self.triangles, self.wheel_edges, vertices)
        return self._wrapped[vertices]


@cache
def catalogue() -> dict[str, list[Body]]:
    """Several bodies of each kind. The first is the kind's template."""
    rng = np.random.default_rng(0)
    return {
        kind: [Body.of(design.varied(rng) if variant else design) for variant in range(_VARIANTS)]
        for kind, design in KINDS.items()
    }


def templates() -> list[Body]:
    """One body of each kind."""
    return [bodies[0] for bodies in catalogue().values()]


def points_on(points: Array, center: Array, size: Array, rotation: Array) -> Array:
    """Those of a scan's points that lie on the vehicle in a labelled box, in metres along its own axes."""
    local = (points - center) @ rotation
    return local[(np.abs(local) <= size / 2 + _SLACK_M).all(axis=1) & (local[:, 2] > _ROAD_M - size[2] / 2)]
