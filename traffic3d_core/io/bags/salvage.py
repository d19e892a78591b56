"""Reading a storage file from its start, without the index that a recorder writes only when it closes."""

from __future__ import annotations

import bz2
import io
import sqlite3
import struct
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import IO, NamedTuple

import lz4.frame
from mcap.records import Channel, Message, Schema
from mcap.stream_reader import StreamReader

from traffic3d_core.io.bags.types import full_name

_ROS1_MAGIC = b"#ROSBAG V2.0\n"


class Record(NamedTuple):
    """One serialised message."""

    topic: str
    kind: str
    time_ns: int
    data: bytes


def scan(path: Path) -> Iterator[Record]:
    """The messages of an mcap, sqlite3 or ROS 1 file. Where the file is damaged, it raises what its library does."""
    if path.suffix in (".mcap", ".db3"):
        yield from _mcap(path) if path.suffix == ".mcap" else _sqlite(path)
    else:
        with path.open("rb") as file:
            if file.read(len(_ROS1_MAGIC)) != _ROS1_MAGIC:
                raise ValueError("not a ROS 1 bag of version 2.0")
            yield from _ros1(file, {})


def _mcap(path: Path) -> Iterator[Record]:
    schemas, channels = {}, {}
    with path.open("rb") as file:
        for record in StreamReader(file).records:
            if isinstance(record, Schema):
                schemas[record.id] = record.name
            elif isinstance(record, Channel):
                channels[record.id] = record.topic, schemas.get(record.schema_id, "")
            elif isinstance(record, Message):
                yield Record(*channels[record.channel_id], record.log_time, record.data)


def _sqlite(path: Path) -> Iterator[Record]:
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
        database.execute("PRAGMA writable_schema = ON")  # or a file shorter than its header says is not opened at all
        topics = {key: (name, kind) for key, name, kind in database.execute("SELECT id, name, type FROM topics")}
        for key, time_ns, data in database.execute("SELECT topic_id, timestamp, data FROM messages ORDER BY id"):
            yield Record(*topics[key], time_ns, data)


def _block(file: IO[bytes]) -> bytes:
    (length,) = struct.unpack("<I", file.read(4))
    if len(data := file.read(length)) < length:
        raise EOFError
    return data


def _fields(block: bytes) -> dict[bytes, bytes]:
    file, fields = io.BytesIO(block), {}
    while file.tell() < len(block):
        name, _, value = _block(file).partition(b"=")
        fields[name] = value
    return fields


def _ros1(file: IO[bytes], connections: dict[bytes, tuple[str, str]]) -> Iterator[Record]:
    while file.read(1):
        file.seek(-1, io.SEEK_CUR)
        header = _fields(_block(file))
        if header[b"op"] == b"\x05" and header[b"compression"] == b"none":
            file.read(4)  # the chunk's records follow in line, so those of an unfinished chunk are read too
            continue
        data = _block(file)
        if header[b"op"] == b"\x05":
            unpack = bz2.decompress if header[b"compression"] == b"bz2" else lz4.frame.decompress
            yield from _ros1(io.BytesIO(unpack(data)), connections)
        elif header[b"op"] == b"\x07":
            connections[header[b"conn"]] = header[b"topic"].decode(), full_name(_fields(data)[b"type"].decode())
        elif header[b"op"] == b"\x02":
            seconds, nanoseconds = struct.unpack("<II", header[b"time"])
            yield Record(*connections[header[b"conn"]], seconds * 10**9 + nanoseconds, data)
