"""MarkerArray, for RViz."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.io.messages import New
from traffic3d_core.io.messages.bulk import Bulk, stand_in
from traffic3d_core.io.messages.transforms import pose, vector
from traffic3d_core.scene import Meshes, Scene

_ARROW, _CUBE, _CYLINDER, _TEXT, _TRIANGLES = 0, 1, 3, 9, 11
_DELETE_ALL = 3
_TYPES = {"cuboid": _CUBE, "plane": _CUBE, "cylinder": _CYLINDER, "cone": _TRIANGLES}
_WHITE, _YELLOW, _STEEL = (255, 255, 255), (255, 225, 60), (130, 170, 230)


@cache
def _unit_cone(new: New) -> list[Any]:
    rim = [(float(np.cos(a)) / 2, float(np.sin(a)) / 2, -0.5) for a in np.linspace(0, 2 * np.pi, 9)]
    return [vector(new, corner, "Point") for side in range(8) for corner in (*rim[side : side + 2], (0.0, 0.0, 0.5))]


@cache
def _colour(new: New, rgb: tuple[int, ...], alpha: float) -> Any:
    return new("std_msgs/ColorRGBA", r=rgb[0] / 255, g=rgb[1] / 255, b=rgb[2] / 255, a=alpha)


def markers_message(new: New, header: Any, scene: Scene) -> Any:
    """Each node's shape, and each road user's heading and name, after a marker that clears the last frame's.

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

    for row, (node, label, rotation) in enumerate(zip(scene.nodes, scene.primitives.label, scene.primitives.rotation, strict=True)):
        at, is_user = pose(new, node.center, node.orientation_xyzw), c.IS_OBJECT[label]
        namespace = "road_users" if is_user else "ground" if node.shape == "plane" else "static"
        colour = _colour(new, tuple(c.COLOURS[label].tolist()), 0.45 if is_user else 0.25)
        if row in meshed:
            add("meshes", _TRIANGLES, at, [1.0] * 3, _colour(new, _STEEL, 1.0), points=stand_in(new))
        else:
            add(namespace, _TYPES[node.shape], at, node.size, colour, points=_unit_cone(new) if node.shape == "cone" else [])
        if is_user:
            add("headings", _ARROW, at, [node.size[0] / 2 + 0.8, 0.15, 0.15], _colour(new, _YELLOW, 1.0))
            above = pose(new, (node.center + rotation[:, 2] * (node.size[2] / 2 + 0.5)).tolist(), node.orientation_xyzw)
            add("names", _TEXT, above, [0.0, 0.0, 0.6], _colour(new, _WHITE, 1.0), text=node.label)
    message = new("visualization_msgs/MarkerArray", markers=markers)
    in_metres = meshes.shape * scene.primitives.size[meshes.node, None]
    return Bulk(message, list(in_metres.take(meshes.faces.ravel(), axis=1))) if meshes else message
