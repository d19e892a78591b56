"""One camera over time: the loop that the node, bags and videos share."""

from __future__ import annotations

from dataclasses import replace

from traffic3d_core.arrays import Array
from traffic3d_core.config import PipelineConfig
from traffic3d_core.frame import StampedFrame
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.inference.networks import Networks
from traffic3d_core.perception.observation import Observation
from traffic3d_core.pipeline import Pipeline
from traffic3d_core.scene import Scene
from traffic3d_core.temporal.repeats import RepeatedFrames
from traffic3d_core.temporal.tracker import Tracker


class Stream:
    """Turns one camera's frames, in the order that they were taken, into scenes."""

    def __init__(self, config: PipelineConfig | None = None, networks: Networks | None = None) -> None:
        self.pipeline = Pipeline(config, networks)
        self._frame_id, self._repeats, self._tracker = "", RepeatedFrames(), Tracker()

    def __call__(self, rgb: Array, camera: Camera, time_s: float, odom_from_camera: Array | None = None) -> Scene:
        """The scene in the next H×W×3 uint8 RGB image. The pose is 4×4, in a fixed frame whose z is up."""
        return self.process(StampedFrame(rgb, camera, time_s, "", odom_from_camera))

    def process(self, frame: StampedFrame) -> Scene:
        """The scene in the next frame."""
        return self.pipeline.describe(self.update(self.pipeline.observe(frame)))

    def update(self, seen: Observation) -> Observation:
        """Combine an observation with the earlier ones. This is the only step that must run in order."""
        frame, time_s = seen.frame, seen.frame.time_s
        if time_s is None:
            return seen
        if frame.frame_id != self._frame_id:
            self._frame_id, self._tracker = frame.frame_id, Tracker()
        seen = self._repeats.check(seen, time_s)
        if frame.odom_from_ground is not None:
            frame = replace(frame, odom_from_camera=frame.odom_from_ground @ seen.ground.plane.pose)
            seen = replace(seen, frame=frame)
        return self._tracker.update(seen, time_s, frame.odom_from_camera) if seen.config.tracking else seen
