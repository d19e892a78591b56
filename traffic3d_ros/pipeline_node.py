"""The node: camera topics in, scenes out."""

from __future__ import annotations

import logging
import time
import traceback
from dataclasses import replace
from typing import Any

from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from traffic3d_core import Pipeline, PipelineConfig, Traffic3DError
from traffic3d_core.io.calibration import Calibration, FieldOfView
from traffic3d_core.io.calibration_files import CameraOptions
from traffic3d_core.io.messages.camera import calibration_from_info, names_rectified_images, rgb_from_image
from traffic3d_ros.outputs import Outputs
from traffic3d_ros.parameters import CameraSettings, declare
from traffic3d_ros.process import ros_process
from traffic3d_ros.subscriptions import FollowingSubscription
from traffic3d_ros.worker import NewestFirstWorker

_WATCH_PERIOD_S = 0.1
_PATIENCE_S = 5.0  # before a missing input is reported, and between repeats of a report


class PipelineNode(Node):
    """Callbacks only hand messages on. The pipeline runs on the worker's thread."""

    def __init__(self) -> None:
        super().__init__("traffic3d")
        logging.getLogger("traffic3d_core").addHandler(_ToRos(self))
        settings, config = declare(self, CameraSettings, PipelineConfig)
        self._settings = settings
        image_topic = self.resolve_topic_name("image")
        self._is_rectified = (
            names_rectified_images(image_topic) if settings.images == "auto" else settings.images == "rectified"
        )
        self._calibration: Calibration | FieldOfView | None = None
        self._last_image_s, self._unusable = time.monotonic(), 0
        self.worker = NewestFirstWorker(self._process)

        self._raw = FollowingSubscription(self, Image, image_topic, self._on_image)
        self._compressed = FollowingSubscription(self, CompressedImage, f"{image_topic}/compressed", self._on_image)
        self._info = FollowingSubscription(self, CameraInfo, self.resolve_topic_name("camera_info"), self._on_info)
        self._is_calibration_given = bool(settings.calibration_file or settings.fov_deg)
        self._pipeline = Pipeline(config)
        self._outputs = Outputs(self, settings.view_frame)
        if self._is_calibration_given:
            self._calibration = CameraOptions(
                settings.calibration_file, settings.fov_deg or None, self._is_rectified
            ).calibration()
            self.worker.start()
        self._watch()
        # On the steady clock, because simulated time stands still until a bag plays.
        self.create_timer(_WATCH_PERIOD_S, self._watch, clock=Clock(clock_type=ClockType.STEADY_TIME))
        kind = "rectified" if self._is_rectified else "raw"
        self.get_logger().info(f"ready: {kind} images from {image_topic}, with {self._pipeline.networks.backend}")

    def _watch(self) -> None:
        """Follow the publishers, and say what is missing."""
        self._raw.update()
        if self._raw.offers():  # a camera that offers both would send each frame twice
            self._compressed.close()
        else:
            self._compressed.update()
        if not self._is_calibration_given:
            self._info.update()
        if (silence_s := time.monotonic() - self._last_image_s) > _PATIENCE_S:
            text = f"no image on {self._raw.topic} or {self._compressed.topic} for {silence_s:.0f} s"
            self.get_logger().warning(text, throttle_duration_sec=6 * _PATIENCE_S)

    def _on_info(self, message: CameraInfo) -> None:
        try:
            self._calibration = calibration_from_info(message, self._info.topic, self._is_rectified)
        except Traffic3DError as error:
            self.get_logger().error(str(error), throttle_duration_sec=_PATIENCE_S)
        else:
            self.worker.start()

    def _on_image(self, message: Image | CompressedImage) -> None:
        self._last_image_s = time.monotonic()
        self.worker.offer(message)
        if self._calibration is None and self.worker.dropped:
            text = f"no valid calibration on {self._info.topic}: publish one, or set calibration_file or fov_deg"
            self.get_logger().warning(text, throttle_duration_sec=_PATIENCE_S)

    def _process(self, message: Any) -> None:
        assert self._calibration is not None  # the worker starts when there is one
        try:
            rgb = rgb_from_image(message)
            camera = self._calibration.camera(rgb.shape[1], rgb.shape[0])
            scene = self._pipeline(rgb, replace(camera, mount_height_m=self._settings.mount_height_m or None))
            self._outputs.publish(message.header, rgb, scene)
        except Exception as error:  # one frame must never end the node
            self._unusable += 1
            cause = error if isinstance(error, Traffic3DError) else traceback.format_exc()
            self.get_logger().error(f"dropped a frame ({self._unusable} so far): {cause}", throttle_duration_sec=1)


class _ToRos(logging.Handler):
    """The core's warnings, in the node's log."""

    def __init__(self, node: Node) -> None:
        super().__init__(logging.WARNING)
        self._logger = node.get_logger()

    def emit(self, record: logging.LogRecord) -> None:
        self._logger.warning(record.getMessage())


def main() -> None:
    """Run until SIGINT or SIGTERM."""
    with ros_process("pipeline_node") as stop:
        node, executor = PipelineNode(), SingleThreadedExecutor()
        executor.add_node(node)
        while not stop.is_set():
            executor.spin_once()  # the node's timer bounds the wait
        node.worker.stop()
        node.get_logger().info(f"stopped; {node.worker.dropped} frames gave way to newer ones")
        node.destroy_node()


if __name__ == "__main__":
    main()
