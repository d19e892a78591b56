"""SceneGraph."""

from __future__ import annotations

from typing import Any

import numpy as np

from traffic3d_core.geometry.ground import Ground
from traffic3d_core.io.messages import New
from traffic3d_core.io.messages.transforms import components, pose, vector
from traffic3d_core.scene import Edge, Node, SceneGraph, graph_dict

_VELOCITY_KINDS = ("none", "relative", "over_ground")
_POSITION_BLOCK = [6 * row + column for row in range(3) for column in range(3)]  # of a pose's 6×6 covariance
_ORIENTATION_BLOCK = [index + 21 for index in _POSITION_BLOCK]


def pose_with_covariance(new: New, node: Node) -> Any:
    """A node's PoseWithCovariance."""
    covariance = np.zeros(36)
    covariance[_POSITION_BLOCK], covariance[_ORIENTATION_BLOCK] = node.position_covariance, node.orientation_covariance
    return new(
        "geometry_msgs/PoseWithCovariance", pose=pose(new, node.center, node.orientation_xyzw), covariance=covariance
    )


def node_message(new: New, node: Node) -> Any:
    """A SceneNode."""
    motion = node.velocity and {
        "velocity_kind": _VELOCITY_KINDS.index(node.velocity_kind),
        "velocity": vector(new, node.velocity),
        "velocity_covariance": np.array(node.velocity_covariance),
    }
    return new(
        "traffic3d_ros/SceneNode",
        id=node.id,
        label=node.label,
        shape=node.shape,
        score=node.score,
        pose=pose_with_covariance(new, node),
        size=vector(new, node.size),
        box_2d=np.array(node.box_2d, np.float32),
        **(motion or {}),
    )


def graph_message(new: New, header: Any, scene: SceneGraph) -> Any:
    """The scene graph."""
    ground = scene.ground or Ground(np.zeros(3), 0.0)
    return new(
        "traffic3d_ros/SceneGraph",
        header=header,
        nodes=[node_message(new, node) for node in scene.nodes],
        edges=[new("traffic3d_ros/SceneEdge", **edge._asdict()) for edge in scene.edges],
        metric=scene.is_metric,
        has_ground=scene.ground is not None,
        ground_normal=vector(new, ground.normal.tolist()),
        ground_height=float(ground.height),
    )


def graph_from_message(message: Any) -> dict[str, Any]:
    """A SceneGraph in the layout of `Scene.to_dict`."""
    nodes = [
        Node(
            n.id,
            n.label,
            n.shape,
            n.score,
            components(n.pose.pose.position),
            components(n.size),
            components(n.pose.pose.orientation, "xyzw"),
            n.pose.covariance[_POSITION_BLOCK].tolist(),
            n.box_2d.tolist(),
            n.pose.covariance[_ORIENTATION_BLOCK].tolist(),
            _VELOCITY_KINDS[n.velocity_kind],
            components(n.velocity) if n.velocity_kind else None,
            n.velocity_covariance.tolist() if n.velocity_kind else None,
        )
        for n in message.nodes
    ]
    edges = [Edge(e.source, e.target, e.relation, e.distance) for e in message.edges]
    ground = Ground(np.array(components(message.ground_normal)), message.ground_height) if message.has_ground else None
    return graph_dict(nodes, edges, ground, message.metric)
