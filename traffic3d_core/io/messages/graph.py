"""SceneGraph."""

from __future__ import annotations

import struct
import sys
from typing import Any

import numpy as np

from traffic3d_core.geometry.ground import Ground
from traffic3d_core.io.messages import New
from traffic3d_core.io.messages.bulk import Bulk, cdr_text
from traffic3d_core.io.messages.transforms import components, pose, vector
from traffic3d_core.scene import RELATIONS, Edge, Node, SceneGraph, graph_dict

_VELOCITY_KINDS = ("none", "relative", "over_ground")
_POSITION_BLOCK = [6 * row + column for row in range(3) for column in range(3)]  # of a pose's 6×6 covariance
_ORIENTATION_BLOCK = [index + 21 for index in _POSITION_BLOCK]


# A SceneNode from its pose on, where x is a byte of zeros; and a SceneEdge of each relation.
_NODE = struct.Struct("=7d 3d24x 3d24x 3d24x 24x3d 24x3d 24x3d 3d 4f B7x 12d")
_EDGES = {name: struct.Struct(f"=2I{len(cdr_text(name))}sf") for name in RELATIONS}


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


def graph_message(new: New, header: Any, scene: SceneGraph) -> Bulk:
    """The scene graph. All but its header is written straight to CDR, in a tenth of the time that objects take."""

    def expand(serialised: bytes) -> bytes:
        data = bytearray(serialised[: 16 + int.from_bytes(serialised[12:16], sys.byteorder)])
        data += bytes(-len(data) % 4) + struct.pack("=I", len(scene.nodes))
        for node in scene.nodes:
            names = cdr_text(node.label) + cdr_text(node.shape)
            data += struct.pack("=I", node.id) + names + struct.pack("=f", node.score)
            p, o = node.position_covariance, node.orientation_covariance
            data += bytes((4 - len(data)) % 8) + _NODE.pack(
                *(*node.center, *node.orientation_xyzw, *p, *o, *node.size, *node.box_2d),
                _VELOCITY_KINDS.index(node.velocity_kind),
                *(node.velocity or (0,) * 3),
                *(node.velocity_covariance or (0,) * 9),
            )
        data += struct.pack("=I", len(scene.relations))
        data += b"".join([_EDGES[name].pack(a, b, cdr_text(name), m) for a, b, name, m in scene.edge_rows()])
        data += bytes([scene.is_metric, scene.ground is not None])
        ground = scene.ground or Ground(np.zeros(3), 0.0)
        return bytes(data + bytes((4 - len(data)) % 8) + struct.pack("=3df", *ground.normal, ground.height))

    return Bulk(new("traffic3d_ros/SceneGraph", header=header), expand)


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
