"""Writing an mcap bag, with the message definitions inside."""

from __future__ import annotations

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from rosbags.interfaces import Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.rosbag2 import StoragePlugin, Writer

from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.bags.types import typestore

_FOREVER = QosTime(0, 0)
_LATCHED = Qos(
    QosHistory.KEEP_LAST,
    1,
    QosReliability.RELIABLE,
    QosDurability.TRANSIENT_LOCAL,
    _FOREVER,
    _FOREVER,
    QosLiveliness.AUTOMATIC,
    _FOREVER,
    False,
)
Serialised = tuple[str, memoryview]
"""A message's type and bytes."""


class BagWriter:
    """A context manager. However it is left, the bag is closed and readable."""

    def __init__(self, folder: Path) -> None:
        if folder.exists():
            raise Traffic3DError(f"{folder} already exists: remove it, or choose another --out")
        self._writer = Writer(folder, version=8, storage_plugin=StoragePlugin.MCAP)
        self._writer.open()
        self._connections: dict[str, Any] = {}
        # Ctrl-C interrupts only the main thread, so on this one it cannot cut a record in half.
        self._thread = ThreadPoolExecutor(1)

    def __enter__(self) -> BagWriter:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.submit(self._writer.close).result()
        self._thread.shutdown()

    def write(self, time_ns: int, messages: Iterable[tuple[str, Serialised]]) -> None:
        """Messages by topic, all recorded at one time: all of them, or none."""
        self._thread.submit(self._write, time_ns, list(messages)).result()

    def _write(self, time_ns: int, messages: list[tuple[str, Serialised]]) -> None:
        for topic, (kind, data) in messages:
            if topic not in self._connections:
                qos = [_LATCHED] if topic == "/tf_static" else []
                self._connections[topic] = self._writer.add_connection(
                    topic, kind, typestore=typestore(), offered_qos_profiles=qos
                )
            self._writer.write(self._connections[topic], time_ns, data)
