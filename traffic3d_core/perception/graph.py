"""The graph that stage 4's network reads."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.models.layout import CUE_COLUMNS
from traffic3d_core.perception.ground import GroundEstimate
from traffic3d_core.perception.lift import ground_cues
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


def distances(points: Array) -> Array:
    """Between each pair of points, and infinite from a point to itself."""
    squares = sum((axis[:, None] - axis) ** 2 for axis in points.T)
    between = np.sqrt(squares)
    np.fill_diagonal(between, np.inf)
    return between


def _graph(label: Array, center: Array, rest: list[Array], links: Array) -> Graph:
    source, target = np.nonzero(links)
    offset = center[source] - center[target]
    distance = np.linalg.norm(offset, axis=1)
    edge_attr = np.column_stack([distance, distance < NEAR_M / 2, offset]).astype(np.float32)
    return Graph(label, np.column_stack([center, *rest]).astype(np.float32), np.stack([source, target]), edge_attr)


def paper_links(center: Array) -> Array:
    """Which nodes are within 5 m of each other. A node with no such neighbour is joined to its nearest."""
    between = distances(center)
    links = between < NEAR_M
    if len(center) > 1:
        alone = np.flatnonzero(~links.any(axis=1))
        links[alone, between[alone].argmin(axis=1)] = True
    return links | links.T


def paper_graph(primitives: Primitives) -> Graph:
    """The proposal's graph: centre, size and quaternion (w first) at each node."""
    p = primitives
    wxyz = np.roll(Rotation.from_matrix(p.rotation).as_quat(), 1, axis=1) if len(p) else np.zeros((0, 4))
    return _graph(p.label, p.center, [p.size, wxyz, np.zeros((len(p), CUE_COLUMNS))], paper_links(p.center))


def metric_graph(primitives: Primitives, cues: Array, ground: GroundEstimate) -> Graph:
    """The same features in the ground frame, with one more node, the last, for the ground itself.

    The first rows are road users, one for each row of `cues`. Each hears its nearest others and the
    ground, which hears them all. Static nodes hear their neighbours but tell road users nothing, so
    corrections are the same without them.
    """
    p, plane, users = primitives, ground.plane, len(cues)
    center = np.vstack([plane.to_ground(p.center), np.zeros(3)])
    half_yaw = np.append(plane.azimuths(p.rotation[:, :, 0]), 0) / 2
    wxyz = np.column_stack([np.cos(half_yaw), np.zeros((len(center), 2)), np.sin(half_yaw)])
    all_cues = np.vstack([cues, np.zeros((len(p) - users, CUE_COLUMNS)), ground_cues(ground)])

    between = distances(center)
    links = np.zeros(between.shape, bool)
    nearest = np.argsort(between[:users, :users], axis=0)[: min(_NEIGHBOURS, users - 1)]
    links[nearest, np.arange(users)] = True
    links[:, users:-1] = between[:, users:-1] < NEAR_M
    links[-1, :-1] = links[:users, -1] = True
    return _graph(np.append(p.label, c.ROAD), center, [np.vstack([p.size, np.zeros(3)]), wxyz, all_cues], links)
