"""The proposal's stages 3 to 5, on any model's labels: primitives, their graph, and noisy points on each."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array, Network
from traffic3d_core.geometry.surfaces import Patches, share_out
from traffic3d_core.models.layout import CUE_COLUMNS
from traffic3d_core.outputs.dense import SourcePictures
from traffic3d_core.paper.primitives import paper_depth, paper_primitives
from traffic3d_core.perception.graph import NEAR_M, Graph, distances
from traffic3d_core.perception.observation import Observation
from traffic3d_core.scene import RELATIONS, Cloud, Primitives, Relations, Scene

_NOISE = 0.02


def paper_scene(seen: Observation, graph_network: Network) -> Scene:
    """A scene that is not in metres."""
    view, labels = seen.view, seen.maps.labels
    size = (view.camera.width, view.camera.height)
    nodes = paper_primitives(cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT))
    nodes = replace(nodes, box_2d=view.boxes_to_source(nodes.box_2d))
    graph = paper_graph(nodes)
    source, target = graph.edge_index
    near = np.full(len(source), RELATIONS.index("near"))
    edges = Relations(source, target, near, distances(nodes.center)[source, target])
    cloud = Cloud.on(nodes, *paper_cloud(nodes), None, lambda: graph_network(**vars(graph))["features"])
    pictures = SourcePictures(replace(seen, maps=replace(seen.maps, depth_m=paper_depth(labels))))
    return seen.scene(nodes, edges, cloud, pictures)


def paper_graph(nodes: Primitives) -> Graph:
    """Centre, size and quaternion (w first) at each node. Edges reach 5 m, or else to the nearest node."""
    between = distances(nodes.center)
    links = between < NEAR_M
    if len(nodes) > 1:
        alone = np.flatnonzero(~links.any(axis=1))
        links[alone, between[alone].argmin(axis=1)] = True
    wxyz = np.roll(Rotation.from_matrix(nodes.rotation).as_quat(), 1, axis=1) if len(nodes) else np.zeros((0, 4))
    return Graph.of(nodes.label, nodes.center, [nodes.size, wxyz, np.zeros((len(nodes), CUE_COLUMNS))], links | links.T)


def paper_cloud(nodes: Primitives, each: int = 512) -> tuple[Array, Array]:
    """So many noisy points on every primitive, and the node of each."""
    patches = Patches.of(c.SHAPES[nodes.label], nodes.center, nodes.size, nodes.rotation)
    xyz, owner = patches.sample(share_out(each * len(nodes), patches.paper_share))
    return (xyz.T + np.random.default_rng(0).normal(0, _NOISE, xyz.T.shape)).astype(np.float32), owner
