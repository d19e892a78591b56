"""What was perceived in a frame, before any output is built from it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from traffic3d_core.arrays import Array
from traffic3d_core.config import PipelineConfig
from traffic3d_core.frame import StampedFrame
from traffic3d_core.geometry.view import View
from traffic3d_core.perception.ground import GroundEstimate
from traffic3d_core.perception.maps import Maps
from traffic3d_core.scene import Cloud, Meshes, Motions, Pictures, Primitives, Relations, Scene


@dataclass(frozen=True, eq=False)
class Observation:
    """A frame's labels, depth, ground and road users, all at one scale. A `Stream` improves them with the past."""

    frame: StampedFrame
    config: PipelineConfig
    operating_point: str
    view: View
    is_blank: bool
    maps: Maps
    ground: GroundEstimate
    objects: Primitives
    """The road users, with their 2D boxes in the view's pixels."""
    cues: Array
    """The graph network's inputs for each of them."""
    meshes: Meshes | None = None
    motions: Motions | None = None
    seconds: float = 0.0
    """Spent on it so far."""
    is_metric: bool = True
    """If not, it has only labels, for the proposal's geometry."""

    def on_ground(self, ground: GroundEstimate) -> Observation:
        """With a better estimate of the ground, and the depth at that scale."""
        return replace(self, ground=ground, maps=self.maps.scaled(ground.plane.height / self.ground.plane.height))

    def scene(self, nodes: Primitives, relations: Relations, cloud: Cloud, pictures: Pictures) -> Scene:
        """The scene of these outputs, with this frame's stamp and pose."""
        graph = self.view.source, self.ground.seen_plane, nodes, relations, cloud, self.is_metric, pictures
        stamp = self.frame.time_s, self.frame.frame_id, self.frame.odom_from_camera
        return Scene(*graph, self.ground.plane, self.operating_point, self.meshes, self.motions, *stamp)
