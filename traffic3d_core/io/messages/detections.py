"""vision_msgs/Detection3DArray."""

from __future__ import annotations

from typing import Any

from traffic3d_core.io.messages import New
from traffic3d_core.io.messages.graph import pose_with_covariance
from traffic3d_core.io.messages.transforms import vector
from traffic3d_core.scene import SceneGraph


def detections_message(new: New, header: Any, scene: SceneGraph) -> Any:
    """The road users. Each one's `id` is its node's."""
    detections = []
    for node in scene.nodes[: scene.road_users]:
        at, hypothesis = (
            pose_with_covariance(new, node),
            new("vision_msgs/ObjectHypothesis", class_id=node.label, score=node.score),
        )
        results = [new("vision_msgs/ObjectHypothesisWithPose", hypothesis=hypothesis, pose=at)]
        box = new("vision_msgs/BoundingBox3D", center=at.pose, size=vector(new, node.size))
        detections.append(new("vision_msgs/Detection3D", header=header, results=results, bbox=box, id=str(node.id)))
    return new("vision_msgs/Detection3DArray", header=header, detections=detections)
