"""The world's node and its cameras' nodes, as separate processes over real DDS."""

import json
import signal
from functools import partial

import numpy as np
import pytest

pytest.importorskip("rclpy")

from rclpy.qos import DurabilityPolicy, QoSProfile

from traffic3d_core.geometry.poses import rigid
from traffic3d_core.io.messages.camera import image_message
from traffic3d_core.io.messages.odometry import odometry_message
from traffic3d_core.io.messages.transforms import transform_message
from traffic3d_core.simulation.drives import make_rig
from traffic3d_ros import rig_demo
from traffic3d_ros.client import NODE_COMMAND, WORLD_COMMAND, frame_header, running_node
from traffic3d_ros.diagnostics import ERROR
from traffic3d_ros.messages import message_type, new

GRAPH, GRID, MARKERS = (f"traffic3d/world/{name}" for name in ("scene_graph", "grid", "markers"))
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
_SIMULATED_TIME = "-p", "use_sim_time:=true"
RIG = make_rig("two")


def camera_command(name, *more):
    options = ["-p", "fov_deg:=75", "-p", "device:=cpu", "-p", "threads:=1", "-r", "odom:={namespace}/odom", *more]
    return [*NODE_COMMAND[:-1], f"__ns:={{namespace}}/{name}", *options]


def listen(client):
    kinds = "traffic3d_ros/SceneGraph", "nav_msgs/OccupancyGrid", "visualization_msgs/MarkerArray"
    for topic, kind in zip((GRAPH, GRID, MARKERS), kinds, strict=True):
        client.listen(topic, kind)
    said = []

    def keep(message):
        said.extend((status.level[0], status.message) for status in message.status if status.name.endswith("world"))

    client.node.create_subscription(message_type("diagnostic_msgs/DiagnosticArray"), "/diagnostics", keep, 10)
    return said


def free_x(client):
    """How far ahead of the grid's middle each free cell lies."""
    grid = client.latest[GRID]
    column = np.nonzero(np.reshape(grid.data, (grid.info.height, grid.info.width)) == 0)[1]
    return (column - grid.info.width / 2) * grid.info.resolution


def test_two_cameras_make_one_world_and_it_goes_on_when_one_dies(shot):
    # On simulated time, so that a slow machine does not make the cameras fall silent.
    with running_node([*WORLD_COMMAND, "-p", "cameras:=front,rear", *_SIMULATED_TIME]) as client:
        _, rear = (client.start(camera_command(each.name)) for each in RIG)
        said, clock = listen(client), iter(range(10_000))
        images = {each.name: client.advertise(f"{each.name}/image", "sensor_msgs/Image") for each in RIG}
        odometry = client.advertise("odom", "nav_msgs/Odometry")
        for name in images:
            client.listen(f"{name}/traffic3d/camera_info", "sensor_msgs/CameraInfo")

        def drive(names, is_done):
            """One more frame of each camera, and then whether something holds."""
            index = next(clock)
            odometry.publish(
                odometry_message(new, frame_header(index, "odom"), "base_link", rigid(np.eye(3), (100, 0, 0)))
            )
            for name in names:
                image = image_message(new, frame_header(index, name), shot.rgb)
                client.exchange(partial(images[name].publish, image), image.header, [f"{name}/traffic3d/camera_info"])
            return is_done()

        def until(names, what, is_done):
            client.wait_for(what, partial(drive, names, is_done), 60)

        until(images, "a complaint", lambda: said and "does not join base_link to 'rear'" in said[-1][1])
        assert GRAPH not in client.latest
        mounts = [(each.name, each.base_from_camera[:3, :3], each.base_from_camera[:3, 3]) for each in RIG]
        links = [transform_message(new, frame_header(0, "base_link"), *mount) for mount in mounts]
        client.advertise("/tf_static", "tf2_msgs/TFMessage", LATCHED).publish(
            new("tf2_msgs/TFMessage", transforms=links)
        )
        until(
            images,
            "both sides",
            lambda: {GRID, GRAPH} < set(client.latest) and np.ptp([0, *np.sign(free_x(client))]) == 2,
        )
        until(images, "all to be well", lambda: said[-1][1] == "running")
        graph, grid = client.latest[GRAPH], client.latest[GRID]
        assert (graph.header.frame_id, grid.header.frame_id) == ("base_link", "odom")
        assert grid.info.origin.position.x == pytest.approx(70, abs=0.3)
        assert len({node.id for node in graph.nodes}) == len(graph.nodes)
        assert set(np.sign([node.pose.pose.position.x for node in graph.nodes])) == {-1, 1}

        rear.send_signal(signal.SIGKILL)
        until(["front"], "its name", lambda: said[-1][0] == ERROR and "rear is silent" in said[-1][1])
        until(["front"], "its sector", lambda: len(free_x(client)) and free_x(client).min() > 0)
        until(["front"], "its marker", lambda: "rear\nsilent" in [each.text for each in client.latest[MARKERS].markers])
        ticks, seconds = client.advertise("/clock", "rosgraph_msgs/Clock"), iter(range(100, 100_000))

        def tick():
            ticks.publish(new("rosgraph_msgs/Clock", clock=new("builtin_interfaces/Time", sec=next(seconds))))
            return True

        for _ in range(10):
            drive(["front"], tick)
        client.wait_for("nothing to be free once the front is silent too", lambda: tick() and not len(free_x(client)))
    assert client.process.returncode == 0


def test_one_camera_with_a_mount_pose_takes_the_vehicles_pose_from_tf(shot):
    with running_node(
        [*WORLD_COMMAND, "-p", "cameras:=rear", "-p", "publish_tf:=true", "-p", "grid_m:=40", *_SIMULATED_TIME]
    ) as client:
        client.start(camera_command("rear", "-p", "mount_pose:=[-1.0, 0.0, 180.0]"))
        listen(client)
        images, tf = client.advertise("rear/image", "sensor_msgs/Image"), client.advertise("/tf", "tf2_msgs/TFMessage")
        client.listen("rear/traffic3d/camera_info", "sensor_msgs/CameraInfo")
        clock = iter(range(10_000))

        def is_placed():
            link = transform_message(
                new, frame_header(index := next(clock), "odom"), "base_link", np.eye(3), np.full(3, 50.0)
            )
            tf.publish(new("tf2_msgs/TFMessage", transforms=[link]))
            image = image_message(new, frame_header(index), shot.rgb)
            client.exchange(partial(images.publish, image), image.header, ["rear/traffic3d/camera_info"])
            return GRID in client.latest and client.latest[GRID].info.origin.position.x > 0 and len(free_x(client))

        client.wait_for("a grid", is_placed, 60)
        assert client.latest[GRID].info.origin.position.y == pytest.approx(30, abs=0.3)
        assert free_x(client).max() < -2


def test_the_demo_shows_a_rig(tmp_path, monkeypatch):
    monkeypatch.setattr(rig_demo, "_FRAMES", 4)
    rig_demo.rig_demo("two", tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["demo.map.ply", "demo.world.jpg", "demo.world.json"]
    assert "car" in {node["label"] for node in json.loads((tmp_path / "demo.world.json").read_text())["nodes"]}
