"""MarkerArray, for RViz. The colours are for its dark background."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry import boxes
from traffic3d_core.io.messages import New
from traffic3d_core.io.messages.bulk import Bulk, stand_in, with_points
from traffic3d_core.io.messages.transforms import pose, vector
from traffic3d_core.scene import RELATIONS, Meshes, Node, Scene, SceneGraph
from traffic3d_core.world.evidence import view_box

Colour = tuple[int, ...]
ARROW, CUBE, CYLINDER, LINES, TEXT, TRIANGLES = 0, 1, 3, 5, 9, 11
WHITE, RED = (255, 255, 255), (255, 70, 70)
_DELETE_ALL = 3
_TYPES = {"cuboid": CUBE, "plane": CUBE, "cylinder": CYLINDER, "cone": TRIANGLES}
_YELLOW, _STEEL, _GREEN = (255, 225, 60), (130, 170, 230), (60, 230, 120)
# The classes' own dark blues would be lost on the background, and among their own points.
_BRIGHT: dict[int, Colour] = {
    c.CAR: (70, 170, 255),
    c.OBSTACLE: (255, 150, 40),
    **dict.fromkeys((c.PERSON, c.RIDER), (255, 80, 110)),
    **dict.fromkeys((c.TRUCK, c.BUS, c.TRAIN), (60, 225, 215)),
    **dict.fromkeys((c.MOTORCYCLE, c.BICYCLE), (215, 130, 255)),
}
_EDGE_COLOURS = {"near": (150, 150, 150), "ahead_of": (240, 130, 30), "occludes": (190, 70, 200)}
_LEAST_SPEED_MPS = 0.5
_FRUSTUM_EDGES = np.array([(0, 1), (0, 2), (0, 3), (0, 4), (1, 2), (2, 4), (4, 3), (3, 1)]).ravel()


@cache
def _unit_cone(new: New) -> list[Any]:
    rim = [(float(np.cos(a)) / 2, float(np.sin(a)) / 2, -0.5) for a in np.linspace(0, 2 * np.pi, 9)]
    return [vector(new, corner, "Point") for side in range(8) for corner in (*rim[side : side + 2], (0.0, 0.0, 0.5))]


@cache
def _colour(new: New, rgb: Colour, alpha: float) -> Any:
    return new("std_msgs/ColorRGBA", r=rgb[0] / 255, g=rgb[1] / 255, b=rgb[2] / 255, a=alpha)


@cache
def _origin(new: New) -> Any:
    return pose(new, [0.0] * 3, [0.0, 0.0, 0.0, 1.0])


def lines_marker(new: New, header: Any, namespace: str, ends: Array, rgb: Colour, number: int = 0) -> Any:
    """A line between each two rows of `ends`."""
    fields = {"pose": _origin(new), "scale": vector(new, [0.08, 0.0, 0.0]), "color": _colour(new, rgb, 0.9)}
    points = [vector(new, end, "Point") for end in ends.tolist()]
    return new("visualization_msgs/Marker", header=header, ns=namespace, id=number, type=LINES, points=points, **fields)


def frustum(view: Array, length_m: float) -> Array:
    """The ends of the lines of a pyramid in an optical frame. `view` is the picture's box, as the slopes of rays."""
    rays = np.array([(x, y, 1.0) for y in view[1::2] for x in view[::2]])
    return np.vstack([np.zeros(3), length_m * rays / np.linalg.norm(rays, axis=1, keepdims=True)])[_FRUSTUM_EDGES]


