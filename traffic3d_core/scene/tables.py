"""A scene's nodes, edges, meshes and tracks as columns, which the stages work on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from traffic3d_core.arrays import Array, Table
from traffic3d_core.vehicles import keypoints, sphere

RELATIONS = ("on", "near", "ahead_of", "occludes")
_NOMINAL: Any = None
_STATIC_HEADING_RAD, _TILT_RAD = 0.3, 0.03  # nominal standard deviations


@dataclass(frozen=True, eq=False)
class Primitives(Table):
    """The nodes of a scene, as columns. Stages name a node by its row."""

    label: Array
    score: Array
    center: Array
    size: Array
    """Along the node's own axes: x forward, y left, z up."""
    rotation: Array
    """N×3×3, whose columns are those axes."""
    covariance: Array
    """N×3×3, of the centre."""
    box_2d: Array
    heading_variance: Array = _NOMINAL
    """In rad², about its own z. It includes the chance that the front is the back."""

    def __post_init__(self) -> None:
        if self.heading_variance is _NOMINAL:
            object.__setattr__(self, "heading_variance", np.full(len(self.label), _STATIC_HEADING_RAD**2))

    @property
    def orientation_covariance(self) -> Array:
        """N×3×3, about the optical frame's axes."""
        up = self.rotation[:, :, 2]
        return _TILT_RAD**2 * np.eye(3) + self.heading_variance[:, None, None] * up[:, :, None] * up[:, None]

    @classmethod
    def none(cls) -> Primitives:
        """No rows."""
        return cls(np.zeros(0, np.int64), *(np.zeros((0, *shape)) for shape in ((), (3,), (3,), (3, 3), (3, 3), (4,))))


@dataclass(frozen=True, eq=False)
class Relations(Table):
    """The edges of a scene, as columns."""

    source: Array
    target: Array
    relation: Array
    """Indices into RELATIONS."""
    distance: Array


@dataclass(frozen=True, eq=False)
class Meshes(Table):
    """The surfaces of a scene's vehicles, as columns."""

    node: Array
    """Each one's row among the primitives."""
    shape: Array
    """N×V×3, in its node's own axes and as shares of its size, so that it moves with the node."""
    keypoints: Array
    """N×66×3: x and y in the input's pixels, and a confidence."""

    @classmethod
    def none(cls, vertices: int) -> Meshes:
        """No rows."""
        return cls(np.zeros(0, np.int64), np.zeros((0, vertices, 3), np.float32), np.zeros((0, keypoints.COUNT, 3)))

    @property
    def faces(self) -> Array:
        """The triangles that they share, anticlockwise seen from outside."""
        return sphere.faces(self.shape.shape[1])

    def vertices(self, primitives: Primitives) -> Array:
        """N×V×3, in the optical frame."""
        p = primitives[self.node]
        return self.shape @ (p.rotation * p.size[:, None]).transpose(0, 2, 1) + p.center[:, None]


@dataclass(frozen=True, eq=False)
class Motions:
    """What tracking adds to the road users, row for row."""

    id: Array
    velocity: Array
    """N×3 metres a second, along the optical frame's axes."""
    covariance: Array
    kind: Literal["relative", "over_ground"]
    parked_chance: Array | None = None


def node_ids(count: int, motions: Motions | None) -> Array:
    """The id of each row: its track's, or else the row itself."""
    ids = np.arange(count, dtype=np.uint32)
    if motions:
        ids[: len(motions.id)] = motions.id
    return ids
