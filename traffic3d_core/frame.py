"""What goes in: a picture, with what is known of when and where it was taken."""

from __future__ import annotations

from dataclasses import dataclass

from traffic3d_core.arrays import Array
from traffic3d_core.geometry.camera import Camera


@dataclass(frozen=True, eq=False)
class StampedFrame:
    """An H×W×3 uint8 RGB image and its camera. A still has no time."""

    rgb: Array
    camera: Camera
    time_s: float | None = None
    frame_id: str = ""
    odom_from_camera: Array | None = None
    """The 4×4 pose of the optical frame, in a fixed frame whose z is up."""
    odom_from_ground: Array | None = None
    """In its place, if the camera's height and tilt on the vehicle are not known: the pose of its ground frame."""
    base_from_camera: Array | None = None
    """The mounting that the TF tree gives, to check against the measured one."""
    odom_frame_id: str = "odom"
