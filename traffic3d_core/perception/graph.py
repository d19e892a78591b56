"""The graph that the graph network reads."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.models.layout import CUE_COLUMNS, GEOMETRY_COLUMNS
from traffic3d_core.perception.ground import GroundEstimate
from traffic3d_core.perception.lift import cue_rows
from traffic3d_core.scene import Primitives

NEAR_M = 5.0
_NEIGHBOURS = 6
_KNOWN_LABELS = np.where(c.any_of(c.OBSTACLE), c.WALL, np.arange(256))  # the network knows only the 19 classes


@dataclass(frozen=True, eq=False)
class Graph:
    """The network's inputs, by their names. Messages flow from `edge_index[0]` to `edge_index[1]`."""

    label: Array
    nodes: Array
    edge_index: Array
    edge_attr: Array

    @classmethod
    def of(cls, label: Array, center: Array, rest: list[Array], links: Array) -> Graph:
        """From each node's centre and its other columns, and an adjacency matrix."""
        edge_index = np.array(links.nonzero())
        offset = center[edge_index[0]] - center[edge_index[1]]
        distance = np.sqrt(np.add.reduce(offset * offset, axis=1, keepdims=True))
        edge_attr = np.concatenate([distance, distance < NEAR_M / 2, offset], axis=1, dtype=np.float32)
        return cls(label, np.concatenate([center, *rest], axis=1, dtype=np.float32), edge_index, edge_attr)


def distances(points: Array) -> Array:
    """Between each pair of points, and infinite from a point to itself."""
    axes = np.ascontiguousarray(points.T)
    between = np.sqrt(np.add.reduce(np.square(axes[:, :, None] - axes[:, None])))
    between.flat[:: len(points) + 1] = np.inf
    return between


def metric_graph(primitives: Primitives, cues: Array, ground: GroundEstimate) -> Graph:
    """Centre, size, quaternion (w first) and cues in the ground frame, with a last node for the ground itself.

    The first rows are road users, one for each row of `cues`. Each gets messages from its nearest others and the
    ground, which gets them from all. Static nodes send none to road users, so corrections are the same without them.
    """
    p, plane, users = primitives, ground.plane, len(cues)
    rows = np.zeros((len(p) + 1, GEOMETRY_COLUMNS + CUE_COLUMNS))
    half_yaw = plane.azimuths(p.rotation[:, :, 0]) / 2
    rows[:-1, :3], rows[:-1, 3:6], rows[-1, 6] = plane.to_ground(p.center), p.size, 1
    rows[:-1, 6], rows[:-1, 9] = np.cos(half_yaw), np.sin(half_yaw)
    rows[:users, GEOMETRY_COLUMNS:], rows[-1:, GEOMETRY_COLUMNS:] = cues, cue_rows(1, ground, is_ground=1)

    between = distances(rows[:, :3])
    links = between < NEAR_M
    links[:, :users] = links[:, -1] = False
    links[between[:users, :users].argsort(axis=0)[: min(_NEIGHBOURS, users - 1)], np.arange(users)] = True
    links[-1, :-1] = links[:users, -1] = True
    return Graph.of(_KNOWN_LABELS[np.concatenate([p.label, [c.ROAD]])], rows[:, :3], [rows[:, 3:]], links)
