"""autoware_perception_msgs/TrackedObjects."""

from __future__ import annotations

from typing import Any

import numpy as np

from traffic3d_core.io.messages import New
from traffic3d_core.io.messages.graph import pose_with_covariance
from traffic3d_core.io.messages.transforms import vector
from traffic3d_core.scene import SceneGraph

PACKAGE = "autoware_perception_msgs"
_LABELS = {"car": 1, "truck": 2, "bus": 3, "motorcycle": 5, "bicycle": 6, "rider": 6, "person": 7}  # 0 is UNKNOWN
_BOUNDING_BOX, _CYLINDER = 0, 1
_SIGN_UNKNOWN, _AVAILABLE = 1, 2
_SURE_HEADING_RAD, _STATIONARY_MPS = 0.7, 0.5
_UNKNOWN_VARIANCE = 100.0


def tracked_objects_message(new: New, header: Any, scene: SceneGraph) -> Any:
    """The road users. Autoware takes each one's velocity over the ground and along its own axes."""
    objects, motions = [], scene.motions
    for row, node in enumerate(scene.nodes[: scene.road_users]):
        velocity, spread, axes = np.zeros(3), _UNKNOWN_VARIANCE * np.eye(6), scene.primitives.rotation[row]
        if motions and motions.kind == "over_ground":
            velocity, spread[:3, :3] = motions.velocity[row] @ axes, axes.T @ motions.covariance[row] @ axes
        twist = new("geometry_msgs/Twist", linear=vector(new, velocity.tolist()))
        is_sure = scene.primitives.heading_variance[row] < _SURE_HEADING_RAD**2
        kinematics = new(
            f"{PACKAGE}/TrackedObjectKinematics",
            pose_with_covariance=pose_with_covariance(new, node),
            twist_with_covariance=new("geometry_msgs/TwistWithCovariance", twist=twist, covariance=spread.ravel()),
            orientation_availability=_AVAILABLE if is_sure else _SIGN_UNKNOWN,
            is_stationary=bool(np.linalg.norm(velocity) < _STATIONARY_MPS and spread[0, 0] < 1),
        )
        kind, size = _BOUNDING_BOX, node.size
        if node.label == "person":
            kind, size = _CYLINDER, [max(size[:2]), max(size[:2]), size[2]]
        named = new(f"{PACKAGE}/ObjectClassification", label=_LABELS.get(node.label, 0), probability=1.0)
        uuid = np.frombuffer(node.id.to_bytes(16, "little"), np.uint8).copy()
        objects.append(
            new(
                f"{PACKAGE}/TrackedObject",
                object_id=new("unique_identifier_msgs/UUID", uuid=uuid),
                existence_probability=node.score,
                classification=[named],
                kinematics=kinematics,
                shape=new(f"{PACKAGE}/Shape", type=kind, dimensions=vector(new, size)),
            )
        )
    return new(f"{PACKAGE}/TrackedObjects", header=header, objects=objects)
