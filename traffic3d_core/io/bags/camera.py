"""One camera's frames in a bag."""

from __future__ import annotations

import logging
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.bags.odometry import BagOdometry
from traffic3d_core.io.bags.reader import Bag
from traffic3d_core.io.bags.salvage import Record
from traffic3d_core.io.bags.types import new
from traffic3d_core.io.calibration import Calibration, Calibrations
from traffic3d_core.io.calibration_files import CameraOptions
from traffic3d_core.io.messages.camera import CameraFrame, calibration_from_info, camera_frame, names_rectified_images
from traffic3d_core.io.messages.image_stream import IMAGE_TYPES, TRANSPORTS, ImageStream, Picture, unusable
from traffic3d_core.io.messages.odometry import OdometryReader
from traffic3d_core.io.messages.transforms import stamp_ns, time_message

_KINDS = [kind.partition("/")[2] for kind in IMAGE_TYPES]
_STAMP_END = 12  # in the bytes of a message that begins with a header, in ROS 1 and 2
_LOG = logging.getLogger(__name__)


def _base(topic: str) -> str:
    """Without the name of its transport."""
    return re.sub(f"({'|'.join(TRANSPORTS)})$", "", topic)


def image_topics(bag: Bag) -> list[str]:
    """One for each camera."""
    cameras: dict[str, str] = {}
    for topic in bag.named(*_KINDS):
        if not topic.endswith("/compressedDepth"):
            cameras.setdefault(_base(topic), topic)
    return list(cameras.values())


def find_image_topic(bag: Bag, given: str | None) -> str:
    """The topic that was asked for, or the only one."""
    if given:
        same = [topic for topic in image_topics(bag) if _base(topic).lstrip("/") == given.lstrip("/")]
        return same[0] if same else bag.among(given, bag.named(*_KINDS), "images")
    if len(candidates := image_topics(bag)) == 1:
        return candidates[0]
    if candidates:
        raise Traffic3DError(
            f"{bag.path} has several cameras: choose one with --image-topic from {', '.join(candidates)}"
        )
    raise Traffic3DError(f"{bag.path} has no images; its topics are: {', '.join(bag.topics) or 'none'}")


def find_info_topic(bag: Bag, image_topic: str, given: str | None) -> str:
    """The topic that was asked for, the one beside the images, or the only one if there is only one camera."""
    candidates = bag.named("CameraInfo")
    beside = posixpath.join(posixpath.dirname(_base(image_topic)), "camera_info")
    if given or beside in candidates:
        return bag.among(given or beside, candidates, "CameraInfo")
    if len(candidates) == len(image_topics(bag)) == 1:
        return candidates[0]
    choice = f"--camera-info-topic from {', '.join(candidates)}, " if candidates else ""
    raise Traffic3DError(f"{bag.path} has no CameraInfo for {image_topic}: give {choice}--calib FILE or --fov DEGREES")


@dataclass(frozen=True)
class BagImage:
    """An image that may not be decoded yet, and the calibrations that held when it was recorded."""

    record: Record
    picture: Picture
    calibrations: Calibrations
    mount_height_m: float | None

    def decode(self) -> CameraFrame:
        """Its header, pixels and camera."""
        rgb = self.picture.rgb()
        return camera_frame(self.picture.header, rgb, self.calibrations, self.mount_height_m)


class BagCamera:
    """Iterates over every image, in order, and feeds `ego`. Images before the first CameraInfo take that one."""

    def __init__(self, bag: Bag, options: CameraOptions, with_odometry: bool = False) -> None:
        self.bag, self._options = bag, options
        odometry = BagOdometry(bag, options.odom_topic) if with_odometry else None
        self._odom_topics, self.ego = (odometry.topics, odometry.ego) if odometry else ([], OdometryReader(""))
        unchosen = odometry.unchosen if odometry else ""
        self.no_odometry = unchosen and f"{bag.path}: the odometry is not used until you {unchosen}"
        """Why a bag's odometry is not used."""
        self.image_topic = find_image_topic(bag, options.image_topic)
        self._is_rectified = options.rectified or names_rectified_images(self.image_topic)
        self._info_topics = []
        self._last_info: tuple[bytes, Calibration] | None = None
        if options.calib or options.fov is not None:
            self._first = replace(
                options, rectified=self._is_rectified, image_topic=_base(self.image_topic)
            ).calibration()
            return
        self._info_topics = [find_info_topic(bag, self.image_topic, options.camera_info_topic)]
        fault = ""
        for record in bag.records(self._info_topics):
            try:
                self._first = self._calibration(record)
                return
            except Traffic3DError as error:
                fault = fault or str(error)
        raise Traffic3DError(f"{bag.path} has no valid CameraInfo: {fault}. Or give --calib FILE or --fov DEGREES")

    def _calibration(self, record: Record) -> Calibration:
        """A camera repeats its CameraInfo with every image, so the last one is kept."""
        unstamped = bytes(record.data[_STAMP_END:])
        if self._last_info is None or self._last_info[0] != unstamped:
            message = self.bag.decode(record)
            self._last_info = unstamped, calibration_from_info(message, record.topic, self._is_rectified)
        return self._last_info[1]

    def __len__(self) -> int:
        return self.bag.topics[self.image_topic].messages

    def _has_stamps(self, stream: ImageStream) -> bool:
        """Whether the first images' stamps advance."""
        stamps = []
        for record in islice(self.bag.records([self.image_topic]), 4):
            with suppress(Traffic3DError):
                stamps.append(stamp_ns(stream.header(self.bag.decode(record))))
        return len(stamps) < 3 or len(set(stamps)) > 1

    def __iter__(self) -> Iterator[BagImage]:
        calibrations, stream = Calibrations((self._first,)), ImageStream(new, is_repeatable=True)
        if not (has_stamps := self._has_stamps(stream)):
            _LOG.warning(f"{self.bag.path}: the images' stamps do not advance, so the times of recording are used")

        def stamped(header: Any, record: Record, is_sound: bool = True) -> Any:
            is_sound = is_sound and (stamp_ns(header) != 0 or record.time_ns < 10**9)
            return header if is_sound else replace(header, stamp=time_message(new, record.time_ns))

        def images(pictures: list[Picture]) -> Iterator[BagImage]:
            for picture in pictures:
                header = picture.header and stamped(picture.header, picture.tag, has_stamps)
                yield BagImage(picture.tag, picture._replace(header=header), calibrations, self._options.mount_height)

        for record in self.bag.records([self.image_topic, *self._info_topics, *self._odom_topics]):
            if record.topic == self.image_topic:
                try:
                    pictures = stream.feed(self.bag.decode(record), record)
                except Traffic3DError as error:
                    pictures = [unusable(None, str(error), record)]
                yield from images(pictures)
                continue
            with suppress(Traffic3DError):  # the latest valid one stands
                if record.topic in self._odom_topics:
                    odometry = self.bag.decode(record)
                    self.ego.add_odometry(replace(odometry, header=stamped(odometry.header, record)))
                else:
                    calibrations = calibrations.adding(self._calibration(record))
        yield from images(stream.flush())
