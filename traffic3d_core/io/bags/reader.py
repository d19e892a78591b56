"""A recording: ROS 2 in mcap or sqlite3, split or compressed; ROS 1; whole, or cut off."""

from __future__ import annotations

import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import zstandard
from rosbags import rosbag1, rosbag2
from rosbags.serde import SerdeError

from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.bags.salvage import Record, scan
from traffic3d_core.io.bags.types import typestore
from traffic3d_core.io.files import in_natural_order

_ROS2_SUFFIXES = (".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
_ROS1_SUFFIXES = (".bag", ".bag.active")
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_FIRST_SKIP_NS = 10**7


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
        self._open = ExitStack()
        self._unclosed = f"{path} was not closed properly, or is cut off: only what it holds up to the damage is read"
        self._parts = [self._opened(self._unpacked(file)) for file in self._listed()]
        counts = Counter[tuple[str, str]]()
        for file, reader in self._parts:
            for connection in reader.connections if reader else ():
                counts[connection.topic, connection.msgtype] += connection.msgcount
            counts.update((record.topic, record.kind) for record in (() if reader else self._scanned(file)))
        self.topics = {topic: Topic(kind, count) for (topic, kind), count in sorted(counts.items()) if count}
        if self.damage and not self.topics:
            self._open.close()
            raise Traffic3DError(f"{path} is not a readable bag: it holds no whole message")

    def __enter__(self) -> Bag:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def _listed(self) -> list[Path]:
        """The storage files. Only their names are taken from metadata.yaml, since tools leave the rest of it stale."""
        files, metadata = _storage_files(self.path), self.path / "metadata.yaml"
        if not self.path.is_dir():
            return files
        if not metadata.is_file():
            self.damage = self._unclosed
            return files
        names = re.findall(
            r"(?m)^ *- +(?!path:)[\"']?(?:.*/)?(.+\.(?:mcap|db3)(?:\.zstd)?)\W*$", metadata.read_text(errors="replace")
        )
        listed = [file for file in files if file.name in names]
        if listed and (missing := [name for name in names if not (self.path / name).exists()]):
            self.damage = f"{self.path} lacks {missing[0]}, and is read without it"
        return listed or files

    def _unpacked(self, file: Path) -> Path:
        if file.suffix != ".zstd":
            return file
        plain = Path(self._open.enter_context(tempfile.TemporaryDirectory()), file.stem)
        # What is cut off shows when it is read.
        with zstandard.open(file) as packed, plain.open("wb") as target, suppress(zstandard.ZstdError):
            shutil.copyfileobj(packed, target)
        return plain

    def _opened(self, file: Path) -> tuple[Path, Any]:
        """With a reader that uses its index, if there can be one. Without, it is scanned, and may well be whole."""
        if file.with_name(f"{file.name}-wal").exists():  # that reader would not see the last messages
            return file, None
        try:
            return file, self._open.enter_context(rosbag1.Reader(file) if self._is_ros1 else rosbag2.Reader(file))
        except Exception:  # each storage library has errors of its own
            self.damage = self._unclosed if self._is_ros1 else self.damage
            return file, None

    def _scanned(self, file: Path) -> Iterator[Record]:
        try:
            yield from scan(file)
        except Exception:  # as above
            self.damage = self._unclosed

    def _indexed(self, reader: Any, topics: Collection[str]) -> Iterator[Record]:
        """After a damaged part it goes on, from ever further ahead until that is past the part."""
        chosen = [connection for connection in reader.connections if connection.topic in topics]
        start_ns, skip_ns = reader.start_time, _FIRST_SKIP_NS
        while chosen and start_ns < reader.end_time:
            try:
                for connection, time_ns, data in reader.messages(chosen, start_ns):
                    start_ns, skip_ns = time_ns, _FIRST_SKIP_NS
                    yield Record(connection.topic, connection.msgtype, time_ns, data)
                return
            except Exception as error:  # as above
                self.damage = self.damage or f"{self.path} is damaged, and that part is left out: {error}"
                start_ns, skip_ns = start_ns + skip_ns, skip_ns * 5 // 4

    def records(self, topics: Collection[str]) -> Iterator[Record]:
        """The messages on these topics, in the order of recording."""
        for file, reader in self._parts:
            for record in self._indexed(reader, topics) if reader else self._scanned(file):
                if record.topic not in topics:
                    continue
                if not self._is_ros1 and record.data[:4] == _ZSTD_MAGIC:  # CDR begins with a zero
                    with suppress(zstandard.ZstdError):  # then it is not a whole message
                        record = record._replace(
                            data=zstandard.ZstdDecompressor().decompressobj().decompress(record.data)
                        )
                yield record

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
        except (SerdeError, KeyError, UnicodeDecodeError) as error:
            raise Traffic3DError(f"a message on {record.topic} is not a whole {record.kind}") from error
