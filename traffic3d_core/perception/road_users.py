"""From the network's maps to road users, a ground and a depth map that agree, in metres."""

from __future__ import annotations

from traffic3d_core.arrays import Array, Network
from traffic3d_core.perception.depth_order import push_back
from traffic3d_core.perception.detect import detect
from traffic3d_core.perception.graph import metric_graph
from traffic3d_core.perception.ground import GroundEstimate, estimate_ground
from traffic3d_core.perception.lift import lift
from traffic3d_core.perception.maps import Maps
from traffic3d_core.perception.refine import refine
from traffic3d_core.perception.tuning import Tuning
from traffic3d_core.scene import Primitives


def locate_road_users(
    maps: Maps, graph_network: Network, min_score: float, tuning: Tuning
) -> tuple[Maps, GroundEstimate, Primitives, Array]:
    """The maps with the frame's final depth, the ground, the road users and their cues."""
    fitted, maps = estimate_ground(maps)
    objects, cues = lift(detect(maps, min_score, tuning), fitted, maps.camera)
    corrections = graph_network(**vars(metric_graph(objects, cues, fitted)))["corrections"]
    objects, ground = refine(objects, fitted, corrections, tuning)
    return push_back(maps.scaled(ground.plane.height / fitted.plane.height), tuning), ground, objects, cues
