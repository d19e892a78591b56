"""A camera's messages in order, as pictures. Video packets need those before them, and deep images share a scale."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.images import BitDepth
from traffic3d_core.io.messages import New
from traffic3d_core.io.messages.camera import demosaiced, rgb_from_image
from traffic3d_core.io.video import rgb_from_frame

IMAGE_TYPES = (
    "sensor_msgs/Image",
    "sensor_msgs/CompressedImage",
    "ffmpeg_image_transport_msgs/FFMPEGPacket",
    "foxglove_msgs/CompressedVideo",
    "foxglove_msgs/CompressedImage",
)
TRANSPORTS = ("/compressed", "/ffmpeg", "/foxglove")
"""What image_transport adds to a topic's name, for the same images in another form."""

_DECODERS = {"264|avc": "h264", "265|hevc": "hevc", "av1": "libdav1d", "vp9": "vp9"}  # also by an encoder's name
_MOST_WAITING = 20  # packets; a codec holds back at most 16


class Picture(NamedTuple):
    """One image of a camera."""

    header: Any
    rgb: Callable[[], Array]
    """Does the work that need not be done in order, or raises why there is no picture."""
    tag: Any = None
    """What came with its message."""


def _fail(cause: str) -> Array:
    raise Traffic3DError(cause)


def unusable(header: Any, cause: str, tag: Any = None) -> Picture:
    """Stands for a message that gave no picture."""
    return Picture(header, partial(_fail, cause), tag)


def _is_deep(message: Any, form: str) -> bool:
    start = bytes(message.data[:25])
    return "16" in form or (start.startswith(b"\x89PNG") and start.endswith(b"\x10"))


class ImageStream:
    """Every message gives one picture, though a video's may come some messages later."""

    def __init__(self, new: New, is_repeatable: bool = False) -> None:
        """With `is_repeatable`, pictures do not depend on which others are looked at, or in what order."""
        self._new, self._is_repeatable, self._depth = new, is_repeatable, BitDepth()
        self._codec: Any = None
        self._form, self._count, self._has_key_frame = "", 0, False
        self._waiting: dict[int, tuple[Any, Any]] = {}

    def header(self, message: Any) -> Any:
        """Foxglove's types have its fields, but not in one."""
        if hasattr(message, "header"):
            return message.header
        return self._new("std_msgs/Header", stamp=message.timestamp, frame_id=message.frame_id)

    def feed(self, message: Any, tag: Any = None) -> list[Picture]:
        """The pictures that this message completes."""
        header, form = self.header(message), message.format if hasattr(message, "format") else message.encoding
        if decoder := next((name for key, name in _DECODERS.items() if re.search(key, form.lower())), None):
            return self._video(decoder, form, bytes(message.data), header, tag)
        if hasattr(message, "pts"):
            return [unusable(header, f"the codec {form!r} cannot be read: publish H.264, H.265, AV1 or VP9", tag)]
        picture = Picture(header, partial(rgb_from_image, message, self._depth), tag)
        if self._is_repeatable and _is_deep(message, form):
            with suppress(Traffic3DError):  # it is raised again when the picture is asked for
                return [picture._replace(rgb=picture.rgb().view)]
        return [picture]

    def flush(self) -> list[Picture]:
        """Those that a codec still holds, after the last message."""
        pictures = self._decode(None) if self._codec else []
        self._codec = None
        return pictures + self._lost(self._count + 1)

    def _video(self, decoder: str, form: str, data: bytes, header: Any, tag: Any) -> list[Picture]:
        import av

        pictures = self.flush() if form != self._form else []
        if not self._codec:
            self._codec, self._form, self._has_key_frame = av.CodecContext.create(decoder, "r"), form, False
            self._codec.thread_count = 1  # more would each hold a frame back
        self._count += 1
        self._waiting[self._count] = header, tag
        if data:  # an empty packet would end the stream
            (packet := av.Packet(data)).pts = self._count
            pictures += self._decode(packet)
        return self._lost(self._count - _MOST_WAITING) + pictures

    def _decode(self, packet: Any) -> list[Picture]:
        import av

        pictures = []
        with suppress(av.FFmpegError):  # its packet is counted as lost
            for frame in self._codec.decode(packet):
                self._has_key_frame |= frame.key_frame
                if self._has_key_frame and not frame.is_corrupt and frame.pts in self._waiting:
                    header, tag = self._waiting.pop(frame.pts)
                    pictures.append(Picture(header, partial(self._pixels, frame, self._form), tag))
        return pictures

    def _pixels(self, frame: Any, form: str) -> Array:
        rgb = rgb_from_frame(frame, self._depth)
        return demosaiced(rgb[..., 1], form) if "bayer" in form and re.search("gray|mono", form) else rgb

    def _lost(self, before: int) -> list[Picture]:
        cause = f"a packet of {self._form!r} video is damaged, or has no key frame before it"
        lost = [self._waiting.pop(number) for number in list(self._waiting) if number < before]
        return [unusable(header, cause, tag) for header, tag in lost]
