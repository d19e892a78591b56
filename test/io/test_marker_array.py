import numpy as np
import pytest

from traffic3d_core.io.bags.types import new, serialize
from traffic3d_core.io.messages.marker_array import DELETE_ALL, Marker, marker_array
from traffic3d_core.io.messages.transforms import header_message, pose, vector

MARKERS = [
    Marker(action=DELETE_ALL),
    Marker("names", 7, 9, (0.0, 0.0, 0.7), (255, 70, 0), 0.5, (1.0, 2.0, 3.0, 0.0, 0.6, 0.0, 0.8), text="côté\nblank"),
    Marker("edges/near", 0, 5, (0.1, 0.0, 0.0), xyz=np.arange(12, dtype=np.float32).reshape(4, 3)),
    Marker("four", 2**31 - 1, 11, xyz=np.zeros((0, 3)), text="car"),
    Marker("m", 1, 11, xyz=np.ones((3, 3))),
]


def as_object(header, marker):
    return new(
        "visualization_msgs/Marker",
        header=header,
        ns=marker.namespace,
        id=marker.number,
        type=marker.kind,
        action=marker.action,
        pose=pose(new, marker.at[:3], marker.at[3:]),
        scale=vector(new, marker.scale),
        color=new("std_msgs/ColorRGBA", **dict(zip("rgb", np.divide(marker.rgb, 255), strict=True)), a=marker.alpha),
        points=[vector(new, xyz, "Point") for xyz in (() if marker.xyz is None else marker.xyz)],
        text=marker.text,
    )


@pytest.mark.parametrize("frame_id", ["", "a", "map", "base", "camera_optical"])
def test_markers_are_written_as_rosbags_writes_them(frame_id):
    header = header_message(new, 1_500_000_000, frame_id)
    kind, ours = serialize(marker_array(new, header, MARKERS))
    _, theirs = serialize(new(kind, markers=[as_object(header, marker) for marker in MARKERS]))
    assert bytes(ours).rstrip(b"\0") == bytes(theirs).rstrip(b"\0")
    assert 0 <= len(ours) - len(theirs) < 4  # the last marker is padded like the others
