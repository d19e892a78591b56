"""The installed node, in another process, over real DDS."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("rclpy")

from ament_index_python.packages import get_package_prefix
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import DescribeParameters, SetParameters
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from rclpy.serialization import deserialize_message
from scipy.spatial.transform import Rotation

from traffic3d_core import Pipeline, PipelineConfig
from traffic3d_core import classes as c
from traffic3d_core.cli.main import main
from traffic3d_core.io.bags.reader import Bag
from traffic3d_core.io.bags.types import typestore
from traffic3d_core.io.images import encode_image
from traffic3d_core.io.messages.camera import image_message, info_message, rgb_from_image
from traffic3d_core.io.messages.graph import graph_from_message
from traffic3d_core.io.messages.points import points_message, xyz_from_message
from traffic3d_ros.client import NODE_COMMAND, frame_header, running_node
from traffic3d_ros.diagnostics import ERROR, OK, WARN
from traffic3d_ros.messages import message_type, new

EXECUTABLE = str(Path(get_package_prefix("traffic3d_ros"), "lib/traffic3d_ros/pipeline_node"))
GRAPH, POINTS, MARKERS, OVERLAY = (f"traffic3d/{name}" for name in ("scene_graph", "points", "markers", "overlay"))
OUTPUTS = {
    GRAPH: "traffic3d_ros/SceneGraph",
    POINTS: "sensor_msgs/PointCloud2",
    MARKERS: "visualization_msgs/MarkerArray",
    OVERLAY: "sensor_msgs/Image",
    "/tf": "tf2_msgs/TFMessage",
    "/diagnostics": "diagnostic_msgs/DiagnosticArray",
}
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


@contextmanager
def started(tmp_path, *parameters, command=None):
    options = [part for parameter in ("device:=cpu", *parameters) for part in ("-p", parameter)]
    with (
        (tmp_path / "log").open("wb") as log,
        running_node(command or [EXECUTABLE, *NODE_COMMAND[3:], *options], log) as client,
    ):
        for topic, kind in OUTPUTS.items():
            client.listen(topic, kind)
        client.logged = lambda text: text in (tmp_path / "log").read_text()
        yield client
    assert "Traceback" not in (tmp_path / "log").read_text()


def latch_info(client, camera, topic="camera_info"):
    """Once, with another stamp than any image, and before the node can have subscribed."""
    publisher = client.node.create_publisher(message_type("sensor_msgs/CameraInfo"), topic, LATCHED)
    publisher.publish(info_message(new, frame_header(999), camera))


def play(client, publisher, rgb, index=0):
    header = frame_header(index)
    client.exchange(lambda: publisher.publish(image_message(new, header, rgb)), header, [GRAPH, POINTS, OVERLAY])
    client.wait_for("markers", lambda: MARKERS in client.latest and client.latest[MARKERS].markers[0].header == header)
    return client.latest


def diagnosed(client, text, level, meanwhile=lambda: None):
    """Waits for a status with this text, and gives its values."""

    def is_said():
        meanwhile()
        status = client.latest["/diagnostics"].status[0] if "/diagnostics" in client.latest else None
        return status and text in status.message and status.level == bytes([level])

    client.wait_for(f"the diagnostic {text!r}", is_said)
    return {pair.key: pair.value for pair in client.latest["/diagnostics"].status[0].values}


def set_parameter(client, name, value):
    """The reason, if it is refused."""
    parameters = [Parameter(name, value=value).to_parameter_msg()]
    (result,) = client.call("set_parameters", SetParameters, parameters=parameters).results
    return None if result.successful else result.reason


def xyz(vector):
    return [vector.x, vector.y, vector.z]


def test_it_publishes_the_scene_that_python_gives_and_then_clears_it(tmp_path, shot, camera, scene):
    with started(tmp_path, "view_frame:=view", "tracking:=false") as client:
        latch_info(client, camera)
        images = client.advertise("image", "sensor_msgs/Image")
        for index in range(3):  # by the last, every listener has been discovered
            latest = dict(play(client, images, shot.rgb, index))
        empty = play(client, images, np.zeros_like(shot.rgb), 3)
    assert client.process.returncode == 0

    graph, expected = graph_from_message(latest[GRAPH]), scene.to_dict()
    assert graph["ground"] == expected["ground"]
    for key in ("nodes", "edges"):
        for ours, theirs in zip(graph[key], expected[key], strict=True):
            assert ours == {name: pytest.approx(value, abs=1e-3) for name, value in theirs.items()}

    cloud = latest[POINTS]
    kinds = {6: "<u4", 7: "<f4"}
    layout = {field.name: (kinds[field.datatype], field.offset) for field in cloud.fields}
    points = np.frombuffer(cloud.data, np.dtype(layout))
    np.testing.assert_allclose(points["z"], scene.cloud.xyz[:, 2], atol=1e-3)
    assert set(points["rgb"][points["label"] == c.ROAD].view("<u4")) == {0x804080}
    assert rgb_from_image(latest[OVERLAY]).shape == shot.rgb.shape

    clear, *markers = latest[MARKERS].markers
    # RViz 2 clears only the namespace that is named.
    assert (clear.action, clear.ns, clear.header.frame_id) == (clear.DELETEALL, "", "camera_optical")
    outlines = [xyz(point) for marker in markers if marker.ns == "outlines" for point in marker.points]
    assert len(outlines) == 24 * sum(marker.ns == "names" for marker in markers) > 0
    assert len({(marker.ns, marker.id) for marker in [clear, *markers]}) == len(markers) + 1 > len(scene.nodes)
    ground, view = latest["/tf"].transforms
    assert (ground.header.frame_id, ground.child_frame_id, view.child_frame_id) == (
        "camera_optical",
        "camera_optical_ground",
        "view",
    )
    turn = Rotation.from_quat([*xyz(ground.transform.rotation), ground.transform.rotation.w])
    level = turn.inv().apply(scene.cloud.xyz[scene.cloud.label == c.ROAD] - xyz(ground.transform.translation))
    assert np.abs(level[:, 2]).max() < 1e-3
    assert level[:, 0].min() > 0

    assert (
        empty[GRAPH].has_ground,
        empty[GRAPH].nodes,
    ) == (False, [])
    assert [marker.ns for marker in empty[MARKERS].markers] == ["", "camera"]
    assert (empty[POINTS].width, len(empty[POINTS].fields)) == (0, 7)


def test_without_calibration_it_says_so_and_publishes_nothing_until_one_comes(tmp_path, shot, camera):
    with started(tmp_path) as client:
        images, infos = (
            client.advertise("image", "sensor_msgs/Image"),
            client.advertise("camera_info", "sensor_msgs/CameraInfo"),
        )

        def complains():
            infos.publish(new("sensor_msgs/CameraInfo", width=832, height=384))
            images.publish(image_message(new, frame_header(0), shot.rgb))
            return client.logged("camera_info has no valid camera matrix") and client.logged("no valid calibration on")

        client.wait_for("a complaint", complains)
        assert GRAPH not in client.latest
        infos.publish(info_message(new, frame_header(0), camera))
        assert play(client, images, shot.rgb, 1)[GRAPH].nodes


def test_a_bad_frame_is_dropped_and_the_newest_of_a_burst_is_answered(tmp_path, shot):
    with started(tmp_path, "fov_deg:=75", "mount_height_m:=1.5") as client:
        images = client.advertise("image", "sensor_msgs/Image")
        assert play(client, images, shot.rgb)[GRAPH].ground_height == 1.5
        images.publish(new("sensor_msgs/Image", width=64, height=64, step=192, encoding="rgb8"))
        client.wait_for("the cause", lambda: client.logged("dropped a frame (1 so far): a 64x64 rgb8 image needs"))
        for index in range(1, 30):
            images.publish(image_message(new, frame_header(index), shot.rgb))
        client.wait_for("the last frame", lambda: client.latest[GRAPH].header == frame_header(29))
        client.process.send_signal(signal.SIGTERM)
        assert client.process.wait(30) == 0


def test_it_follows_a_best_effort_compressed_camera_that_starts_later(tmp_path, shot):
    with started(tmp_path, "fov_deg:=75") as client:
        client.wait_for("the node", lambda: client.logged("ready"))
        images = client.advertise("image/compressed", "sensor_msgs/CompressedImage", qos_profile_sensor_data)
        message = new(
            "sensor_msgs/CompressedImage", header=frame_header(0), format="jpeg", data=encode_image(shot.rgb, ".jpg")
        )
        client.exchange(lambda: images.publish(message), message.header, [GRAPH])
        assert "car" in {node.label for node in client.latest[GRAPH].nodes}


@pytest.mark.parametrize(
    ("parameter", "cause"),
    [
        ("model:=/nowhere", "not a model folder"),
        ("calibration_file:=no.yaml", "does not exist"),
        ("points:=many", "type int"),
        ("min_score:=7.0", "min_score must be from 0.05 to 1.0"),
        ("qos_overrides./image.subscription.reliability:=sure", "reliable or best_effort"),
        ("mount_hieght_m:=1.5", "no parameter mount_hieght_m"),
    ],
)
def test_a_bad_parameter_gets_one_line(parameter, cause):
    result = subprocess.run([EXECUTABLE, "--ros-args", "-p", parameter], capture_output=True, text=True, timeout=60)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert cause in line


def test_the_demo_leaves_a_picture_a_cloud_and_a_graph(tmp_path, image_file):
    subprocess.run(
        [sys.executable, "-m", "traffic3d_ros.demo", image_file, "--fov", "75"], cwd=tmp_path, check=True, timeout=120
    )
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["demo.json", "demo.overlay.jpg", "demo.ply"]
    assert "car" in {node["label"] for node in json.loads((tmp_path / "out/demo.json").read_text())["nodes"]}


def test_the_launch_file_wires_topics_and_parameters(tmp_path, shot, camera):
    pytest.importorskip("launch_ros")
    (tmp_path / "params.yaml").write_text("/**:\n  ros__parameters:\n    mount_height_m: 2\n")
    arguments = [
        "namespace:={namespace}",
        "image_topic:=front/image_raw",
        f"params_file:={tmp_path}/params.yaml",
        "use_sim_time:=true",
    ]
    with started(
        tmp_path, command=["ros2", "launch", "-n", "traffic3d_ros", "pipeline.launch.py", *arguments]
    ) as client:
        latch_info(client, camera, "front/camera_info")
        assert (
            play(client, client.advertise("front/image_raw", "sensor_msgs/Image"), shot.rgb)[GRAPH].ground_height == 2
        )


def test_a_bag_played_through_the_node_gives_what_bag_to_bag_does(tmp_path, drive_bag, read_bag):
    main(["run", str(drive_bag), "--out", str(tmp_path), "--device", "cpu", "--no-tracking"])
    offline = read_bag(tmp_path / "drive_traffic3d")["/traffic3d/scene_graph"][-1]
    topics = ["-r", "image:=/camera/image_raw", "-r", "camera_info:=/camera/camera_info", "-p", "tracking:=false"]
    with started(tmp_path, command=[*NODE_COMMAND, *topics, "-p", "use_sim_time:=true", "-p", "device:=cpu"]) as client:
        client.wait_for("the node", lambda: client.logged("ready"))
        parameters = ["-p", f"bag:={drive_bag}", "-p", "wait_for:=/camera/image_raw"]
        with subprocess.Popen(
            [EXECUTABLE.replace("pipeline_node", "player_node"), "--ros-args", *parameters]
        ) as player:
            client.wait_for(
                "the last frame",
                lambda: GRAPH in client.latest and client.latest[GRAPH].header.stamp.nanosec == 300_000_000,
            )
        assert player.returncode == 0
        client.wait_for("simulated time", lambda: client.latest["/diagnostics"].header.stamp.sec == 1)
        diagnosed(client, "the bag has ended", WARN)
        assert not client.logged("ERROR")
    live = graph_from_message(client.latest[GRAPH])
    assert live == graph_from_message(offline)


def test_the_launch_file_plays_a_bag(tmp_path, drive_bag):
    pytest.importorskip("launch_ros")
    launch = [
        "ros2",
        "launch",
        "-n",
        "traffic3d_ros",
        "pipeline.launch.py",
        "namespace:={namespace}",
        f"bag:={drive_bag}",
    ]
    with started(tmp_path, command=launch) as client:
        client.wait_for("a scene", lambda: GRAPH in client.latest and client.logged("played"))
    assert "car" in {node.label for node in client.latest[GRAPH].nodes}


def test_ros_reads_the_bytes_and_agrees_with_the_type_hashes_of_our_bags(tmp_path, drive_bag):
    main(["run", str(drive_bag), "--out", str(tmp_path)])
    with Bag(tmp_path / "drive_traffic3d") as bag:
        last = {
            record.topic: deserialize_message(record.data, message_type(record.kind))
            for record in bag.records(bag.topics)
        }
    assert len(last[f"/{MARKERS}"].markers) > len(last[f"/{GRAPH}"].nodes) > 10
    description = Path(get_package_prefix("traffic3d_ros"), "share/traffic3d_ros/msg/SceneGraph.json")
    if description.exists():  # Humble has no type hashes
        assert typestore().hash_rihs01("traffic3d_ros/msg/SceneGraph") in description.read_text()


def test_sensor_msgs_py_reads_our_cloud(scene):
    point_cloud2 = pytest.importorskip("sensor_msgs_py.point_cloud2")
    points = point_cloud2.read_points(points_message(new, frame_header(0), scene.cloud))
    np.testing.assert_array_equal(np.column_stack([points[axis] for axis in "xyz"]), scene.cloud.xyz)
    np.testing.assert_array_equal(points["label"], scene.cloud.label)


def test_the_standard_outputs_agree_with_the_graph_in_a_right_cameras_frame(tmp_path, shot, camera):
    kinds = {
        "detections": "vision_msgs/Detection3DArray",
        "camera_info": "sensor_msgs/CameraInfo",
        "meshes": "traffic3d_ros/VehicleMeshes",
    }
    kinds |= dict.fromkeys(("labels", "depth"), "sensor_msgs/Image") | dict.fromkeys(
        ("obstacles", "free_ground"), "sensor_msgs/PointCloud2"
    )
    with started(tmp_path, "meshes:=true") as client:
        for name, kind in kinds.items():
            client.listen(f"traffic3d/{name}", kind)
        infos, images = (
            client.advertise("camera_info", "sensor_msgs/CameraInfo"),
            client.advertise("image", "sensor_msgs/Image"),
        )
        infos.publish(info_message(new, frame_header(0), camera, (0.5, 0, 0)))
        client.exchange(
            lambda: images.publish(image_message(new, frame_header(0), shot.rgb)),
            frame_header(0),
            [f"traffic3d/{name}" for name in kinds],
        )
        graph, markers = (play(client, images, shot.rgb, 1)[topic] for topic in (GRAPH, MARKERS))
        got = {name: client.latest[f"traffic3d/{name}"] for name in kinds}
    scene = Pipeline(PipelineConfig(device="cpu", meshes=True))(shot.rgb, camera)
    found = got["detections"].detections
    assert [(d.id, d.results[0].hypothesis.class_id, d.bbox.size) for d in found] == [
        (str(n.id), n.label, n.size) for n in graph.nodes[: scene.road_users]
    ]
    np.testing.assert_allclose(
        [xyz(d.bbox.center.position) for d in found], scene.primitives.center[: len(found)] + (0.5, 0, 0), atol=0.01
    )
    np.testing.assert_allclose(
        xyz_from_message(got["obstacles"]).mean(axis=0), scene.obstacles.mean(axis=0) + (0.5, 0, 0), atol=0.05
    )
    assert got["free_ground"].width == len(scene.free_ground) > 0
    assert (got["labels"].encoding, got["depth"].encoding, got["camera_info"].p[3]) == (
        "mono8",
        "32FC1",
        -0.5 * camera.fx,
    )
    np.testing.assert_array_equal(np.reshape(got["labels"].data, scene.labels.shape), scene.labels)
    np.testing.assert_allclose(
        np.frombuffer(got["depth"].data, "<f4").reshape(scene.depth.shape), scene.depth, rtol=1e-3
    )
    assert (
        [len(marker.points) for marker in markers.markers if marker.ns == "meshes"]
        == [len(got["meshes"].faces)] * len(got["meshes"].meshes)
        != []
    )
    assert "edges/ahead_of" in {marker.ns for marker in markers.markers}


def test_parameters_change_between_frames_and_a_bad_one_is_refused_with_its_reason(tmp_path, shot):
    with started(tmp_path, "fov_deg:=75") as client:
        images = client.advertise("image", "sensor_msgs/Image")
        play(client, images, shot.rgb)
        for index, point in enumerate(("fast", "accurate", "auto", "fast"), start=1):
            images.publish(image_message(new, frame_header(index), shot.rgb))  # once only, so it must not be lost
            assert set_parameter(client, "operating_point", point) is None
            client.wait_for("that frame", lambda index=index: client.latest[GRAPH].header == frame_header(index))
        for name, value in (("mount_height_m", 2), ("mount_pose", [1.0, 0.0, 180.0])):
            assert set_parameter(client, name, value) is None
        assert play(client, images, shot.rgb, 99)[GRAPH].ground_height == 2
        client.latest.pop("/diagnostics", None)
        values = diagnosed(client, "stale input", ERROR)
        assert (values["operating_point"], values["frames_dropped_as_unusable"]) == ("fast", "0")
        assert "ONNX Runtime" in values["backend"]
        for name, value, cause in [
            ("operating_point", "best", "fast or balanced or accurate or auto"),
            ("points", 5, "range"),
            ("min_score", "high", "type float"),
            ("mount_pose", [1.0], "[x, y, yaw]"),
            ("calibration_file", "front.yaml", "not both"),
            ("threads", 1, "only at start-up"),
        ]:
            assert cause in set_parameter(client, name, value)
        (described,) = client.call("describe_parameters", DescribeParameters, names=["min_score"]).descriptors
        assert (described.floating_point_range[0].from_value, bool(described.description)) == (0.05, True)


def test_a_lifecycle_manager_takes_it_through_every_state(tmp_path, shot):
    with started(tmp_path, "fov_deg:=75", "autostart:=false", "model:=/nowhere") as client:

        def change(transition):
            is_done = client.call("change_state", ChangeState, transition=Transition(id=transition)).success
            return is_done, client.call("get_state", GetState).current_state.label

        diagnosed(client, "waiting to be configured", WARN)
        assert change(Transition.TRANSITION_CONFIGURE) == (False, "unconfigured")
        diagnosed(client, "/nowhere is not a model folder", ERROR)
        assert client.logged("not a model folder")
        assert set_parameter(client, "model", "") is None
        for index in range(2):
            assert change(Transition.TRANSITION_CONFIGURE) == (True, "inactive")
            assert change(Transition.TRANSITION_ACTIVATE) == (True, "active")
            assert change(Transition.TRANSITION_CONFIGURE) == (False, "active")
            images = client.advertise("image", "sensor_msgs/Image")
            assert play(client, images, shot.rgb, index)[GRAPH].nodes
            assert change(Transition.TRANSITION_DEACTIVATE) == (True, "inactive")
            client.wait_for("it to unsubscribe", lambda images=images: not images.get_subscription_count())
            assert change(Transition.TRANSITION_CLEANUP) == (True, "unconfigured")
    assert client.process.returncode == 0


def test_diagnostics_say_why_nothing_comes_out(tmp_path, shot, camera):
    command = [*NODE_COMMAND, "-p", "qos_overrides.{namespace}/image.subscription.reliability:=reliable"]
    with started(tmp_path, command=command) as client:
        diagnosed(client, f"no image on {client.node.get_namespace()}/image or", ERROR)
        diagnosed(client, "no valid calibration on", ERROR)
        unheard = client.node.create_publisher(message_type("sensor_msgs/Image"), "image", qos_profile_sensor_data)
        diagnosed(client, "incompatible QoS", ERROR)
        client.node.destroy_publisher(unheard)
        latch_info(client, camera)
        images, frames = client.advertise("image", "sensor_msgs/Image"), iter(range(10_000))
        diagnosed(client, "covered or blinded", ERROR, lambda: play(client, images, 0 * shot.rgb, next(frames)))
        assert not client.latest[GRAPH].has_ground
        values = diagnosed(client, "running", OK, lambda: play(client, images, shot.rgb, next(frames)))
        assert "no odometry on" in values["velocity"]
        assert float(values["latency_median_ms"]) > 0
        images.publish(image_message(new, frame_header(0), shot.rgb[:200]))
        diagnosed(client, "dropped the last frame: image is 832x200", ERROR)
        assert client.latest[GRAPH].header != frame_header(0)


def test_a_failure_in_inference_is_reported_and_the_next_frame_is_tried(tmp_path, shot):
    code = (
        "from traffic3d_core import Pipeline; from traffic3d_ros.pipeline_node import main; see = Pipeline.observe\n"
        "Pipeline.observe = lambda self, frame: see(self, frame) if frame.rgb.any() else 1 / 0\nmain()"
    )
    with running_node(
        [sys.executable, "-c", code, *NODE_COMMAND[3:], "-p", "fov_deg:=75"], subprocess.DEVNULL
    ) as client:
        for topic, kind in OUTPUTS.items():
            client.listen(topic, kind)
        images, failing = (
            client.advertise("image", "sensor_msgs/Image"),
            image_message(new, frame_header(0), 0 * shot.rgb),
        )
        diagnosed(client, "the pipeline failed: ZeroDivisionError", ERROR, lambda: images.publish(failing))
        assert GRAPH not in client.latest
        assert play(client, images, shot.rgb, 1)[GRAPH].nodes


def test_one_launch_starts_a_node_for_each_camera(tmp_path, shot, camera):
    pytest.importorskip("launch_ros")
    arguments = ["namespace:={namespace}", "cameras:=front,rear", "image_topic:=image_raw"]
    with started(
        tmp_path, command=["ros2", "launch", "-n", "traffic3d_ros", "pipeline.launch.py", *arguments]
    ) as client:
        for name in ("front", "rear"):
            client.listen(f"{name}/{GRAPH}", OUTPUTS[GRAPH])
            latch_info(client, camera, f"{name}/camera_info")
            images, image = (
                client.advertise(f"{name}/image_raw", "sensor_msgs/Image"),
                image_message(new, frame_header(0, name), shot.rgb),
            )
            client.exchange(partial(images.publish, image), image.header, [f"{name}/{GRAPH}"])
            assert client.latest[f"{name}/{GRAPH}"].nodes


def test_odometry_and_tf_static_give_ids_that_hold_and_velocity_over_the_ground(tmp_path, drive_bag):
    with Bag(drive_bag) as bag, started(tmp_path, "fov_deg:=80") as client:
        by_topic = {
            topic: [deserialize_message(r.data, message_type(r.kind)) for r in bag.records([topic])]
            for topic in bag.topics
        }
        images, odometry = client.advertise("image", "sensor_msgs/Image"), client.advertise("odom", "nav_msgs/Odometry")
        (first, *rest), graphs = by_topic["/camera/image_raw"], []

        def send_first():
            odometry.publish(by_topic["/odom"][0])
            images.publish(first)

        diagnosed(client, "/tf_static does not join base_link to 'camera_optical'", WARN, send_first)
        client.advertise("/tf_static", "tf2_msgs/TFMessage", LATCHED).publish(by_topic["/tf_static"][0])
        for message in by_topic["/odom"][1:]:
            odometry.publish(message)
        client.wait_for(
            "the mounting",
            lambda: (
                images.publish(first) or (GRAPH in client.latest and client.latest[GRAPH].nodes[0].velocity_kind == 2)
            ),
        )
        for image in rest:
            client.exchange(partial(images.publish, image), image.header, [GRAPH])
            graphs.append({node.id: node for node in client.latest[GRAPH].nodes if node.velocity_kind})
    assert {node.velocity_kind for node in graphs[-1].values()} == {2}
    assert len(graphs[0].keys() & graphs[-1].keys()) >= 3
