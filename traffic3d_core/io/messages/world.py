"""What is published for the world. Its node and bags both take it from here."""

from __future__ import annotations

import array
from dataclasses import dataclass
from typing import Any

import numpy as np

from traffic3d_core.io.messages import New
from traffic3d_core.io.messages.autoware import PACKAGE, tracked_objects_message
from traffic3d_core.io.messages.bulk import Bulk
from traffic3d_core.io.messages.detections import detections_message
from traffic3d_core.io.messages.graph import graph_message
from traffic3d_core.io.messages.markers import CUBE, RED, TEXT, WHITE, Drawing, frustum
from traffic3d_core.io.messages.odometry import odometry_message
from traffic3d_core.io.messages.outputs import Output
from traffic3d_core.io.messages.points import labels_from_message, packed_colours, xyz_from_message, xyz_message
from traffic3d_core.io.messages.rig_frames import RigFrames
from traffic3d_core.io.messages.transforms import components, header_message, pose, time_message
from traffic3d_core.perception.health import OK
from traffic3d_core.world.grid import Grid
from traffic3d_core.world.voxels import Map
from traffic3d_core.world.world import World

WORLD_TOPICS = "traffic3d/world"
_UPRIGHT = [0.0, 0.0, 0.0, 1.0]
_CAR_M, _CAR_CAMERA_M = np.array([4.2, 1.8, 0.9]), 1.6


@dataclass(frozen=True, eq=False)
class WorldResult:
    """The world at the stamp of its newest image."""

    new: New
    world: World
    frames: RigFrames
    time_ns: int

    @property
    def in_base(self) -> Any:
        """A Header."""
        return header_message(self.new, self.time_ns, self.frames.base_frame)

    @property
    def in_odom(self) -> Any:
        """A Header."""
        return header_message(self.new, self.time_ns, self.frames.odom_frame)


def _grid_message(result: WorldResult) -> Any:
    new, grid = result.new, result.world.grid()
    info = new(
        "nav_msgs/MapMetaData",
        map_load_time=time_message(new, result.time_ns),
        resolution=float(grid.cell_m),
        width=grid.cells.shape[1],
        height=grid.cells.shape[0],
        origin=pose(new, grid.origin.tolist(), _UPRIGHT),
    )
    return new("nav_msgs/OccupancyGrid", header=result.in_odom, info=info, data=array.array("b", grid.cells.tobytes()))


def grid_from_message(message: Any) -> Grid:
    """One of our own."""
    info = message.info
    cells = np.reshape(message.data, (info.height, info.width))
    return Grid(cells, np.array(components(info.origin.position)), info.resolution)


def map_from_message(message: Any) -> Map:
    """One of our own."""
    return Map(xyz_from_message(message), labels_from_message(message))


def _map_message(result: WorldResult) -> Any:
    voxels = result.world.map()
    label = voxels.label.astype(np.uint32)
    return xyz_message(result.new, result.in_odom, voxels.xyz, rgb=packed_colours(label), label=label)


def _markers_message(result: WorldResult) -> Bulk:
    """The graph; each camera, red and named if it cannot see; and a box for the vehicle, sized by its cameras."""
    new, world, scene = result.new, result.world, result.world.scene()
    drawing, health = Drawing(new, result.in_base), world.health
    drawing.graph(scene)
    mounts = np.array([camera.base_from_camera for camera in world.cameras.values()])
    road_m = -scene.ground.height if scene.ground else 0.0
    scale = float(np.clip((np.median(mounts[:, 2, 3]) - road_m) / _CAR_CAMERA_M, 0.1, 1.5))
    middle = [*mounts[:, :2, 3].mean(axis=0).tolist(), road_m + 0.8 * scale * _CAR_M[2]]
    drawing.add("vehicle", 0, CUBE, (scale * _CAR_M).tolist(), WHITE, 0.85, middle + _UPRIGHT)
    for number, ((name, camera), mount) in enumerate(zip(world.cameras.items(), mounts, strict=True)):
        ends = frustum(camera.evidence.view, scale) @ mount[:3, :3].T + mount[:3, 3]
        drawing.lines("cameras", number, ends, WHITE if health[name] == OK else RED, 0.04 * scale)
        if health[name] != OK:
            at = (mount @ (0, 0, 4 * scale, 1))[:3].tolist() + _UPRIGHT
            drawing.add("faults", number, TEXT, [0.0, 0.0, 0.8], RED, 1.0, at, text=f"{name}\n{health[name]}")
    return drawing.message()


WORLD_OUTPUTS = {
    "scene_graph": Output(
        "traffic3d_ros/SceneGraph",
        "In `base_link`: the road users of all cameras, their relations, and the road's plane",
        lambda r: graph_message(r.new, r.in_base, r.world.scene()),
    ),
    "detections": Output(
        "vision_msgs/Detection3DArray",
        "The same road users",
        lambda r: detections_message(r.new, r.in_base, r.world.scene()),
    ),
    "tracked_objects": Output(
        f"{PACKAGE}/TrackedObjects",
        "The same for Autoware, where that package is installed",
        lambda r: tracked_objects_message(r.new, r.in_base, r.world.scene()),
    ),
    "grid": Output("nav_msgs/OccupancyGrid", "In `odom`: 0 is free, 100 occupied and -1 unknown", _grid_message),
    "pose": Output(
        "nav_msgs/Odometry",
        "Of `base_link` in `odom`, given or measured, without a twist",
        lambda r: odometry_message(r.new, r.in_odom, r.frames.base_frame, r.world.scene().odom_from_base),
    ),
    "markers": Output("visualization_msgs/MarkerArray", "The graph, the vehicle and its cameras", _markers_message),
    "map": Output(
        "sensor_msgs/PointCloud2",
        "In `odom`, once a second: `x`, `y`, `z`, `rgb` and `label` of each voxel",
        _map_message,
    ),
}
"""In the order of publishing."""
