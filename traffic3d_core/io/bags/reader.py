"""A recording: ROS 2 in mcap or sqlite3, split or compressed; ROS 1; whole, or cut off."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rosbags import rosbag1, rosbag2
from rosbags.serde import SerdeError

from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.bags.salvage import Record, scan
from traffic3d_core.io.bags.types import typestore
from traffic3d_core.io.files import in_natural_order

_ROS2_SUFFIXES = (".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
_ROS1_SUFFIXES = (".bag", ".bag.active")


def _storage_files(path: Path) -> list[Path]:
    return (
        in_natural_order(file for file in path.iterdir() if file.name.endswith(_ROS2_SUFFIXES))
        if path.is_dir()
        else [path]
    )


def is_bag(path: Path) -> bool:
    """Whether this is one recording. A folder is one if it has metadata, or its files are numbered after it."""
    if not path.is_dir():
        return path.name.endswith(_ROS2_SUFFIXES + _ROS1_SUFFIXES)
    files, split = _storage_files(path), re.compile(re.escape(path.resolve().name) + r"_\d+\.")
    return bool(files) and ((path / "metadata.yaml").exists() or all(split.match(file.name) for file in files))


def bag_name(path: Path) -> str:
    """Its name without the format's suffix."""
    name = path.resolve().name
    return next((name.removesuffix(end) for end in _ROS2_SUFFIXES + _ROS1_SUFFIXES if name.endswith(end)), name)


class Topic(NamedTuple):
    """What a bag has on a topic."""

    kind: str
    messages: int


class Bag:
    """A context manager. `damage` says why, if the recording could not be read to its end."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise Traffic3DError(f"{path} does not exist")
        self.path, self.damage = path, ""
        self._is_ros1 = path.name.endswith(_ROS1_SUFFIXES)
        self._reader: Any = None
        try:
            reader: Any = rosbag1.Reader(path) if self._is_ros1 else rosbag2.Reader(path)
            reader.open()
        except Exception:  # each storage library has errors of its own
            self.damage = f"{path} was not closed properly, or is cut off: only what it holds up to the damage is read"
            counts = Counter((record.topic, record.kind) for record in self._salvaged())
            if not counts:
                raise Traffic3DError(f"{path} is not a readable bag: it holds no whole message") from None
        else:
            self._reader, counts = reader, Counter()
            for connection in reader.connections:
                counts[connection.topic, connection.msgtype] += connection.msgcount
        self.topics = {topic: Topic(kind, count) for (topic, kind), count in sorted(counts.items()) if count}

    def __enter__(self) -> Bag:
        return self

    def __exit__(self, *_: object) -> None:
        if self._reader:
            self._reader.close()

    def _salvaged(self) -> Iterator[Record]:
        for file in _storage_files(self.path):
            yield from self._until_damage(scan(file))

    def _until_damage(self, records: Iterator[Record]) -> Iterator[Record]:
        try:
            yield from records
        except Exception as error:  # as above
            self.damage = self.damage or f"{self.path} is damaged, and is read only up to that point: {error}"

    def records(self, topics: Collection[str]) -> Iterator[Record]:
        """The messages on these topics, in the order of recording."""
        if not self._reader:
            yield from (record for record in self._salvaged() if record.topic in topics)
        elif chosen := [connection for connection in self._reader.connections if connection.topic in topics]:
            messages = self._reader.messages(chosen)
            yield from self._until_damage(Record(c.topic, c.msgtype, time_ns, data) for c, time_ns, data in messages)

    def named(self, *kinds: str) -> list[str]:
        """The topics of these types, which are given without their package."""
        return [name for name, topic in self.topics.items() if topic.kind.rpartition("/")[2] in kinds]

    def among(self, topic: str, candidates: list[str], what: str) -> str:
        """The candidate that a user means, with or without its first slash."""
        if (topic := "/" + topic.lstrip("/")) in candidates or (topic := topic[1:]) in candidates:
            return topic
        found = ", ".join(candidates) or "no topic"
        raise Traffic3DError(f"{self.path} has no {what} on /{topic}; it has them on: {found}")

    def as_cdr(self, record: Record) -> bytes:
        """A message's bytes as ROS 2 sends them."""
        try:
            return bytes(typestore().ros1_to_cdr(record.data, record.kind)) if self._is_ros1 else record.data
        except (SerdeError, KeyError) as error:
            raise Traffic3DError(f"a message on {record.topic} is not a {record.kind} that ROS 2 knows") from error

    def decode(self, record: Record) -> Any:
        """A message."""
        try:
            return typestore().deserialize_cdr(self.as_cdr(record), record.kind)
        except SerdeError as error:
            raise Traffic3DError(f"a message on {record.topic} is not a whole {record.kind}") from error
