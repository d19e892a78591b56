"""Compressed video, live."""

from itertools import count

import av
import pytest

pytest.importorskip("rclpy")

from traffic3d_ros.client import NODE_COMMAND, frame_header, running_node
from traffic3d_ros.messages import new

GRAPH = "traffic3d/scene_graph"


@pytest.mark.parametrize(
    ("topic", "kind", "field"),
    [
        ("image", "sensor_msgs/CompressedImage", "format"),
        ("image/compressed", "sensor_msgs/CompressedImage", "format"),
        ("image/ffmpeg", "ffmpeg_image_transport_msgs/FFMPEGPacket", "encoding"),
    ],
)
def test_h264_is_taken_under_the_images_own_name_or_beside_a_silent_raw_topic(shot, topic, kind, field):
    pytest.importorskip(kind.partition("/")[0])
    codec, numbers = av.CodecContext.create("libx264", "w"), count()
    codec.height, codec.width, codec.pix_fmt = *shot.rgb.shape[:2], "yuv420p"
    codec.options = {"tune": "zerolatency", "preset": "ultrafast", "g": "10"}
    packets = [bytes(codec.encode(av.VideoFrame.from_ndarray(shot.rgb, format="rgb24"))[0]) for _ in range(10)]
    with running_node([*NODE_COMMAND, "-p", "fov_deg:=75"]) as client:
        client.listen(GRAPH, "traffic3d_ros/SceneGraph")
        if topic != "image":
            client.advertise("image", "sensor_msgs/Image")
        images = client.advertise(topic, kind)

        def is_answered():
            number = next(numbers) + 3  # as for one who joins between two key frames
            images.publish(new(kind, header=frame_header(number), data=packets[number % 10], **{field: "h264"}))
            return GRAPH in client.latest and client.latest[GRAPH].header.stamp.nanosec

        client.wait_for("the scene of a frame that is not a key frame", is_answered)
        assert "car" in {node.label for node in client.latest[GRAPH].nodes}
