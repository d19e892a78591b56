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
    health: str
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
    is_pose_measured: bool = False
    camera_velocity: Array | None = None
    warnings: tuple[str, ...] = ()

    def on_ground(self, ground: GroundEstimate) -> Observation:
        """With a better estimate of the ground, and the depth at that scale."""
        factor = ground.plane.height / self.ground.plane.height if self.ground.is_seen else 1  # or it was only assumed
        return replace(self, ground=ground, maps=self.maps.scaled(factor))

    def scene(self, nodes: Primitives, relations: Relations, cloud: Cloud, pictures: Pictures) -> Scene:
        """The scene of these outputs, with this frame's stamp and pose."""
        return Scene(
            self.ground.seen_plane,
            nodes,
            relations,
            self.is_metric,
            self.motions,
            camera=self.view.source,
            cloud=cloud,
            pictures=pictures,
            ground_frame=self.ground.plane,
            operating_point=self.operating_point,
            meshes=self.meshes,
            health=self.health,
            warnings=self.warnings,
            time_s=self.frame.time_s,
            frame_id=self.frame.frame_id,
            odom_from_camera=self.frame.odom_from_camera,
            is_pose_measured=self.is_pose_measured,
            odom_frame_id=self.frame.odom_frame_id,
            camera_velocity=self.camera_velocity,
        )
