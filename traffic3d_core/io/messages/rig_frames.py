"""The TF frames of a vehicle: where its cameras are mounted, and what joins it to the odometry."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.geometry.poses import rigid
from traffic3d_core.io.messages import New
from traffic3d_core.io.messages.odometry import OdometryReader
from traffic3d_core.io.messages.transforms import header_message, transform_message
from traffic3d_core.world.world import Mount

BASE_LINK = "base_link"


class RigFrames:
    """Is fed the static transforms, and told the names of the odometry's frames."""

    def __init__(self) -> None:
        self.odom_frame, self.odometry_child = "odom", BASE_LINK
        self._reader = OdometryReader("")
        self._parents: dict[str, str] = {}
        self._mounts: dict[tuple[str, str], Array | None] = {}

    @property
    def base_frame(self) -> str:
        """base_link, unless the vehicle has no such frame."""
        return BASE_LINK if BASE_LINK in {*self._parents, *self._parents.values()} else self.odometry_child

    @property
    def root_frame(self) -> str:
        """The top of the vehicle's static tree, which alone can take the odometry's frame as its parent."""
        frame, unused = self.base_frame, dict(self._parents)
        while frame in unused:
            frame = unused.pop(frame)
        return frame

    def add_transforms(self, message: Any) -> None:
        """A TFMessage from /tf_static."""
        self._reader.add_transforms(message)
        self._parents |= {
            link.child_frame_id.lstrip("/"): link.header.frame_id.lstrip("/") for link in message.transforms
        }
        self._mounts.clear()

    def mount(self, frame_id: str, camera_position: Sequence[float], mount_pose: Sequence[float] | None) -> Mount:
        """Of the camera whose images name this frame."""
        if mount_pose is not None and len(mount_pose):
            return mount_pose
        if (mount := self._base_from(frame_id)) is None:
            raise Traffic3DError(
                f"/tf_static does not join {self.base_frame} to {frame_id!r}, and mount_pose is not set"
            )
        return mount @ rigid(np.eye(3), camera_position)

    def tf_message(self, new: New, time_ns: int, odom_from_base: Array) -> Any:
        """A TFMessage that puts the vehicle in the odometry's frame."""
        base_from_root = self._base_from(self.root_frame)
        pose = odom_from_base if base_from_root is None else odom_from_base @ base_from_root
        header = header_message(new, time_ns, self.odom_frame)
        link = transform_message(new, header, self.root_frame, pose[:3, :3], pose[:3, 3])
        return new("tf2_msgs/TFMessage", transforms=[link])

    def _base_from(self, frame: str) -> Array | None:
        if (key := (self.base_frame, frame)) not in self._mounts:
            self._reader.base_frame = self.base_frame
            self._mounts[key] = self._reader.base_from_camera(frame, None)
        return self._mounts[key]
