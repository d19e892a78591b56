"""Video files, as a player shows them."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.io.calibration import Calibration, FieldOfView
from traffic3d_core.io.images import BitDepth, check_size

_LOG = logging.getLogger(__name__)


class VideoFrame(NamedTuple):
    """A frame, with square pixels and the right way up."""

    number: int
    """Its place in the file. A frame that is lost keeps its number."""
    time_s: float
    """From the start of the video."""
    rgb: Array
    stored_size: tuple[int, int]
    """Its width and height before the pixels were made square."""

    def camera(self, calibration: Calibration | FieldOfView) -> Camera:
        """A calibration may be of the pixels as they are stored, and then its fx and fy differ by their shape."""
        size = self.rgb.shape[1], self.rgb.shape[0]
        if size != self.stored_size:
            with suppress(Traffic3DError):
                camera = calibration.camera(*self.stored_size).resized(*size)
                if abs(np.log(camera.fx / camera.fy)) < abs(np.log(size[0] * size[1] / np.prod(self.stored_size))) / 2:
                    return camera
        return calibration.camera(*size)


def rgb_from_frame(frame: Any, depth: BitDepth) -> Array:
    """The pixels of a frame of PyAV's."""
    check_size(frame.width, frame.height)
    if frame.format.name.startswith(("gray16", "rgb48", "gbrp16")):  # lossless, with a sensor's own values
        return depth.to_eight_bits(frame.to_ndarray(format="rgb48le"))
    return frame.to_ndarray(format="rgb24")


def _upright(rgb: Array, frame: Any) -> Array:
    """Turned and mirrored by the display matrix, which takes (x, y) to (ax + cy, bx + dy)."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return rgb
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        rgb, a, d = rgb.swapaxes(0, 1), c, b
    return np.ascontiguousarray(rgb[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])


def _decoded(video: Any, stream: Any, faults: list[str]) -> Iterator[Any]:
    import av

    try:
        for packet in video.demux(stream):
            try:
                yield from packet.decode()
            except av.FFmpegError as error:
                faults.append(str(error.strerror))
    except av.FFmpegError as error:
        faults.append(f"nothing more can be read: {error.strerror}")


def read_video(path: Path) -> Iterator[VideoFrame]:
    """Every frame that can be decoded. Damage is logged."""
    import av  # a tenth of a second that stills need not wait

    # A tag need not be UTF-8. From PyAV 19 on, which needs Python 3.12, that takes no option.
    lenient: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
    try:  # absolute, or a name with a colon would be a protocol
        video = av.open(str(path.absolute()), **lenient)
    except av.FFmpegError as error:
        hint = ". If its recording was cut off, it lacks its index" * (path.suffix.lower() in (".mp4", ".mov"))
        raise Traffic3DError(f"cannot read {path} as an image or a video: {error.strerror}{hint}") from error
    count, faults, depth = 0, list[str](), BitDepth()
    with video:
        stream: Any = video.streams.best("video")
        if stream is None:
            raise Traffic3DError(f"{path} is not an image, and has no video frames")
        period_s, aspect = 1 / float(stream.guessed_rate or 25), float(stream.sample_aspect_ratio or 1)
        start_s, time_s = float((stream.start_time or 0) * (stream.time_base or 0)), -period_s
        for frame in _decoded(video, stream, faults):
            if frame.is_corrupt:
                faults.append("a frame is incomplete")
                continue
            if frame.time is None or frame.time - start_s <= time_s:  # no clock, or clips that were joined
                start_s = (frame.time or 0) - time_s - period_s
            time_s = (frame.time or 0) - start_s
            check_size(width := round(frame.width * aspect), frame.height)
            rgb = _upright(rgb_from_frame(frame, depth), frame)
            stored = rgb.shape[1], rgb.shape[0]
            if width != frame.width:
                rgb = cv2.resize(rgb, (width, frame.height) if stored[0] == frame.width else (frame.height, width))
            yield VideoFrame(count + len(faults), round(time_s, 6), rgb, stored)
            count += 1
    if not count:
        raise Traffic3DError(f"{path} is not an image, and has no video frames{': ' + faults[0] if faults else ''}")
    if faults:
        _LOG.warning(f"{path} is damaged: {len(faults)} of {count + len(faults)} frames are left out ({faults[0]})")
