"""The fused road users as a scene graph around the vehicle."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.outputs.relations import relate
from traffic3d_core.perception.graph import distances
from traffic3d_core.scene import RELATIONS, Motions, Primitives, Relations, SceneGraph
from traffic3d_core.world.fusion import Tracks

_LEVEL = Ground.from_mounting(0)
_OCCLUDED_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class WorldScene(SceneGraph):
    """The road users around the vehicle, in its own frame: x forward, y left and z up."""

    time_s: float
    """Of the newest image."""
    odom_from_base: Array
    """The vehicle's 4×4 pose in the frame of the grid and the map."""

    def to_dict(self) -> dict[str, Any]:
        """Ready for `json.dump`."""
        return super().to_dict() | {"time_s": self.time_s, "odom_from_base": self.odom_from_base.round(6).tolist()}


def world_scene(
    tracks: Tracks, time_s: float, odom_from_base: Array, ground: Ground | None, is_over_ground: bool
) -> WorldScene:
    """From tracks in the odometry's frame."""
    tracks, turn = tracks[np.argsort(-tracks.score, kind="stable")], odom_from_base[:3, :3]

    def covariance(level: Array, up: Array | float) -> Array:
        return turn[:2].T @ level @ turn[:2] + np.multiply.outer(up, np.outer(turn[2], turn[2]))

    yaw = tracks.yaw - np.arctan2(turn[1, 0], turn[0, 0])
    nodes = Primitives(
        tracks.label,
        tracks.score,
        (np.column_stack([tracks.xy.real, tracks.xy.imag, tracks.z]) - odom_from_base[:3, 3]) @ turn,
        tracks.size,
        _LEVEL.camera_from_ground.T @ _LEVEL.rotations(yaw),
        covariance(tracks.covariance, tracks.z_variance),
        np.zeros((len(tracks), 4)),
        tracks.yaw_variance,
    )
    motions = Motions(
        tracks.id,
        np.column_stack([tracks.velocity.real, tracks.velocity.imag]) @ turn[:2],
        covariance(tracks.velocity_covariance, 0.01),
        "over_ground" if is_over_ground else "relative",
    )
    return WorldScene(ground, nodes, _relations(nodes, yaw), True, motions, time_s, odom_from_base)


def _relations(nodes: Primitives, yaw: Array) -> Relations:
    """As for one camera. There is no picture, so one occludes another if it takes up its bearings from the vehicle."""
    optical = replace(nodes, center=_LEVEL.to_camera(nodes.center), rotation=_LEVEL.rotations(yaw))
    xy = nodes.center[:, :2] @ (1, 1j)
    across = np.abs(np.column_stack([np.sin(yaw - np.angle(xy)), np.cos(yaw - np.angle(xy))]))
    half = np.arctan2((across * nodes.size[:, :2]).sum(axis=1) / 2, np.abs(xy))
    apart = np.angle(xy[:, None] * xy.conj())
    shared = np.minimum(apart + half[:, None], half) - np.maximum(apart - half[:, None], -half)
    source, target = np.nonzero((shared >= 2 * half * _OCCLUDED_SHARE) & (np.abs(xy)[:, None] < np.abs(xy)))
    kind, between = np.full(len(source), RELATIONS.index("occludes")), distances(nodes.center[:, :2])
    occludes = Relations(source, target, kind, between[source, target])
    return Relations.join([relate(optical, _LEVEL, np.full(len(nodes), -1)), occludes])
