"""One camera over time: the loop that the node, bags and videos share."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from numbers import Real

import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.config import PipelineConfig
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.frame import StampedFrame
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.poses import is_rigid, rigid
from traffic3d_core.inference.networks import Networks
from traffic3d_core.perception.observation import Observation
from traffic3d_core.pipeline import Pipeline
from traffic3d_core.scene import Scene
from traffic3d_core.temporal.clock import Clock
from traffic3d_core.temporal.motion import Motion
from traffic3d_core.temporal.repeats import RepeatedFrames
from traffic3d_core.temporal.tracker import Tracker


class Stream:
    """Turns one camera's frames, in the order that they were taken, into scenes."""

    def __init__(self, config: PipelineConfig | None = None, networks: Networks | None = None) -> None:
        self.pipeline = Pipeline(config, networks)
        self._frame_id, self._repeats, self._tracker = "", RepeatedFrames(), Tracker()
        self._clock = Clock()
        self._motion: Motion | None = None

    def __call__(self, rgb: Array, camera: Camera, time_s: float, odom_from_camera: Array | None = None) -> Scene:
        """The scene in the next H×W×3 uint8 RGB image. The pose is 4×4, in a fixed frame whose z is up."""
        if not isinstance(time_s, Real) or not math.isfinite(time_s):
            raise Traffic3DError(f"time_s must be a finite number of seconds, not {time_s!r}")
        pose = None if odom_from_camera is None else np.array(odom_from_camera, np.float64)
        pose = rigid(pose[:, :3], pose[:, 3]) if pose is not None and pose.shape == (3, 4) else pose
        if pose is not None and not is_rigid(pose):
            raise Traffic3DError(f"odom_from_camera must be a 4×4 rotation and translation, not {pose.tolist()}")
        return self.process(StampedFrame(rgb, camera, float(time_s), "", pose))

    def process(self, frame: StampedFrame) -> Scene:
        """The scene in the next frame."""
        return self.pipeline.describe(self.update(self.pipeline.observe(frame)))

    def update(self, seen: Observation) -> Observation:
        """Combine an observation with the earlier ones. This is the only step that must run in order."""
        frame, time_s, start_s = seen.frame, seen.frame.time_s, time.monotonic()
        if time_s is None:
            return seen
        if frame.frame_id != self._frame_id:
            self._frame_id, self._tracker, self._motion = frame.frame_id, Tracker(), None
        seen = _completed(self._repeats.check(seen, time_s))
        seconds = self._clock.tick(seen)
        if seen.config.tracking and seen.config.motion and seen.is_metric:
            if not seconds or self._motion is None:
                self._tracker.restart()
                self._motion = Motion(self._tracker)
            seen = self._motion.update(seen, seconds)
        else:
            self._motion = None
            seen = self._tracker.update(seen, time_s, seen.frame.odom_from_camera) if seen.config.tracking else seen
        return replace(_completed(seen), seconds=seen.seconds + time.monotonic() - start_s)


def _completed(seen: Observation) -> Observation:
    """A pose that was given on the ground, with the camera's height and tilt as they are known now."""
    if (pose := seen.frame.odom_from_ground) is None:
        return seen
    return replace(seen, frame=replace(seen.frame, odom_from_camera=pose @ seen.ground.plane.pose))
