"""A configured node's work: from each image to its outputs, and the record of how that goes."""

from __future__ import annotations

import time
import traceback
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from rclpy.node import Node

from traffic3d_core import PipelineConfig, Stream, Traffic3DError
from traffic3d_core.perception.health import EXPLANATIONS, OK
from traffic3d_ros.diagnostics import ERROR, WARN, Problem, Rate
from traffic3d_ros.inputs import Inputs
from traffic3d_ros.outputs import Outputs
from traffic3d_ros.settings import NodeSettings

_REMEMBERED_S = 5.0  # a bad frame among good ones stays in the diagnostics so long
_STUCK_S = 5.0


class Processing:
    """The stream and the topics."""

    def __init__(self, node: Node, settings: NodeSettings, config: PipelineConfig) -> None:
        self._logger, self.stream = node.get_logger(), Stream(config)
        self.inputs = Inputs(node, settings.camera_options(node.resolve_topic_name("image")), self._process)
        self.pipeline = self.stream.pipeline
        self.pipeline.preload()
        self.outputs = Outputs(node, settings.view_frame)
        self._done, self._failed = Rate(), Rate()
        self._latencies_s: deque[float] = deque(maxlen=200)
        self._failure, self._operating_point, self._velocity, self._health = "", "", "", ""
        self._last_problems: list[Problem] = []
        self._time_s: float | None = None
        self._repeats, self._mounting = 0, ""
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
        ego = self.inputs.ego
        frame = ego.locate(self.inputs.decode(message), self.inputs.options.mount_pose)
        self.outputs.publish(frame, scene := self.stream.process(frame))
        problems = [Problem(WARN, warning) for warning in scene.warnings]
        self._velocity = "none"
        if scene.motions:
            source = f"from the picture: {ego.missing}" if ego.missing else "from odometry"
            is_relative = scene.motions.kind == "relative"
            self._velocity = f"relative: {ego.missing}" if is_relative else f"over the ground, {source}"
            self._repeats, self._time_s = self._repeats + 1 if scene.time_s == self._time_s else 0, scene.time_s
            if ego.missing and ego.has_odometry:
                problems.append(Problem(WARN, f"the odometry is not used, because {ego.missing}"))
            if self._repeats > 3:
                problems.append(Problem(WARN, "the images' stamps do not advance, so nothing can be tracked"))
        if scene.ground:
            pitch_deg, roll_deg = np.degrees(scene.ground.pitch_and_roll)
            self._mounting = f"{scene.ground.height:.2f} m high, pitch {pitch_deg:.1f}°, roll {roll_deg:.1f}°"
        if scene.health != OK:
            problems.append(Problem(ERROR, EXPLANATIONS[scene.health]))
        elif scene.is_metric and scene.ground is None:
            problems.append(Problem(WARN, "no road is in view, so positions are less sure"))
        self._operating_point, self._health, self._last_problems = scene.operating_point, scene.health, problems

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
            "operating_point": self._operating_point or self.pipeline.config.operating_point,
            "health": self._health,
            "velocity": self._velocity,
            "mounting": self._mounting,
            "input_rate_hz": f"{self.inputs.rate.hz:.1f}",
            "output_rate_hz": f"{self._done.hz:.1f}",
            "latency_median_ms": f"{usual_ms:.1f}",
            "latency_p99_ms": f"{worst_ms:.1f}",
            "frames_received": self.inputs.rate.count,
            "frames_published": self._done.count,
            "frames_dropped_for_newer": self.inputs.worker.dropped,
            "frames_dropped_as_unusable": self._failed.count,
        }
