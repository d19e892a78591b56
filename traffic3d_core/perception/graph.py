"""The graph that the graph network reads."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.models.layout import CUE_COLUMNS
from traffic3d_core.perception.ground import GroundEstimate
from traffic3d_core.perception.lift import cue_rows
from traffic3d_core.scene import Primitives

NEAR_M = 5.0
_NEIGHBOURS = 6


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
        source, target = np.nonzero(links)
        offset = center[source] - center[target]
        distance = np.linalg.norm(offset, axis=1)
        edge_attr = np.column_stack([distance, distance < NEAR_M / 2, offset]).astype(np.float32)
        return cls(label, np.column_stack([center, *rest]).astype(np.float32), np.stack([source, target]), edge_attr)


def distances(points: Array) -> Array:
    """Between each pair of points, and infinite from a point to itself."""
    squares = sum((axis[:, None] - axis) ** 2 for axis in points.T)
    between = np.sqrt(squares)
    np.fill_diagonal(between, np.inf)
    return between


def metric_graph(primitives: Primitives, cues: Array, ground: GroundEstimate) -> Graph:
    """Centre, size, quaternion (w first) and cues in the ground frame, with a last node for the ground itself.

    The first rows are road users, one for each row of `cues`. Each gets messages from its nearest others and the
    ground, which gets them from all. Static nodes send none to road users, so corrections are the same without them.
    """
    p, plane, users = primitives, ground.plane, len(cues)
    center = np.vstack([plane.to_ground(p.center), np.zeros(3)])
    half_yaw = np.append(plane.azimuths(p.rotation[:, :, 0]), 0) / 2
    wxyz = np.column_stack([np.cos(half_yaw), np.zeros((len(center), 2)), np.sin(half_yaw)])
    all_cues = np.vstack([cues, np.zeros((len(p) - users, CUE_COLUMNS)), cue_rows(1, ground, is_ground=1)])

    between = distances(center)
    links = np.zeros(between.shape, bool)
    nearest = np.argsort(between[:users, :users], axis=0)[: min(_NEIGHBOURS, users - 1)]
    links[nearest, np.arange(users)] = True
    links[:, users:-1] = between[:, users:-1] < NEAR_M
    links[-1, :-1] = links[:users, -1] = True
    label = np.where(p.label == c.OBSTACLE, c.WALL, p.label)  # the network knows only the 19 classes
    return Graph.of(np.append(label, c.ROAD), center, [np.vstack([p.size, np.zeros(3)]), wxyz, all_cues], links)
