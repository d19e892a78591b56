"""One camera's frames in a bag."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.bags.odometry import BagOdometry
from traffic3d_core.io.bags.reader import Bag
from traffic3d_core.io.bags.salvage import Record
from traffic3d_core.io.calibration import Calibration, Calibrations
from traffic3d_core.io.calibration_files import CameraOptions
from traffic3d_core.io.messages.camera import CameraFrame, calibration_from_info, camera_frame, names_rectified_images
from traffic3d_core.io.messages.odometry import EgoMotion


def _image_topics(bag: Bag) -> list[str]:
    topics = bag.named("Image", "CompressedImage")
    repeats = [f"{topic}/compressed" for topic in topics]
    return [topic for topic in topics if topic not in repeats and not topic.endswith("/compressedDepth")]


def find_image_topic(bag: Bag, given: str | None) -> str:
    """The topic that was asked for, or the only one."""
    if given:
        return bag.among(given, bag.named("Image", "CompressedImage"), "images")
    if len(candidates := _image_topics(bag)) == 1:
        return candidates[0]
    if candidates:
        raise Traffic3DError(
            f"{bag.path} has several cameras: choose one with --image-topic from {', '.join(candidates)}"
        )
    raise Traffic3DError(f"{bag.path} has no images; its topics are: {', '.join(bag.topics) or 'none'}")


def find_info_topic(bag: Bag, image_topic: str, given: str | None) -> str:
    """The topic that was asked for, the one beside the images, or the only one if there is only one camera."""
    candidates = bag.named("CameraInfo")
    beside = posixpath.join(posixpath.dirname(image_topic.removesuffix("/compressed")), "camera_info")
    if given or beside in candidates:
        return bag.among(given or beside, candidates, "CameraInfo")
    if len(candidates) == len(_image_topics(bag)) == 1:
        return candidates[0]
    choice = f"--camera-info-topic from {', '.join(candidates)}, " if candidates else ""
    raise Traffic3DError(f"{bag.path} has no CameraInfo for {image_topic}: give {choice}--calib FILE or --fov DEGREES")


@dataclass(frozen=True)
class BagImage:
    """An image that is still serialised, and the calibrations that held when it was recorded."""

    bag: Bag
    record: Record
    calibrations: Calibrations
    mount_height_m: float | None

    def decode(self) -> CameraFrame:
        """Its header, pixels and camera."""
        return camera_frame(self.bag.decode(self.record), self.calibrations, self.mount_height_m)


class BagCamera:
    """Iterates over every image, in order, and feeds `ego`. Images before the first CameraInfo take that one."""

    def __init__(self, bag: Bag, options: CameraOptions, with_odometry: bool = False) -> None:
        self.bag, self._options = bag, options
        odometry = BagOdometry(bag, options.odom_topic) if with_odometry else None
        self._odom_topics, self.ego = (odometry.topics, odometry.ego) if odometry else ([], EgoMotion(""))
        unchosen = odometry.unchosen if odometry else ""
        self.no_odometry = unchosen and f"{bag.path}: velocity is relative until you {unchosen}"
        """Why a bag's odometry is not used."""
        self.image_topic = find_image_topic(bag, options.image_topic)
        self._is_rectified = options.rectified or names_rectified_images(self.image_topic)
        self._info_topics = []
        if options.calib or options.fov is not None:
            self._first = replace(options, rectified=self._is_rectified).calibration()
            return
        self._info_topics = [find_info_topic(bag, self.image_topic, options.camera_info_topic)]
        for record in bag.records(self._info_topics):
            with suppress(Traffic3DError):
                self._first = self._calibration(record)
                return
        raise Traffic3DError(
            f"{bag.path} has no valid CameraInfo on {self._info_topics[0]}: give --calib FILE or --fov DEGREES"
        )

    def _calibration(self, record: Record) -> Calibration:
        return calibration_from_info(self.bag.decode(record), record.topic, self._is_rectified)

    def __len__(self) -> int:
        return self.bag.topics[self.image_topic].messages

    def __iter__(self) -> Iterator[BagImage]:
        calibrations = Calibrations((self._first,))
        for record in self.bag.records([self.image_topic, *self._info_topics, *self._odom_topics]):
            if record.topic == self.image_topic:
                yield BagImage(self.bag, record, calibrations, self._options.mount_height)
                continue
            with suppress(Traffic3DError):  # the latest valid one stands
                if record.topic in self._odom_topics:
                    self.ego.add_odometry(self.bag.decode(record))
                else:
                    calibrations = calibrations.adding(self._calibration(record))
