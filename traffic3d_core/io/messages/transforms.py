"""Headers, poses and transforms."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from traffic3d_core.arrays import Array
from traffic3d_core.geometry.poses import quaternions, rigid
from traffic3d_core.io.messages import New


def time_message(new: New, time_ns: int) -> Any:
    """A Time."""
    return new("builtin_interfaces/Time", sec=time_ns // 10**9, nanosec=time_ns % 10**9)


def header_message(new: New, time_ns: int, frame_id: str) -> Any:
    """A Header."""
    return new("std_msgs/Header", stamp=time_message(new, time_ns), frame_id=frame_id)


def stamp_ns(header: Any) -> int:
    """A Header's time."""
    return header.stamp.sec * 10**9 + header.stamp.nanosec


def vector(new: New, xyz: Sequence[float], kind: str = "Vector3") -> Any:
    """A Vector3, or a Point."""
    return new(f"geometry_msgs/{kind}", x=xyz[0], y=xyz[1], z=xyz[2])


def components(message: Any, axes: str = "xyz") -> list[float]:
    """Of a Vector3, a Point or, with "xyzw", a Quaternion."""
    return [getattr(message, axis) for axis in axes]


def _quaternion(new: New, xyzw: Sequence[float]) -> Any:
    return new("geometry_msgs/Quaternion", x=xyzw[0], y=xyzw[1], z=xyzw[2], w=xyzw[3])


def pose(new: New, xyz: Sequence[float], xyzw: Sequence[float]) -> Any:
    """A Pose."""
    return new("geometry_msgs/Pose", position=vector(new, xyz, "Point"), orientation=_quaternion(new, xyzw))


def transform_message(new: New, header: Any, child_frame: str, rotation: Array, translation: Array) -> Any:
    """A TransformStamped, from the child's axes and origin in the header's frame."""
    quaternion = _quaternion(new, quaternions(rotation)[0].tolist())
    transform = new("geometry_msgs/Transform", translation=vector(new, translation.tolist()), rotation=quaternion)
    return new("geometry_msgs/TransformStamped", header=header, child_frame_id=child_frame, transform=transform)


def matrix(rotation: Rotation, translation: Sequence[float] | Array) -> Array:
    """A rigid transform as 4×4."""
    return rigid(rotation.as_matrix(), translation)


def look_up(transforms: Iterable[Any], target: str, source: str) -> Array | None:
    """The 4×4 `target_from_source` through these TransformStamped messages; None if they do not join the two."""
    links = {link.child_frame_id.lstrip("/"): link for link in transforms}

    def to_root(frame: str) -> tuple[str, Array]:
        root_from_frame, unused = np.eye(4), dict(links)
        while link := unused.pop(frame, None):
            turn = Rotation.from_quat(components(link.transform.rotation, "xyzw"))
            step = matrix(turn, components(link.transform.translation))
            frame, root_from_frame = link.header.frame_id.lstrip("/"), step @ root_from_frame
        return frame, root_from_frame

    (root, root_from_target), (other_root, root_from_source) = to_root(target.lstrip("/")), to_root(source.lstrip("/"))
    return np.linalg.solve(root_from_target, root_from_source) if root == other_root else None
