"""The world's node: each camera's evidence in; one scene graph, a grid and a map out."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from rcl_interfaces.msg import SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.node import Node

from traffic3d_core import PipelineConfig, Traffic3DError, World, WorldConfig
from traffic3d_core.io.messages.evidence import evidence_from_message
from traffic3d_core.io.messages.transforms import stamp_ns
from traffic3d_core.io.messages.world import WORLD_OUTPUTS, WORLD_TOPICS, WorldResult
from traffic3d_core.memory import keep_freed_memory
from traffic3d_core.perception.health import EXPLANATIONS, OK
from traffic3d_core.world.world import SILENT
from traffic3d_ros.diagnostics import ERROR, WARN, Diagnostics, Problem, Rate
from traffic3d_ros.messages import message_type, new
from traffic3d_ros.outputs import publishable
from traffic3d_ros.parameters import declare
from traffic3d_ros.process import ros_process, spin
from traffic3d_ros.settings import NodeSettings
from traffic3d_ros.world_frames import WorldFrames
from traffic3d_ros.world_settings import WorldSettings

_WATCH_PERIOD_S, _MAP_PERIOD_S, _QUIET_S = 0.1, 1.0, 0.4
_IN_ODOM = ("grid", "pose", "map")
_FIXED = "the world's parameters can be set only at start-up"
_PATIENCE_S = 10.0  # for the cameras' nodes to start


class WorldNode(Node):
    """Publishes when the cameras have made a round, and goes on doing so while they are all silent."""

    def __init__(self) -> None:
        super().__init__("traffic3d_world")
        settings, config = declare(self, WorldSettings, WorldConfig, others=(NodeSettings, PipelineConfig))
        self.add_on_set_parameters_callback(lambda _: SetParametersResult(successful=False, reason=_FIXED))
        self._world, self._frames = World({}, config), WorldFrames(self, settings.publish_tf)
        self._diagnostics, self._rate = Diagnostics(self, "world"), Rate()
        self._topics = {name or "camera": self.resolve_topic_name(topic) for name, topic in settings.topics().items()}
        self._faults: dict[str, str] = {}
        self._newest_ns = self._heard_ns = 0
        self._started_s, self._mapped_s = time.monotonic(), 0.0
        self._outputs = {}
        for name, output in WORLD_OUTPUTS.items():
            with suppress(ModuleNotFoundError):  # Autoware's
                self._outputs[name] = self.create_publisher(message_type(output.kind), f"{WORLD_TOPICS}/{name}", 5)
        for name, topic in self._topics.items():
            self.create_subscription(message_type("traffic3d_ros/Evidence"), topic, partial(self._on_evidence, name), 2)
        self.create_timer(_WATCH_PERIOD_S, self._watch, clock=Clock(clock_type=ClockType.STEADY_TIME))
        self.get_logger().info(f"ready: evidence from {', '.join(self._topics.values())}")

    def _on_evidence(self, name: str, message: Any) -> None:
        try:
            mount = self._frames.tree.mount(message.header.frame_id, message.camera_position, message.mount_pose)
            self._world.mount(name, mount)
            self._world.add(name, evidence := self._frames.located(evidence_from_message(message), message))
        except Traffic3DError as error:
            self._faults[name] = str(error)
            return
        self._faults.pop(name, None)
        if evidence.time_s == self._world.time_s:
            self._newest_ns, self._heard_ns = stamp_ns(message.header), self.get_clock().now().nanoseconds
        if self._world.is_due:
            self._frames.publish(self._newest_ns, self._world.scene().odom_from_base)
            self._publish(with_map=time.monotonic() - self._mapped_s > _MAP_PERIOD_S)
            self._rate.tick()

    def _publish(self, with_map: bool) -> None:
        result = WorldResult(new, self._world, self._frames.tree, self._newest_ns)
        self._mapped_s = time.monotonic() if with_map else self._mapped_s
        for name, publisher in self._outputs.items():
            is_withheld = (name == "map" and not with_map) or (name in _IN_ODOM and self._is_adrift)
            if publisher.get_subscription_count() and not is_withheld:
                publisher.publish(publishable(WORLD_OUTPUTS[name], result))

    @property
    def _is_adrift(self) -> bool:
        """Whether the frame that we would name is someone else's, and we do not know where we are in it."""
        return self._frames.has_odom_frame and not (self._world.trajectory.has_had_odometry and self._world.is_posed)

    def _watch(self) -> None:
        if not (clock_ns := self.get_clock().now().nanoseconds):  # a bag has not begun
            self._started_s = time.monotonic()
        quiet_s = (clock_ns - self._heard_ns) / 1e9
        if self._world.cameras and self._heard_ns and quiet_s > _QUIET_S:
            before = self._world.health
            self._world.advance(self._world.time_s + quiet_s)
            if self._world.health != before:
                self._publish(with_map=False)
        problems = self._diagnostics.excusing_stopped_time(self._problems())
        if self._diagnostics.is_due(problems):
            source = self._world.trajectory.source
            values = {
                "pose": source if source in ("", "odometry") else f"measured by {source}",
                "output_rate_hz": f"{self._rate.hz:.1f}",
                **{f"camera {name}": self._world.health.get(name, "no frame yet") for name in self._topics},
            }
            self._diagnostics.publish(problems, "running", self._frames.tree.base_frame, values)

    def _problems(self) -> Iterator[Problem]:
        health, level = self._world.health, ERROR if time.monotonic() - self._started_s > _PATIENCE_S else WARN
        for name, topic in self._topics.items():
            if name in self._faults:
                yield Problem(level, f"{name} is left out: {self._faults[name]}")
            elif name not in self._world.cameras:
                yield Problem(level, f"no image from {name}: nothing has come on {topic}")
            elif health[name] == SILENT:
                behind_s = self._world.time_s - self._world.cameras[name].evidence.time_s
                yield Problem(
                    ERROR, f"stale input: {name} is silent, {behind_s:.1f} s behind, so its sector is unknown"
                )
            elif health[name] != OK:
                cause = EXPLANATIONS.get(health[name], health[name])
                yield Problem(ERROR, f"{name} cannot see, so its sector is unknown: {cause}")
        if self._world.cameras and self._is_adrift:
            odom = self._frames.tree.odom_frame
            yield Problem(level, f"there is no grid or map, since no camera has a pose in {odom}: check odom_topic")
        elif self._world.cameras and not self._world.is_posed:
            yield Problem(WARN, "there is no odometry and no measured motion, so nothing is remembered")


def main() -> None:
    """Run until SIGINT or SIGTERM."""
    keep_freed_memory()
    with ros_process("world_node") as stop:
        spin(node := WorldNode(), stop)
        node.destroy_node()


if __name__ == "__main__":
    main()
