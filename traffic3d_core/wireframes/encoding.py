"""From a cloud to what the scene encoder reads."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial import ConvexHull, KDTree

from traffic3d_core.arrays import Array
from traffic3d_core.wireframes.cloud import (
    CORNER_POINTS,
    LINE_POINTS,
    OTHER_POINTS,
    BuildingCloud,
    by_priority,
    farthest_first,
)
from traffic3d_core.wireframes.manifest import PATCH_POINTS, RADIUS, WireframeArchitecture
from traffic3d_core.wireframes.roof_classes import Origin
from traffic3d_core.wireframes.wireframe import lengths

_CONTEXT = 6  # points that patches are drawn from, for each point of the budget
_ANCHOR_PRIORITY = np.array([0, 2, 1.3, 1, 0.25, 0.05], np.float32)  # by tier
SIDES = [
    (np.eye(3)[order] * [x, y, 1]).astype(np.float32)
    for order, x, y in (
        *(([0, 1, 2], 1, 1), ([0, 1, 2], -1, -1), ([1, 0, 2], -1, 1), ([1, 0, 2], 1, -1)),
        *(([0, 1, 2], -1, 1), ([0, 1, 2], 1, -1), ([1, 0, 2], 1, 1), ([1, 0, 2], -1, -1)),
    )
]
_HULL_MARGIN_M = 1.2
_CUBE = np.array([[x, y, z] for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)])


@dataclass(frozen=True, eq=False)
class Frame:
    """The network's: about the median, turned to the walls, with 95% of the points within RADIUS units."""

    centre: Array
    unit_m: float
    axes: Array

    def inward(self, xyz: Array) -> Array:
        """From the cloud's frame."""
        return ((xyz - self.centre) @ self.axes / self.unit_m).astype(np.float32)

    def outward(self, xyz: Array) -> Array:
        """Back to it, in float64."""
        return xyz.astype(np.float64) * self.unit_m @ self.axes.T + self.centre


@dataclass(frozen=True, eq=False)
class Encoding:
    """The encoder's inputs for one scene, and their frame."""

    inputs: dict[str, Array]
    frame: Frame

    def scattered(self, samples: int, slots: int, rng: np.random.Generator) -> Array:
        """Where the first stage's slots start: the first anchors, which are well spread, with noise."""
        anchors = self.inputs["xyz"][self.inputs["anchors"][:slots]]
        return anchors + 0.5 * rng.standard_normal((samples, slots, 3), np.float32)


def encoding(
    cloud: BuildingCloud,
    architecture: WireframeArchitecture,
    rng: np.random.Generator,
    edges: Array | None = None,
    side: int = 0,
) -> Encoding:
    """For the first stage; or, given the first stage's `edges` as E×3 vectors, for the second.

    Each `side` from 0 to 7 is another quarter turn or mirror image, in which the network errs differently.
    """
    stage = int(edges is not None)
    budget, tier = architecture.points[stage], cloud.tiers()
    rows = by_priority(tier, cloud.origin, rng)[: budget * _CONTEXT]
    cloud, tier = cloud[rows], tier[rows]
    chosen = np.arange(budget) % len(cloud)

    measured = cloud.xyz[cloud.origin != Origin.CAMERA]
    centre = np.median(measured, axis=0)
    unit_m = max(float(np.percentile(lengths(measured - centre), 95)), 1.0) / RADIUS
    xyz = np.clip((cloud.xyz - centre) / unit_m, -4 * RADIUS, 4 * RADIUS).astype(np.float32)
    _, near = KDTree(xyz, balanced_tree=False).query(xyz[chosen], PATCH_POINTS)
    near = np.where(near < len(xyz), near, near[:, :1])
    patch = xyz[near] - xyz[chosen, None]
    lean = patch.mean(1)
    spread, directions = np.linalg.eigh((patch - lean[:, None]).transpose(0, 2, 1) @ (patch - lean[:, None]))
    spread = np.sqrt(np.maximum(spread, 0) / PATCH_POINTS) + 0.01
    normal = directions[..., 0] * np.where(directions[:, 2:, 0] < 0, -1, 1)

    if edges is None:
        flat, straight = 1 - spread[:, :1] / spread[:, 1:2], 1 - spread[:, 1:2] / spread[:, 2:]
        edges = np.r_[normal * flat**2, directions[..., 2] * straight**2, np.clip(lean, -1, 1) / 4]
    axes = _axes_along(edges) @ SIDES[side]
    flags = np.c_[tier == CORNER_POINTS, tier == LINE_POINTS, tier >= OTHER_POINTS, cloud.origin == Origin.DEPTH]
    overall = np.broadcast_to([np.log(unit_m), stage], (budget, 2))
    wanted = _ANCHOR_PRIORITY[tier[chosen]] * np.clip(np.median(spread[:, 2]) / spread[:, 2], 0.1, 1) ** 1.5
    inputs = {
        "xyz": xyz[chosen] @ axes,
        "kinds": np.c_[cloud.origin, cloud.parts, cloud.thing][chosen].astype(np.int64),
        "values": np.c_[cloud.confidence[chosen], normal @ axes, lean @ axes, np.log(spread), overall].astype("f4"),
        "patches": np.concatenate([np.clip(patch @ axes, -3, 3), flags[near]], axis=-1, dtype=np.float32),
    }
    inputs["anchors"] = farthest_first(inputs["xyz"], wanted, architecture.tokens)
    return Encoding(inputs, Frame(centre, unit_m, axes.astype(np.float64)))


def _axes_along(vectors: Array) -> Array:
    """The turn about z that best lines the vectors up with x and y."""
    plan = vectors[:, 0] + 1j * vectors[:, 1]
    angle = np.angle((np.abs(plan) ** 2 * np.exp(4j * np.angle(plan))).sum()) / 4
    return np.array([[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0], [0, 0, 1]], np.float32)


def hull_crop(cloud: BuildingCloud, vertices: Array) -> BuildingCloud:
    """The points in the inflated convex hull of the vertices; or all, if that leaves too few to go on with."""
    if not len(vertices):
        return cloud
    middle = vertices.mean(0)
    sides = ConvexHull((vertices[:, None] - middle + _HULL_MARGIN_M * _CUBE).reshape(-1, 3), qhull_options="QJ")
    inside = cloud.origin != Origin.CAMERA
    inside &= ((cloud.xyz - middle) @ sides.equations[:, :3].T + sides.equations[:, 3]).max(1) < 0
    return cloud[inside] if inside.sum() >= PATCH_POINTS else cloud
