"""MarkerArray, for RViz."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.io.messages import New
from traffic3d_core.io.messages.bulk import Bulk, stand_in
from traffic3d_core.io.messages.transforms import pose, vector
from traffic3d_core.scene import RELATIONS, Meshes, Scene

_ARROW, _CUBE, _CYLINDER, _LINES, _TEXT, _TRIANGLES = 0, 1, 3, 5, 9, 11
_DELETE_ALL = 3
_TYPES = {"cuboid": _CUBE, "plane": _CUBE, "cylinder": _CYLINDER, "cone": _TRIANGLES}
_WHITE, _YELLOW, _STEEL = (255, 255, 255), (255, 225, 60), (130, 170, 230)
_GREEN, _LEAST_SPEED_MPS = (40, 200, 90), 0.5
_EDGE_COLOURS = {"near": (90, 90, 90), "ahead_of": (240, 130, 30), "occludes": (190, 70, 200)}


@cache
def _unit_cone(new: New) -> list[Any]:
    rim = [(float(np.cos(a)) / 2, float(np.sin(a)) / 2, -0.5) for a in np.linspace(0, 2 * np.pi, 9)]
    return [vector(new, corner, "Point") for side in range(8) for corner in (*rim[side : side + 2], (0.0, 0.0, 0.5))]


@cache
def _colour(new: New, rgb: tuple[int, ...], alpha: float) -> Any:
    return new("std_msgs/ColorRGBA", r=rgb[0] / 255, g=rgb[1] / 255, b=rgb[2] / 255, a=alpha)


@cache
def _origin(new: New) -> Any:
    return pose(new, [0.0] * 3, [0.0, 0.0, 0.0, 1.0])


def lines_marker(new: New, header: Any, namespace: str, ends: Array, rgb: tuple[int, ...], number: int = 0) -> Any:
    """A line between each two rows of `ends`."""
    fields = {"pose": _origin(new), "scale": vector(new, [0.08, 0.0, 0.0]), "color": _colour(new, rgb, 0.9)}
    points = [vector(new, end, "Point") for end in ends.tolist()]
    return new(
        "visualization_msgs/Marker", header=header, ns=namespace, id=number, type=_LINES, points=points, **fields
    )


def _edge_markers(new: New, header: Any, scene: Scene) -> Iterator[Any]:
    """Lines between road users, in a namespace for each relation. Those to the static scene would hide everything."""
    edges = scene.relations
    edges = edges[c.IS_OBJECT[scene.primitives.label[edges.source]] & c.IS_OBJECT[scene.primitives.label[edges.target]]]
    for name, rgb in _EDGE_COLOURS.items():
        own = edges[(edges.relation == RELATIONS.index(name)) & ((edges.source < edges.target) | (name != "near"))]
        if len(own):
            ends = scene.primitives.center[np.column_stack([own.source, own.target]).ravel()]
            yield lines_marker(new, header, f"edges/{name}", ends, rgb)


def markers_message(new: New, header: Any, scene: Scene) -> Any:
    """A marker that clears the last frame's; each node's shape; and road users' headings, names, velocities and edges.

    With meshes, this is a `Bulk`.
    """
    meshes = scene.meshes or Meshes.none(0)
    meshed = set(meshes.node.tolist())
    markers = [new("visualization_msgs/Marker", header=header, ns="clear", action=_DELETE_ALL)]

    def add(namespace: str, kind: int, at: Any, scale: list[float], colour: Any, **more: Any) -> None:
        fields = {
            "ns": namespace,
            "id": node.id,
            "type": kind,
            "pose": at,
            "scale": vector(new, scale),
            "color": colour,
        }
        markers.append(new("visualization_msgs/Marker", header=header, **fields, **more))

    for row, (node, label, rotation) in enumerate(
        zip(scene.nodes, scene.primitives.label, scene.primitives.rotation, strict=True)
    ):
        at, is_user = pose(new, node.center, node.orientation_xyzw), c.IS_OBJECT[label]
        namespace = "road_users" if is_user else "ground" if node.shape == "plane" else "static"
        colour = _colour(new, tuple(c.COLOURS[label].tolist()), 0.45 if is_user else 0.25)
        if row in meshed:
            add("meshes", _TRIANGLES, at, [1.0] * 3, _colour(new, _STEEL, 1.0), points=stand_in(new))
        else:
            add(
                namespace,
                _TYPES[node.shape],
                at,
                node.size,
                colour,
                points=_unit_cone(new) if node.shape == "cone" else [],
            )
        if is_user:
            add("headings", _ARROW, at, [node.size[0] / 2 + 0.8, 0.15, 0.15], _colour(new, _YELLOW, 1.0))
            above = pose(new, (node.center + rotation[:, 2] * (node.size[2] / 2 + 0.5)).tolist(), node.orientation_xyzw)
            add("names", _TEXT, above, [0.0, 0.0, 0.6], _colour(new, _WHITE, 1.0), text=node.label)
            if node.velocity and math.hypot(*node.velocity) > _LEAST_SPEED_MPS:  # as long as a second's travel
                ends = [vector(new, end, "Point") for end in (node.center, np.add(node.center, node.velocity).tolist())]
                add("velocities", _ARROW, _origin(new), [0.2, 0.45, 0.0], _colour(new, _GREEN, 1.0), points=ends)
    markers += _edge_markers(new, header, scene)
    message = new("visualization_msgs/MarkerArray", markers=markers)
    in_metres = meshes.shape * scene.primitives.size[meshes.node, None]
    return Bulk(message, list(in_metres.take(meshes.faces.ravel(), axis=1))) if meshes else message
