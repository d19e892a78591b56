import sqlite3
from contextlib import closing

import av
import numpy as np
import pytest
from rosbags.rosbag2 import StoragePlugin, Writer

from traffic3d_core import Traffic3DError
from traffic3d_core.io.bags.camera import BagCamera
from traffic3d_core.io.bags.reader import Bag
from traffic3d_core.io.bags.types import new, serialize, typestore
from traffic3d_core.io.calibration_files import CameraOptions
from traffic3d_core.io.messages.camera import image_message
from traffic3d_core.io.messages.transforms import header_message, stamp_ns

TIMES_NS = [5 * 10**9 + index * 10**8 for index in range(12)]
SHADES = [20 * index + 10 for index in range(12)]


def write_bag(path, messages, storage=StoragePlugin.MCAP):
    with Writer(path, version=8, storage_plugin=storage) as writer:
        connection = writer.add_connection("/front/video", messages[0].__msgtype__, typestore=typestore())
        for time_ns, message in zip(TIMES_NS, messages, strict=False):
            writer.write(connection, time_ns, serialize(message)[1])
    return path


def raw(stamps_ns=TIMES_NS, shape=(64, 64, 3)):
    return [
        image_message(new, header_message(new, time_ns, "front"), np.full(shape, shade, np.uint8))
        for time_ns, shade in zip(stamps_ns, SHADES, strict=True)
    ]


def read(path):
    """The shade of each frame by its stamp, how many were dropped, and the damage."""
    shades, dropped = {}, 0
    with Bag(path) as bag:
        for image in BagCamera(bag, CameraOptions(fov=70)):
            try:
                frame = image.decode()
                shades[stamp_ns(frame.header)] = round(frame.rgb.mean(), -1)
            except Traffic3DError:
                dropped += 1
    return shades, dropped, bag.damage


def packets(encoder, kind, form, b_frames=0):
    codec = av.CodecContext.create(encoder, "w")
    codec.width, codec.height, codec.pix_fmt = 64, 64, "yuv420p"
    settings = f"keyint=4:min-keyint=4:scenecut=0:open-gop=0:bframes={b_frames}:repeat-headers=1"
    settings += ":b-adapt=0" if encoder == "libx264" else ":log-level=none:pools=none"
    codec.options = {f"{encoder.removeprefix('lib')}-params": settings}
    frames = [av.VideoFrame.from_ndarray(np.full((64, 64, 3), shade, np.uint8), format="rgb24") for shade in SHADES]
    for packet in [packet for frame in (*frames, None) for packet in codec.encode(frame)]:
        header, data = header_message(new, TIMES_NS[packet.pts], "front"), np.frombuffer(bytes(packet), np.uint8)
        fields = {"timestamp": header.stamp, "frame_id": "front"} if "foxglove" in kind else {"header": header}
        yield new(kind, data=data, **fields, **{"encoding" if "FFMPEG" in kind else "format": form})


WHOLE = dict(zip(TIMES_NS, SHADES, strict=True)), 0, ""


@pytest.mark.parametrize(
    "case",
    [
        ("libx264", "sensor_msgs/CompressedImage", "h264"),
        ("libx265", "sensor_msgs/CompressedImage", "H265"),
        ("libx264", "ffmpeg_image_transport_msgs/FFMPEGPacket", "libx264", 2),
        ("libx265", "ffmpeg_image_transport_msgs/FFMPEGPacket", "hevc;yuv420p;bgr8;rgb8", 2),
        ("libx264", "foxglove_msgs/CompressedVideo", "h264"),
    ],
)
def test_each_frame_of_a_video_topic_has_its_own_stamp(tmp_path, case):
    assert read(write_bag(tmp_path / "bag", list(packets(*case)))) == WHOLE


@pytest.mark.parametrize("encoder", ["libx264", "libx265"])
def test_video_that_is_joined_late_starts_at_its_next_key_frame(tmp_path, encoder):
    messages = list(packets(encoder, "sensor_msgs/CompressedImage", encoder))[1:]
    messages[6].data = np.zeros(9, np.uint8)
    shades, dropped, _ = read(write_bag(tmp_path / "bag", messages))
    assert (shades, dropped) == ({TIMES_NS[index]: SHADES[index] for index in (4, 5, 6, 8, 9, 10, 11)}, 4)


@pytest.mark.parametrize("stamp_ns", [0, 77])
def test_stamps_that_do_not_advance_give_way_to_the_times_of_recording(tmp_path, caplog, stamp_ns):
    assert read(write_bag(tmp_path / "bag", raw([stamp_ns] * 12))) == WHOLE
    assert "stamps do not advance" in caplog.text


def test_the_storage_is_believed_over_metadata_and_needs_no_schema(tmp_path):
    path = write_bag(tmp_path / "bag", raw(), StoragePlugin.SQLITE3)
    qos = (
        "- {history: 1, depth: 5, reliability: 2, durability: 2, liveliness: 1, avoid_ros_namespace_conventions: false"
    )
    qos += "".join(f", {name}: {{sec: 0, nsec: 0}}" for name in ("deadline", "lifespan", "liveliness_lease_duration"))
    for change in (f"topics SET offered_qos_profiles = '{qos}}}'", "message_definitions SET encoding = 'unknown'"):
        with closing(sqlite3.connect(path / "bag.db3")) as database, database:
            database.execute(f"UPDATE {change}")
        assert read(path) == WHOLE
    (file := write_bag(tmp_path / "other", raw()) / "other.mcap").write_bytes(
        file.read_bytes().replace(b"ros2msg", b"unknown")
    )
    assert read(file.parent) == WHOLE


def test_a_damaged_chunk_costs_only_its_own_frames(tmp_path):
    file = write_bag(tmp_path / "bag", raw(shape=(600, 600, 3))) / "bag.mcap"
    data = bytearray(file.read_bytes())
    at = data.index(bytes([SHADES[5]]) * 1000)
    data[at - 120 : at] = b"\xff" * 120
    file.write_bytes(data)
    shades, _, damage = read(file.parent)
    assert shades == {time_ns: shade for time_ns, shade in WHOLE[0].items() if shade != SHADES[5]}
    assert "is damaged" in damage
