"""The parameters that are the node's own. The rest are PipelineConfig's."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from traffic3d_core.config import check_settings, setting
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.calibration_files import CameraOptions
from traffic3d_core.io.messages.camera import names_rectified_images


@dataclass(frozen=True)
class NodeSettings:
    """About the camera, and starting up."""

    calibration_file: Path | None = setting(None, "A ROS, OpenCV or KITTI calibration, to use in place of camera_info.")
    fov_deg: float = setting(0.0, "A horizontal field of view, to use in place of camera_info. 0 means none.", (0, 160))
    mount_height_m: float = setting(
        0.0, "Of the camera above the road. 0 means that the scene gives the scale.", (0, 30)
    )
    mount_pose: tuple[float, ...] = setting(
        (), "The camera's [x, y, yaw] in the odometry's child frame, in metres and degrees, in place of /tf_static."
    )
    images: Literal["auto", "raw", "rectified"] = setting(
        "auto", "Whether K and D describe the images, or P. auto is rectified if the topic's name has image_rect."
    )
    view_frame: str = setting("", "A second name for the ground frame, for an RViz configuration to rely on.")
    autostart: bool = setting(True, "Configure and activate at once, without a lifecycle manager.")

    def __post_init__(self) -> None:
        check_settings(self)
        if len(self.mount_pose) not in (0, 3):
            raise Traffic3DError(f"mount_pose must be [x, y, yaw], not {list(self.mount_pose)}")
        if 0 < self.mount_height_m < 0.05:
            raise Traffic3DError(f"mount_height_m must be 0, or 0.05 or more, not {self.mount_height_m}")

    def camera_options(self, image_topic: str) -> CameraOptions:
        """The same, as the command takes them."""
        is_rectified = names_rectified_images(image_topic) if self.images == "auto" else self.images == "rectified"
        mount_pose = (self.mount_pose[0], self.mount_pose[1], self.mount_pose[2]) if self.mount_pose else None
        return CameraOptions(
            self.calibration_file,
            self.fov_deg or None,
            is_rectified,
            self.mount_height_m or None,
            mount_pose=mount_pose,
        )
