"""`traffic3d run --rig`, and the world's messages."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import av
import numpy as np
import pytest
from mcap.reader import make_reader
from plyfile import PlyData

from traffic3d_core import Traffic3DError, World
from traffic3d_core import classes as c
from traffic3d_core.cli.main import main
from traffic3d_core.io.bags.reader import Bag
from traffic3d_core.io.bags.types import new, serialize, typestore
from traffic3d_core.io.bags.writer import BagWriter
from traffic3d_core.io.messages.autoware import tracked_objects_message
from traffic3d_core.io.messages.evidence import evidence_from_message, evidence_message
from traffic3d_core.io.messages.transforms import header_message
from traffic3d_core.simulation.drives import make_rig, simulated_drive
from traffic3d_core.wireframes.surveys.drives import read_drive
from traffic3d_core.wireframes.surveys.survey import SurveyOptions

FRONT, REAR = make_rig("two")


@pytest.fixture(scope="module")
def rig_bag(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bags") / "rig"
    main(f"bag simulation --out {folder} --frames 4 --seed 3 --rig two --mount-heights 1.6 1.4 --pitches 0 4".split())
    return folder


def copied(source, target, keep):
    with Bag(source) as bag, BagWriter(target) as writer:
        for record in filter(keep, bag.records(bag.topics)):
            writer.write(record.time_ns, [(record.topic, (record.kind, memoryview(record.data)))])
    return target


def test_a_rigs_bag_gives_one_world_and_keeps_what_a_viewer_needs(rig_bag, tmp_path, read_bag):
    main(f"run {rig_bag} --rig --out {tmp_path} --device cpu".split())
    with next((tmp_path / "rig_traffic3d").glob("*.mcap")).open("rb") as file:
        counts = Counter(channel.topic for _, channel, _ in make_reader(file, validate_crcs=True).iter_messages())
    each_round = [f"/traffic3d/world/{name}" for name in ("scene_graph", "detections", "grid", "pose", "markers")]
    assert counts == dict.fromkeys([*each_round, "/odom"], 4) | {"/tf": 5, "/tf_static": 1, "/traffic3d/world/map": 1}
    bag = read_bag(tmp_path / "rig_traffic3d")
    graph, grid, link = bag[each_round[0]][-1], bag[each_round[2]][-1], bag["/tf"][-1].transforms[0]
    assert (graph.header.frame_id, graph.header.stamp.nanosec, grid.header.frame_id) == ("base_link", 3 * 10**8, "odom")
    assert (link.header.frame_id, link.child_frame_id) == ("odom", "base_link")
    assert link.transform.translation.x == pytest.approx(2.4)
    assert graph.nodes
    free_x = grid.info.origin.position.x + np.nonzero(grid.data.reshape(300, 300) == 0)[1] * grid.info.resolution
    assert free_x.min() < -5 < 8 < free_x.max()  # only the rear camera has seen behind the start
    points = PlyData.read(tmp_path / "rig.map.ply")["vertex"]
    assert len(points) == bag["/traffic3d/world/map"][0].width > 500
    assert abs(np.median(points["z"][points["label"] == c.ROAD])) < 0.5
    survey = read_drive(tmp_path / "rig_traffic3d", SurveyOptions(), None, None)
    assert (survey.frame_id, len(survey.path)) == ("odom", 4)
    assert len(survey.ground) == c.IS_GROUND[points["label"]].sum()


def test_a_missing_transform_is_named(rig_bag, tmp_path, refusal):
    bare = copied(rig_bag, tmp_path / "bare", lambda record: record.topic != "/tf_static")
    assert "does not join base_link to 'front_optical'" in refusal(f"run {bare} --rig --out {tmp_path}/out")


def test_a_users_file_is_not_replaced_by_the_map(rig_bag, tmp_path, refusal):
    (tmp_path / "rig.map.ply").write_text("mine")
    assert "is not a Traffic3D result" in refusal(f"run {rig_bag} --rig --out {tmp_path}")
    assert "1 or 2 values of height_m" in refusal(f"bag simulation --out {tmp_path}/b --rig two --mount-heights 1 2 3")


def test_evidence_survives_its_message_and_a_broken_one_is_refused(look):
    sent = look(FRONT, 1.5, 3.0, [(c.CAR, 15.0, 2.0)], [(12.0, 1.0)], 20, surfaces=[(9, 5, 1)])
    kind, data = serialize(evidence_message(new, header_message(new, 15 * 10**8, "front"), sent, (0, 0, 0), ()))
    got = evidence_from_message(message := typestore().deserialize_cdr(data, kind))
    for ours, theirs in ((got, sent), (got.users, sent.users), (got.motions, sent.motions)):
        for name, value in vars(theirs).items():
            if isinstance(value, np.ndarray | float):
                np.testing.assert_allclose(getattr(ours, name), value, rtol=1e-6)
    np.testing.assert_allclose(got.surfaces().xyz, sent.surfaces().xyz, atol=1e-6)
    with pytest.raises(Traffic3DError, match="user_center must be 3 finite"):
        evidence_from_message(replace(message, user_center=np.array([0, np.nan, 0])))


@pytest.mark.parametrize("classes", ["plain", "Autoware's"])
def test_autoware_gets_each_velocity_along_its_objects_own_axes(look, classes):
    make = lambda _, **fields: SimpleNamespace(**fields)  # noqa: E731
    if classes != "plain":
        pytest.importorskip("autoware_perception_msgs")
        from traffic3d_ros.messages import new as make
    seen = look(FRONT, 1.0, users=[(c.TRUCK, 15.0, 2.0), (c.PERSON, 12.0, -3.0, (0.5, 0.7, 1.8))])
    oncoming = replace(seen.users, rotation=seen.users.rotation * (-1, -1, 1))
    motions = replace(
        seen.motions, velocity=np.array([(0, 0, -8.0), (0, 0, 0)]), covariance=seen.motions.covariance / 99
    )
    world = World({"front": FRONT.base_from_camera})
    world.add("front", replace(seen, users=oncoming, motions=motions))
    truck, person = tracked_objects_message(make, header_message(make, 0, "base_link"), world.scene()).objects
    assert (truck.classification[0].label, person.classification[0].label) == (2, 7)
    assert truck.kinematics.twist_with_covariance.twist.linear.x == pytest.approx(8)
    assert (truck.kinematics.is_stationary, person.kinematics.is_stationary) == (False, True)
    assert (person.shape.type, person.shape.dimensions.x, truck.shape.type) == (1, 0.7, 0)
    assert bytes(truck.object_id.uuid) != bytes(person.object_id.uuid)
    if classes != "plain":
        from rclpy.serialization import deserialize_message, serialize_message

        assert deserialize_message(serialize_message(truck), type(truck)).classification[0].label == 2
        assert (truck.classification[0].TRUCK, truck.classification[0].PEDESTRIAN, person.shape.CYLINDER) == (2, 7, 1)


def test_without_odometry_the_cameras_measure_the_motion(rig_bag, tmp_path, read_bag):
    bare = copied(rig_bag, tmp_path / "bare", lambda record: record.topic != "/odom")
    main(f"run {bare} --rig --out {tmp_path} --device cpu".split())
    at = read_bag(tmp_path / "bare_traffic3d")["/traffic3d/world/pose"][-1].pose.pose.position
    assert 1.2 < at.x < 3.2  # it drove 2.4 m, and a pose may begin only with the second frame
    assert abs(at.y) < 0.3


def test_a_video_gives_its_map(tmp_path):
    with av.open(tmp_path / "drive.mp4", "w") as video:
        stream = video.add_stream("mpeg4", 10, width=960, height=480, bit_rate=2 * 10**7)
        for moment in simulated_drive(3, 5):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(moment.frame.image(), "rgb24")))
        video.mux(stream.encode(None))
    main(f"run {tmp_path}/drive.mp4 --rig --fov 80 --out {tmp_path}/out --device cpu".split())
    points = PlyData.read(tmp_path / "out/drive.map.ply")["vertex"]
    road = points[points["label"] == c.ROAD]
    assert road["x"].min() > 2
    assert abs(np.median(road["z"])) < 0.2
