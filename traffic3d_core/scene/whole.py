"""All that one frame gives: the graph, the cloud and the per-pixel outputs."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.geometry.poses import rigid
from traffic3d_core.scene.cloud import Cloud
from traffic3d_core.scene.graph import SceneGraph
from traffic3d_core.scene.tables import Meshes


class Pictures(Protocol):
    """The source of a scene's per-pixel outputs."""

    def coarse_labels(self) -> Array: ...

    def labels(self) -> Array: ...

    def depth(self) -> Array: ...

    @property
    def obstacles(self) -> tuple[Array, Array]: ...

    @property
    def free_ground(self) -> tuple[Array, Array]: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class Scene(SceneGraph):
    """What one camera's frame gives: the graph, its point cloud, and the per-pixel outputs."""

    camera: Camera
    cloud: Cloud
    pictures: Pictures = field(repr=False)
    ground_frame: Ground
    """The plane that the nodes were placed on: `ground`, or else the last one seen, or a level one."""
    operating_point: str
    meshes: Meshes | None
    """None unless they were asked for."""
    health: str
    """Why the camera cannot see, or else "ok"."""
    warnings: tuple[str, ...]
    """What a stream has found wrong with its input."""
    time_s: float | None
    frame_id: str
    odom_from_camera: Array | None
    """The camera's 4×4 pose; None when it is unknown."""
    is_pose_measured: bool
    """Whether that comes from the pictures, with an origin of its own, and not from odometry."""
    odom_frame_id: str
    camera_velocity: Array | None
    """Metres a second along the optical frame's axes, and then radians a second about them; None when unknown."""

    @property
    def obstacles(self) -> Array:
        """N×3 points on the surfaces that were seen to stand on the ground."""
        return self.pictures.obstacles[0]

    @property
    def obstacle_labels(self) -> Array:
        """The label of each."""
        return self.pictures.obstacles[1]

    @property
    def free_ground(self) -> Array:
        """N×3 points of drivable ground, up to the first thing on each bearing that is not known to be free."""
        return self.pictures.free_ground[0]

    @property
    def free_ground_labels(self) -> Array:
        """The label of each."""
        return self.pictures.free_ground[1]

    def shifted(self, offset: Array) -> Scene:
        """With the graph, the ground and the cloud in a parallel frame, in which the camera is at `offset`."""
        plane = Ground(self.ground_frame.normal, self.ground_frame.height - float(self.ground_frame.normal @ offset))
        cloud = replace(self.cloud, xyz=self.cloud.xyz + offset.astype(np.float32))
        nodes = replace(self.primitives, center=self.primitives.center + offset)
        pose = None if self.odom_from_camera is None else self.odom_from_camera @ rigid(np.eye(3), -offset)
        ground = self.ground and plane
        return replace(self, ground=ground, ground_frame=plane, primitives=nodes, cloud=cloud, odom_from_camera=pose)

    @cached_property
    def mesh_vertices(self) -> Array:
        """N×V×3 in the optical frame, for the rows of `meshes`."""
        return self.meshes.vertices(self.primitives) if self.meshes else np.zeros((0, 0, 3))

    @cached_property
    def labels(self) -> Array:
        """H×W uint8 Cityscapes train ids, in the input's pixels. 255 is our own bonnet, or unknown."""
        return self.pictures.labels()

    @cached_property
    def depth(self) -> Array:
        """H×W float32 metres along z, in the input's pixels. NaN is unknown, and +Inf is sky."""
        return self.pictures.depth()

    def to_dict(self) -> dict[str, Any]:
        """The scene graph, ready for `json.dump`."""
        graph: dict[str, Any] = super().to_dict() | {"health": self.health}
        if self.time_s is not None:
            graph["time_s"] = self.time_s
        if self.odom_from_camera is not None:
            graph["odom_from_camera"] = self.odom_from_camera.round(6).tolist()
        if self.camera_velocity is not None:
            graph["camera_velocity"] = self.camera_velocity.round(4).tolist()
        if self.meshes:
            faces = self.meshes.faces.tolist()
            for row, vertices in zip(self.meshes.node, self.mesh_vertices.round(4).tolist(), strict=True):
                graph["nodes"][row]["mesh"] = {"vertices": vertices, "faces": faces}
        return graph
