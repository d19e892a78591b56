"""The node's subscriptions, what they have brought, and what is wrong with them."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.calibration import Calibrations
from traffic3d_core.io.calibration_files import CameraOptions
from traffic3d_core.io.messages.camera import CameraFrame, calibration_from_info, camera_frame
from traffic3d_core.io.messages.image_stream import Picture
from traffic3d_core.io.messages.odometry import OdometryReader
from traffic3d_ros.diagnostics import ERROR, WARN, Problem, Rate
from traffic3d_ros.images import ImageSubscription
from traffic3d_ros.messages import message_type
from traffic3d_ros.subscriptions import FollowingSubscription
from traffic3d_ros.worker import NewestFirstWorker

_PATIENCE_S = 3.0  # for the first image and calibration
_STALE_S, _STALE_PERIODS = 1.0, 4
_TF_STATIC_QOS = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class Inputs:
    """Callbacks only hand messages on. `process` runs on the worker's thread, with each image and when it came."""

    def __init__(self, node: Node, options: CameraOptions, process: Callable[[tuple[Any, float]], None]) -> None:
        self.image_topic, self.rate = node.resolve_topic_name("image"), Rate()
        self.ego = OdometryReader(node.resolve_topic_name("odom"))
        self.worker = NewestFirstWorker(process)
        self._node, self._tf_static = node, None
        self._images = ImageSubscription(node, self.image_topic, self._on_image)
        self._info = FollowingSubscription(
            node, ["sensor_msgs/CameraInfo"], node.resolve_topic_name("camera_info"), self._on_info
        )
        self._odom = FollowingSubscription(node, ["nav_msgs/Odometry"], self.ego.topic, self.ego.add_odometry, depth=50)
        self._published, self._given = Calibrations(), Calibrations()
        self._last_info: Any = None
        self._info_fault = ""
        self._size: tuple[int, int] | None = None
        self._opened_s = 0.0
        self.options = options
        self.use(options)

    def use(self, options: CameraOptions) -> None:
        """Take the user's word about the camera. If a file cannot be read, nothing changes."""
        own = replace(options, image_topic=self.image_topic)
        self._given = Calibrations((own.calibration(),) if options.calib or options.fov else ())
        is_reread, self.options = options.rectified != self.options.rectified, options
        if is_reread and self._last_info:
            self._on_info(self._last_info)
        self.worker.is_ready = bool(self._calibrations.known)

    @property
    def _calibrations(self) -> Calibrations:
        return self._given if self._given.known else self._published

    def open(self) -> None:
        """Subscribe, and work."""
        self._opened_s, self.rate = time.monotonic(), Rate()
        kind = message_type("tf2_msgs/TFMessage")
        self._tf_static = self._node.create_subscription(kind, "/tf_static", self.ego.add_transforms, _TF_STATIC_QOS)
        self.worker.start()
        self.follow()

    def close(self) -> None:
        """Unsubscribe, and finish the frame in hand."""
        for subscription in (self._images, self._info, self._odom):
            subscription.close()
        if self._tf_static:
            self._node.destroy_subscription(self._tf_static)
            self._tf_static = None
        self.worker.stop()

    def follow(self) -> None:
        """Keep up with the publishers."""
        for subscription in (self._images, self._info, self._odom):
            subscription.update()

    def _on_image(self, picture: Picture) -> None:
        self.worker.offer((picture, self.rate.tick()))

    def _on_info(self, message: Any) -> None:
        try:
            calibration = calibration_from_info(message, self._info.topic, self.options.rectified)
        except Traffic3DError as error:
            self._info_fault = str(error)
        else:
            self._published, self._last_info, self._info_fault = (
                self._published.adding(calibration, self._size),
                message,
                "",
            )
            self.worker.is_ready = True

    def decode(self, picture: Picture) -> CameraFrame:
        """An image, with the calibration that fits it."""
        frame = camera_frame(picture.header, picture.rgb(), self._calibrations, self.options.mount_height)
        self._size = frame.camera.width, frame.camera.height
        return frame

    def problems(self) -> Iterator[Problem]:
        """Why nothing comes in, or may not."""
        level = ERROR if time.monotonic() - self._opened_s > _PATIENCE_S else WARN
        images = self._images.current
        if images.mismatch:
            yield Problem(ERROR, images.mismatch)
        elif not self.rate.count:
            where = (
                f"{images.topic}, though it has a publisher"
                if images.is_offered
                else f"{self.image_topic} or {self.image_topic}/compressed"
            )
            yield Problem(level, f"no image on {where}")
        elif self.rate.silence_s > max(_STALE_S, _STALE_PERIODS * self.rate.period_s):
            yield Problem(ERROR, f"stale input: no image on {images.topic} for {self.rate.silence_s:.0f} s")
        if not self._given.known and (fault := self._info.mismatch or self._info_fault):
            yield (
                Problem(WARN, f"{fault}; an earlier calibration stands")
                if self._published.known
                else Problem(ERROR, fault)
            )
        if not self._calibrations.known:
            yield Problem(
                level, f"no valid calibration on {self._info.topic}: publish one, or set calibration_file or fov_deg"
            )
        if self._odom.mismatch:
            yield Problem(WARN, self._odom.mismatch)
