"""A camera's images, from whichever of its transports carries them."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from rclpy.node import Node

from traffic3d_core.io.messages.image_stream import IMAGE_TYPES, TRANSPORTS, ImageStream, Picture
from traffic3d_ros.messages import new
from traffic3d_ros.subscriptions import FollowingSubscription

_SILENT_S = 2.0


class ImageSubscription:
    """Listens to a topic, and while that is silent also to its compressed forms."""

    def __init__(self, node: Node, topic: str, callback: Callable[[Picture], None]) -> None:
        self._callback = callback
        self.transports = [
            FollowingSubscription(node, IMAGE_TYPES[bool(index) :], topic + suffix, partial(self._on_message, index))
            for index, suffix in enumerate(("", *TRANSPORTS))
        ]
        """The best first."""
        self.close()

    @property
    def current(self) -> FollowingSubscription:
        """The transport in use, or else the first with a publisher."""
        if self._in_use is not None and self.transports[self._in_use].is_offered:
            return self.transports[self._in_use]
        return next((each for each in self.transports if each.is_offered or each.mismatch), self.transports[0])

    def update(self) -> None:
        """Follow the publishers. A worse transport is left alone while a better one sends, or has only just come."""
        now_s, is_served = time.monotonic(), False
        for index, transport in enumerate(self.transports):
            if is_served:
                transport.close()
                continue
            was_offered = transport.is_offered
            transport.update(is_eager=index < 2)
            if transport.is_offered and not was_offered and self._in_use is None:
                self._heard_s = now_s
            is_due = transport.is_offered and self._in_use in (index, None)
            is_served = is_due and now_s - self._heard_s < _SILENT_S

    def close(self) -> None:
        """Unsubscribe, until the next `update`."""
        for transport in self.transports:
            transport.close()
        self._in_use: int | None = None
        self._stream, self._heard_s = ImageStream(new), 0.0

    def _on_message(self, index: int, message: Any) -> None:
        now_s = time.monotonic()
        if index != self._in_use:
            is_worse = self._in_use is not None and index > self._in_use and self.transports[self._in_use].is_offered
            if is_worse and now_s - self._heard_s < _SILENT_S:
                return
            self._in_use, self._stream = index, ImageStream(new)
        self._heard_s = now_s
        for picture in self._stream.feed(message):
            self._callback(picture)