class Drawing:
    """The markers of one frame, after one that clears those of the last."""

    def __init__(self, new: New, header: Any) -> None:
        self._new, self._header = new, header
        # RViz 2 clears only the namespace that this names, and all of them if it names none.
        self._markers = [new("visualization_msgs/Marker", header=header, action=_DELETE_ALL)]
        self._points: list[Array] = []

    def add(
        self,
        namespace: str,
        number: int,
        kind: int,
        scale: list[float],
        rgb: Colour,
        alpha: float = 1.0,
        at: Any = None,
        xyz: Array | None = None,
        **more: Any,
    ) -> None:
        """One marker, at a Pose or at the origin. `xyz` gives its points as an array."""
        new = self._new
        if xyz is not None:
            more["points"] = stand_in(new)
            self._points.append(xyz)
        more |= {"pose": at or _origin(new), "scale": vector(new, scale), "color": _colour(new, rgb, alpha)}
        self._markers.append(
            new("visualization_msgs/Marker", header=self._header, ns=namespace, id=number, type=kind, **more)
        )

    def lines(self, namespace: str, number: int, ends: Array, rgb: Colour, width_m: float = 0.07) -> None:
        """A line between each two rows of `ends`."""
        self.add(namespace, number, LINES, [width_m, 0.0, 0.0], rgb, xyz=ends)

    def graph(self, scene: SceneGraph, meshes: Meshes | None = None) -> None:
        """Each node's shape; the outlines and names of road users and obstacles; headings, velocities and edges."""
        p, new = scene.primitives, self._new
        surfaces = {}
        if meshes:
            in_metres = (meshes.shape * p.size[meshes.node, None]).take(meshes.faces.ravel(), axis=1)
            surfaces = dict(zip(meshes.node.tolist(), in_metres, strict=True))
        tops = (p.center + p.rotation[:, :, 2] * (p.size[:, 2:] / 2 + 0.6)).tolist()
        for row, (node, label) in enumerate(zip(scene.nodes, p.label.tolist(), strict=True)):
            at, kind = pose(new, node.center, node.orientation_xyzw), _TYPES[node.shape]
            if label not in _BRIGHT:
                namespace, rgb = "ground" if node.shape == "plane" else "static", tuple(c.COLOURS[label].tolist())
                points = _unit_cone(new) if node.shape == "cone" else []
                self.add(namespace, node.id, kind, node.size, rgb, 0.25, at, points=points)
                continue
            if row in surfaces:
                self.add("meshes", node.id, TRIANGLES, [1.0] * 3, _STEEL, 1.0, at, surfaces[row])
            else:
                namespace = "obstacles" if label == c.OBSTACLE else "road_users"
                self.add(namespace, node.id, kind, node.size, _BRIGHT[label], 0.45, at)
            above = pose(new, tops[row], node.orientation_xyzw)
            self.add("names", node.id, TEXT, [0.0, 0.0, 0.7], WHITE, 1.0, above, text=node.label)
            if label != c.OBSTACLE:
                self._motion(node, at)
        outlines = boxes.corners(p.center, p.size, p.rotation)[:, boxes.BOX_EDGES.ravel()]
        for label in sorted(_BRIGHT.keys() & set(p.label.tolist())):
            self.lines("outlines", label, outlines[p.label == label].reshape(-1, 3), _BRIGHT[label])
        self._edges(scene)

    def _motion(self, node: Node, at: Any) -> None:
        self.add("headings", node.id, ARROW, [node.size[0] / 2 + 0.8, 0.12, 0.12], _YELLOW, 1.0, at)
        if node.velocity and math.hypot(*node.velocity) > _LEAST_SPEED_MPS:  # as long as a second's travel
            ends = np.array([node.center, np.add(node.center, node.velocity)])
            self.add("velocities", node.id, ARROW, [0.18, 0.45, 0.0], _GREEN, xyz=ends)

    def _edges(self, scene: SceneGraph) -> None:
        """Lines between road users, in a namespace for each relation. Those to the static scene would hide all else."""
        edges, is_user = scene.relations, c.IS_OBJECT[scene.primitives.label]
        edges = edges[is_user[edges.source] & is_user[edges.target]]
        for name, rgb in _EDGE_COLOURS.items():
            own = edges[(edges.relation == RELATIONS.index(name)) & ((edges.source < edges.target) | (name != "near"))]
            if len(own):
                ends = scene.primitives.center[np.column_stack([own.source, own.target]).ravel()]
                self.lines(f"edges/{name}", 0, ends, rgb)

    def message(self) -> Bulk:
        """The MarkerArray."""
        return with_points(self._new("visualization_msgs/MarkerArray", markers=self._markers), self._points)


def markers_message(new: New, header: Any, scene: Scene) -> Bulk:
    """The scene graph, and the camera."""
    drawing = Drawing(new, header)
    drawing.graph(scene, scene.meshes)
    drawing.lines("camera", 0, frustum(view_box(scene.camera), 1.5), WHITE, 0.04)
    return drawing.message()
