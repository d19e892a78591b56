"""SceneGraph, and the ground frame's transform."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from traffic3d_core.geometry.ground import Ground
from traffic3d_core.io.messages import New
from traffic3d_core.scene import Edge, Node, Scene, graph_dict


def vector(new: New, xyz: Sequence[float], kind: str = "Vector3") -> Any:
    """A Vector3, or a Point."""
    return new(f"geometry_msgs/{kind}", x=xyz[0], y=xyz[1], z=xyz[2])


def _quaternion(new: New, xyzw: Sequence[float]) -> Any:
    return new("geometry_msgs/Quaternion", x=xyzw[0], y=xyzw[1], z=xyzw[2], w=xyzw[3])


def pose(new: New, xyz: Sequence[float], xyzw: Sequence[float]) -> Any:
    """A Pose."""
    return new("geometry_msgs/Pose", position=vector(new, xyz, "Point"), orientation=_quaternion(new, xyzw))


def graph_message(new: New, header: Any, scene: Scene) -> Any:
    """The scene graph."""
    covariances = np.pad(scene.primitives.covariance, ((0, 0), (0, 3), (0, 3))).reshape(-1, 36)
    nodes = [
        new(
            "traffic3d_ros/SceneNode",
            id=node.id,
            label=node.label,
            shape=node.shape,
            score=node.score,
            pose=new(
                "geometry_msgs/PoseWithCovariance",
                pose=pose(new, node.center, node.orientation_xyzw),
                covariance=covariance,
            ),
            size=vector(new, node.size),
            box_2d=np.array(node.box_2d, np.float32),
        )
        for node, covariance in zip(scene.nodes, covariances, strict=True)
    ]
    ground = scene.ground or Ground(np.zeros(3), 0.0)
    return new(
        "traffic3d_ros/SceneGraph",
        header=header,
        nodes=nodes,
        edges=[new("traffic3d_ros/SceneEdge", **edge._asdict()) for edge in scene.edges],
        metric=scene.is_metric,
        has_ground=scene.ground is not None,
        ground_normal=vector(new, ground.normal.tolist()),
        ground_height=float(ground.height),
    )


def graph_from_message(message: Any) -> dict[str, Any]:
    """A SceneGraph in the layout of `Scene.to_dict`."""

    def values(part: Any, axes: str = "xyz") -> list[float]:
        return [getattr(part, axis) for axis in axes]

    nodes = [
        Node(
            n.id,
            n.label,
            n.shape,
            n.score,
            values(n.pose.pose.position),
            values(n.size),
            values(n.pose.pose.orientation, "xyzw"),
            n.pose.covariance.reshape(6, 6)[:3, :3].ravel().tolist(),
            n.box_2d.tolist(),
        )
        for n in message.nodes
    ]
    edges = [Edge(e.source, e.target, e.relation, e.distance) for e in message.edges]
    ground = Ground(np.array(values(message.ground_normal)), message.ground_height) if message.has_ground else None
    return graph_dict(nodes, edges, ground, message.metric)


def ground_transform(new: New, header: Any, ground: Ground, child_frame: str) -> Any:
    """The level ground frame as a child of the header's optical frame, which may already have a parent."""
    rotation = _quaternion(new, Rotation.from_matrix(ground.camera_from_ground).as_quat().tolist())
    transform = new("geometry_msgs/Transform", translation=vector(new, ground.origin.tolist()), rotation=rotation)
    return new("geometry_msgs/TransformStamped", header=header, child_frame_id=child_frame, transform=transform)
