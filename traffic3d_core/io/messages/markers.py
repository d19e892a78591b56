"""MarkerArray, for RViz. The colours are for its dark background."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry import boxes
from traffic3d_core.io.messages import New
from traffic3d_core.io.messages.bulk import Bulk
from traffic3d_core.io.messages.marker_array import DELETE_ALL, Colour, Marker, marker_array
from traffic3d_core.scene import RELATIONS, Meshes, Node, Scene, SceneGraph
from traffic3d_core.world.evidence import view_box

ARROW, CUBE, CYLINDER, LINES, TEXT, TRIANGLES = 0, 1, 3, 5, 9, 11
WHITE, RED = (255, 255, 255), (255, 70, 70)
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
_RIM = [(math.cos(angle) / 2, math.sin(angle) / 2, -0.5) for angle in np.linspace(0, 2 * np.pi, 9)]
_UNIT_CONE = np.array([corner for side in range(8) for corner in (*_RIM[side : side + 2], (0, 0, 0.5))])
_CLASS_COLOURS: list[Colour] = list(map(tuple, c.COLOURS.tolist()))


def lines_marker(namespace: str, number: int, ends: Array, rgb: Colour, width_m: float, alpha: float = 1.0) -> Marker:
    """A line between each two rows of `ends`."""
    return Marker(namespace, number, LINES, (width_m, 0.0, 0.0), rgb, alpha, xyz=ends)


def frustum(view: Array, length_m: float) -> Array:
    """The ends of the lines of a pyramid in an optical frame. `view` is the picture's box, as the slopes of rays."""
    rays = np.array([(x, y, 1.0) for y in view[1::2] for x in view[::2]])
    return np.vstack([np.zeros(3), length_m * rays / np.linalg.norm(rays, axis=1, keepdims=True)])[_FRUSTUM_EDGES]


class Drawing:
    """The markers of one frame, after one that clears those of the last."""

    def __init__(self, new: New, header: Any) -> None:
        self._new, self._header = new, header
        # RViz 2 clears only the namespace that this names, and all of them if it names none.
        self._markers = [Marker(alpha=0.0, action=DELETE_ALL)]

    def add(self, *fields: Any, **more: Any) -> None:
        """One marker, from the fields of a `Marker`."""
        self._markers.append(Marker(*fields, **more))

    def lines(self, namespace: str, number: int, ends: Array, rgb: Colour, width_m: float = 0.07) -> None:
        """A line between each two rows of `ends`."""
        self._markers.append(lines_marker(namespace, number, ends, rgb, width_m))

    def graph(self, scene: SceneGraph, meshes: Meshes | None = None) -> None:
        """Each node's shape; the outlines and names of road users and obstacles; headings, velocities and edges."""
        p, surfaces = scene.primitives, {}
        if meshes:
            in_metres = (meshes.shape * p.size[meshes.node, None]).take(meshes.faces.ravel(), axis=1)
            surfaces = dict(zip(meshes.node.tolist(), in_metres, strict=True))
        tops = (p.center + p.rotation[:, :, 2] * (p.size[:, 2:] / 2 + 0.6)).tolist()
        for row, (node, label) in enumerate(zip(scene.nodes, p.label.tolist(), strict=True)):
            at, kind = node.center + node.orientation_xyzw, _TYPES[node.shape]
            if label not in _BRIGHT:
                namespace, rgb = "ground" if node.shape == "plane" else "static", _CLASS_COLOURS[label]
                points = _UNIT_CONE if node.shape == "cone" else None
                self.add(namespace, node.id, kind, node.size, rgb, 0.25, at, points)
                continue
            if row in surfaces:
                self.add("meshes", node.id, TRIANGLES, [1.0] * 3, _STEEL, 1.0, at, surfaces[row])
            else:
                namespace = "obstacles" if label == c.OBSTACLE else "road_users"
                self.add(namespace, node.id, kind, node.size, _BRIGHT[label], 0.45, at)
            above = tops[row] + node.orientation_xyzw
            self.add("names", node.id, TEXT, [0.0, 0.0, 0.7], WHITE, 1.0, above, text=node.label)
            if label != c.OBSTACLE:
                self._motion(node, at)
        outlines = boxes.corners(p.center, p.size, p.rotation)[:, boxes.BOX_EDGES.ravel()]
        for label in sorted(_BRIGHT.keys() & set(p.label.tolist())):
            self.lines("outlines", label, outlines[p.label == label].reshape(-1, 3), _BRIGHT[label])
        self._edges(scene)

    def _motion(self, node: Node, at: list[float]) -> None:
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
        return marker_array(self._new, self._header, self._markers)


def markers_message(new: New, header: Any, scene: Scene) -> Bulk:
    """The scene graph, and the camera."""
    drawing = Drawing(new, header)
    drawing.graph(scene, scene.meshes)
    drawing.lines("camera", 0, frustum(view_box(scene.camera), 1.5), WHITE, 0.04)
    return drawing.message()
