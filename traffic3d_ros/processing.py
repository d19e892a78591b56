"""A configured node's work: from each image to its outputs, and the record of how that goes."""

from __future__ import annotations

import time
import traceback
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from rclpy.node import Node

from traffic3d_core import Pipeline, PipelineConfig, Tracker, Traffic3DError
from traffic3d_core.io.messages.transforms import stamp_ns
from traffic3d_ros.diagnostics import ERROR, WARN, Problem, Rate
from traffic3d_ros.inputs import Inputs
from traffic3d_ros.outputs import Outputs
from traffic3d_ros.settings import NodeSettings

_REMEMBERED_S = 5.0  # a bad frame among good ones stays in the diagnostics so long
_STUCK_S = 5.0


class Processing:
    """The pipeline, the tracker and the topics."""

    def __init__(self, node: Node, settings: NodeSettings, config: PipelineConfig) -> None:
        self._logger, self._is_tracking = node.get_logger(), settings.tracking
        self.inputs = Inputs(node, settings.camera_options(node.resolve_topic_name("image")), self._process)
        self.pipeline, self._tracker = Pipeline(config), Tracker()
        self.pipeline.preload()
        self.outputs = Outputs(node, settings.view_frame)
        self._done, self._failed = Rate(), Rate()
        self._latencies_s: deque[float] = deque(maxlen=200)
        self._failure, self._point, self._velocity = "", "", ""
        self._last_problems: list[Problem] = []
        self._stamp_ns, self._repeats = 0, 0
        self._busy_since_s: float | None = None

    def change(self, settings: NodeSettings, config: PipelineConfig) -> None:
        """From the next frame on. If one cannot be used, none is."""
        before, options = self.pipeline.config, settings.camera_options(self.inputs.image_topic)
        self.pipeline.configure(config)
        try:
            if options != self.inputs.options:
                self.inputs.use(options)
        except (Traffic3DError, OSError):
            self.pipeline.configure(before)
            raise
        self._is_tracking = settings.tracking

    def _process(self, received: tuple[Any, float]) -> None:
        message, self._busy_since_s = received[0], time.monotonic()
        try:
            self._answer(message)
        except Exception as error:  # one frame must never end the node
            is_input = isinstance(error, Traffic3DError)
            self._failure = str(error) if is_input else f"the pipeline failed: {type(error).__name__}: {error}"
            self._failed.tick()
            cause = self._failure if is_input else traceback.format_exc()
            self._logger.error(f"dropped a frame ({self._failed.count} so far): {cause}", throttle_duration_sec=1)
        else:
            self._latencies_s.append(self._done.tick() - received[1])
        self._busy_since_s = None

    def _answer(self, message: Any) -> None:
        frame, ego, problems = self.inputs.decode(message), self.inputs.ego, []
        sight, self._velocity = self.pipeline.look(frame.rgb, frame.camera), "none"
        if self._is_tracking and sight.users:
            pose, time_ns = ego.odom_from_camera(frame.header, self.inputs.options.mount_pose), stamp_ns(frame.header)
            sight = self._tracker.update(sight, time_ns / 1e9, pose)
            self._velocity = f"relative: {ego.missing}" if pose is None else "over the ground"
            self._repeats, self._stamp_ns = self._repeats + 1 if time_ns == self._stamp_ns else 0, time_ns
            if pose is None and ego.has_odometry:
                problems.append(Problem(WARN, f"velocity is relative, because {ego.missing}"))
            if self._repeats > 3:
                problems.append(Problem(WARN, "the images' stamps do not advance, so nothing can be tracked"))
        self.outputs.publish(frame, scene := self.pipeline.describe(sight))
        if sight.is_blank:
            problems.append(Problem(ERROR, "the picture is blank: the camera is covered or blinded"))
        elif scene.is_metric and scene.ground is None:
            problems.append(Problem(WARN, "no road is in view, so positions are less sure"))
        self._point, self._last_problems = scene.operating_point, problems

    def problems(self) -> Iterator[Problem]:
        """With the inputs, and with the last frames."""
        yield from self.inputs.problems()
        if (since_s := self._busy_since_s) and time.monotonic() - since_s > _STUCK_S:
            yield Problem(ERROR, f"one frame has been in the pipeline for {time.monotonic() - since_s:.0f} s")
        if self._failed.silence_s < self._done.silence_s:
            yield Problem(ERROR, f"dropped the last frame: {self._failure}")
            return
        if self._failed.silence_s < _REMEMBERED_S:
            yield Problem(WARN, f"dropped a frame: {self._failure}")
        yield from self._last_problems

    def values(self) -> dict[str, object]:
        """Rates, drops, latency and the back end."""
        usual_ms, worst_ms = 1000 * np.percentile(tuple(self._latencies_s) or [0], (50, 99))
        return {
            "image_topic": self.inputs.image_topic,
            "backend": self.pipeline.networks.backend,
            "operating_point": self._point or self.pipeline.config.operating_point,
            "velocity": self._velocity,
            "input_rate_hz": f"{self.inputs.rate.hz:.1f}",
            "output_rate_hz": f"{self._done.hz:.1f}",
            "latency_median_ms": f"{usual_ms:.1f}",
            "latency_p99_ms": f"{worst_ms:.1f}",
            "frames_received": self.inputs.rate.count,
            "frames_published": self._done.count,
            "frames_dropped_for_newer": self.inputs.worker.dropped,
            "frames_dropped_as_unusable": self._failed.count,
        }
