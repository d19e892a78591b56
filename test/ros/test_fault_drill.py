"""What may go wrong on a vehicle, against the live node. Set DRILL_MESSAGES=10000 for the full drill."""

import json
import os
import time
from functools import partial

import cv2
import numpy as np
import pytest

pytest.importorskip("rclpy")

from rclpy.qos import qos_profile_sensor_data

from traffic3d_core.io.images import encode_image
from traffic3d_core.io.messages.camera import image_message, info_message
from traffic3d_core.io.messages.graph import graph_from_message
from traffic3d_core.io.messages.points import xyz_from_message
from traffic3d_ros.client import NODE_COMMAND, WORLD_COMMAND, frame_header, running_node
from traffic3d_ros.messages import message_type, new

GRAPH, WORLD_GRAPH = "traffic3d/scene_graph", "traffic3d/world/scene_graph"
MESSAGES = int(os.environ.get("DRILL_MESSAGES", "300"))
ODD_NUMBERS = [0.0, -1.0, 1e-30, 1.5, 90.0, 1e4, 1e30, np.nan, np.inf]
ODD_SIZES = [0, 1, 2, 3, 7, 104, 208, 832, 70_000, 2**32 - 1]
ENCODINGS = ["", "rgb8", "mono16", "32FC1", "16UC1", "bayer_rggb8", "yuyv", "nv21", "nv24", "bgra16", "é%s{}"]


def odd_image(rng, rgb):
    message = image_message(new, frame_header(int(rng.integers(100))), rgb)
    for field in rng.choice(["width", "height", "step", "encoding", "data"], rng.integers(1, 4)):
        odd = {"encoding": str(rng.choice(ENCODINGS)), "data": message.data[: rng.integers(len(message.data) + 1)]}
        setattr(message, field, odd.get(field, int(rng.choice(ODD_SIZES))))
    return message


def odd_compressed(rng, rgb):
    data = np.frombuffer(encode_image(rgb, rng.choice([".jpg", ".png", ".tif", ".bmp"])), np.uint8).copy()
    data[rng.integers(rng.choice([40, len(data)]), size=rng.integers(1, 6))] = rng.integers(256)
    kind, length = (
        str(rng.choice(["", "jpeg", "bayer_bggr8; jpeg", "16UC1; compressedDepth"])),
        rng.choice([len(data), rng.integers(len(data))]),
    )
    return new("sensor_msgs/CompressedImage", header=frame_header(0), format=kind, data=data[:length].tobytes())


def odd_info(rng, camera):
    message = info_message(new, frame_header(0), camera)
    for field in rng.choice(
        ["k", "p", "d", "distortion_model", "width", "height", "binning_x", "roi"], rng.integers(1, 4)
    ):
        if field in ("k", "p"):
            getattr(message, field)[rng.integers(9, size=3)] = rng.choice(ODD_NUMBERS)
        elif field == "roi":
            message.roi.x_offset, message.roi.width, message.roi.height = rng.choice(ODD_SIZES, 3).tolist()
        else:
            odd = {
                "d": rng.choice(ODD_NUMBERS, rng.integers(9)).tolist(),
                "distortion_model": str(rng.choice(["", "equidistant", "omni"])),
            }
            setattr(message, field, odd.get(field, int(rng.choice(ODD_SIZES))))
    return message


def test_the_nodes_live_stay_finite_and_give_the_right_scene_after_each_fault(tmp_path, pipeline, shot, camera):
    small, rng, published = cv2.resize(shot.rgb, (208, 96), interpolation=cv2.INTER_AREA), np.random.default_rng(0), []
    command = [*NODE_COMMAND, "-p", "device:=cpu", "-p", "mount_pose:=[0.0, 0.0, 0.0]"]
    with (tmp_path / "log").open("wb") as log, running_node(command, log) as client:
        world = client.start(WORLD_COMMAND, log)
        for topic in (GRAPH, WORLD_GRAPH):
            client.listen(topic, "traffic3d_ros/SceneGraph")
        checks = {
            **dict.fromkeys(
                (GRAPH, WORLD_GRAPH),
                ("traffic3d_ros/SceneGraph", lambda m: bool(json.dumps(graph_from_message(m), allow_nan=False))),
            ),
            **dict.fromkeys(
                ("traffic3d/points", "traffic3d/obstacles", "traffic3d/world/map"),
                ("sensor_msgs/PointCloud2", lambda m: np.isfinite(xyz_from_message(m)).all()),
            ),
        }
        for topic, (kind, is_finite) in checks.items():
            client.node.create_subscription(
                message_type(kind), topic, lambda m, check=is_finite: published.append(check(m)), 10
            )
        infos = client.advertise("camera_info", "sensor_msgs/CameraInfo")

        def check(publisher, rgb, camera, index):
            """A good frame at a time that follows no other, so that its scene is the untracked one."""
            header = frame_header(index)
            image = image_message(new, header, rgb)
            if "compressed" in publisher.topic_name:
                image = new("sensor_msgs/CompressedImage", header=header, format="png", data=encode_image(rgb, ".png"))
            infos.publish(info_message(new, header, camera))
            infos.wait_for_all_acked()
            time.sleep(0.1)
            client.exchange(lambda: publisher.publish(image), header, [GRAPH])
            centres = [node["center"] for node in graph_from_message(client.latest[GRAPH])["nodes"]]
            np.testing.assert_allclose(centres, pipeline(rgb, camera).primitives.center, atol=2e-3)

        images = client.advertise("image", "sensor_msgs/Image")
        check(images, shot.rgb, camera, 5000)
        check(images, shot.rgb, camera, 1000)  # the bag loops
        check(images, shot.rgb, type(camera)(832, 384, 700, 700, 400, 190), 1001)  # the calibration changes
        client.node.destroy_publisher(images)  # the camera dies, and returns with another size and QoS
        images = client.advertise("image", "sensor_msgs/Image", qos_profile_sensor_data)
        check(images, small, camera.resized(208, 96), 1002)

        for topic, kind, odd in (
            ("image", "Image", odd_image),
            ("image/compressed", "CompressedImage", odd_compressed),
        ):
            client.node.destroy_publisher(images)
            images = client.advertise(topic, f"sensor_msgs/{kind}")
            for index in range(MESSAGES // 4):
                infos.publish(odd_info(rng, camera))
                images.publish(odd(rng, small))
                pause_until = time.monotonic() + 0.004  # so that most are looked at before a newer one comes
                client.wait_for("a pause", lambda until=pause_until: time.monotonic() > until, spin_s=0.002)
                if index % 50 == 49:
                    check(images, shot.rgb, camera, 10_000 + 100 * index)
            check(images, shot.rgb, camera, 2000 + 1000 * len(topic))
        for index in range(3):  # the world goes on too
            header = frame_header(10**6 + index)
            image = new("sensor_msgs/CompressedImage", header=header, format="png", data=encode_image(shot.rgb, ".png"))
            client.exchange(partial(images.publish, image), header, [GRAPH])
        client.wait_for(
            "the world", lambda: WORLD_GRAPH in client.latest and client.latest[WORLD_GRAPH].header.stamp.sec > 10**5
        )
    assert client.process.returncode == world.returncode == 0
    assert len(published) > 10
    assert all(published)
    assert "Traceback" not in (tmp_path / "log").read_text()
