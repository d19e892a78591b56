"""The node's parameters, derived from two dataclasses."""

from __future__ import annotations

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, get_args, get_type_hints

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node

from traffic3d_core.config import check_settings, setting
from traffic3d_core.errors import Traffic3DError


@dataclass(frozen=True)
class CameraSettings:
    """The parameters that are the node's own. The rest are PipelineConfig's."""

    calibration_file: Path | None = setting(None, "A ROS, OpenCV or KITTI calibration, to use in place of camera_info.")
    fov_deg: float = setting(0.0, "A horizontal field of view, to use in place of camera_info. 0 means none.", (0, 160))
    mount_height_m: float = setting(
        0.0, "Of the camera above the road. 0 means that the scene gives the scale.", (0, 30)
    )
    images: Literal["auto", "raw", "rectified"] = setting(
        "auto", "Whether K and D describe the images, or P. auto is rectified if the topic's name has image_rect."
    )
    view_frame: str = setting("", "A second name for the ground frame, for an RViz configuration to rely on.")

    def __post_init__(self) -> None:
        check_settings(self)


def declare(node: Node, *kinds: type) -> list[Any]:
    """Declare a read-only parameter for each field of these dataclasses, and return one of each with their values."""
    settings = [_declare(node, kind) for kind in kinds]
    for name in node._parameter_overrides:  # rclpy has no public list of them, and would pass over a misspelt one
        if not node.has_parameter(name) and not name.startswith("qos_overrides."):
            known = ", ".join(field.name for kind in kinds for field in fields(kind))
            raise Traffic3DError(f"there is no parameter {name}; there are {known}")
    return settings


def _declare(node: Node, settings: type) -> Any:
    values: dict[str, Any] = {}
    hints = get_type_hints(settings)
    for field in fields(settings):
        is_path = Path in get_args(hints[field.name])
        default: Any = "" if is_path else field.default
        # Dynamic typing lets `fov_deg: 90` through, which ROS would refuse for not being 90.0.
        descriptor = ParameterDescriptor(description=field.metadata["description"], read_only=True, dynamic_typing=True)
        value = node.declare_parameter(field.name, default, descriptor).value
        if type(value) is not type(default) and (type(value), type(default)) != (int, float):
            raise Traffic3DError(f"the parameter {field.name} must be of type {type(default).__name__}, not {value!r}")
        values[field.name] = (Path(value).expanduser() if value else None) if is_path else type(default)(value)
    return settings(**values)
