"""What the pipeline gives for one frame. Positions are in metres, in the camera's optical frame."""

from traffic3d_core.scene.cloud import Cloud
from traffic3d_core.scene.graph import FORMAT_VERSION, Edge, Node, SceneGraph, graph_dict
from traffic3d_core.scene.tables import RELATIONS, Meshes, Motions, Primitives, Relations, node_ids
from traffic3d_core.scene.whole import Pictures, Scene

__all__ = [
    "FORMAT_VERSION",
    "RELATIONS",
    "Cloud",
    "Edge",
    "Meshes",
    "Motions",
    "Node",
    "Pictures",
    "Primitives",
    "Relations",
    "Scene",
    "SceneGraph",
    "graph_dict",
    "node_ids",
]
