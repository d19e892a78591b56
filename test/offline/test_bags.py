import shutil
from pathlib import Path

import av
import numpy as np
import pytest
import zstandard
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from traffic3d_core.cli.main import main
from traffic3d_core.io.bags.reader import Bag
from traffic3d_core.io.bags.types import typestore
from traffic3d_core.io.calibration_files import CameraOptions
from traffic3d_core.io.messages.camera import rgb_from_image
from traffic3d_core.io.messages.graph import graph_from_message
from traffic3d_core.io.messages.transforms import stamp_ns
from traffic3d_core.offline.bag_to_bag import BagToBag
from traffic3d_core.offline.results import Job

IMAGE, INFO, GRAPH = "/camera/image_raw", "/camera/camera_info", "/traffic3d/scene_graph"
MCAP, SQLITE = rosbag2.StoragePlugin.MCAP, rosbag2.StoragePlugin.SQLITE3


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def records(drive_bag):
    with Bag(drive_bag) as bag:
        return list(bag.records([IMAGE, INFO]))


@pytest.fixture(scope="module")
def result(drive_bag, tmp_path_factory):
    out = tmp_path_factory.mktemp("result")
    main(["run", str(drive_bag), "--out", str(out), "--device", "cpu", "--no-tracking"])
    return out / "drive_traffic3d"


def write_ros2(name, records, storage=MCAP, compression="NONE"):
    writer = rosbag2.Writer(name, version=9, storage_plugin=storage)
    writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    with writer:
        kinds = {record.topic: record.kind for record in records}
        connections = {
            topic: writer.add_connection(topic, kind, typestore=typestore()) for topic, kind in kinds.items()
        }
        for record in records:
            writer.write(connections[record.topic], record.time_ns, record.data)
    return Path(name)


def write_ros1(name, records, compression=None):
    noetic, writer = get_typestore(Stores.ROS1_NOETIC), rosbag1.Writer(name)
    if compression:
        writer.set_compression(rosbag1.Writer.CompressionFormat[compression])
    with writer:
        kinds = {record.topic: record.kind for record in records}
        connections = {topic: writer.add_connection(topic, kind, typestore=noetic) for topic, kind in kinds.items()}
        for record in records:
            writer.write(connections[record.topic], record.time_ns, typestore().cdr_to_ros1(record.data, record.kind))
    return Path(name)


def write_splits_without_metadata(records):
    """As a recorder leaves them when it is killed: the first split is already compressed."""
    Path("drive").mkdir()
    first, second = (next(write_ros2(f"part{i}", records[4 * i : 4 * i + 4], SQLITE).glob("*.db3")) for i in (0, 1))
    Path("drive/drive_9.db3.zstd").write_bytes(zstandard.compress(first.read_bytes()))
    second.rename("drive/drive_10.db3")
    return Path("drive")


FORMATS = {
    "mcap": lambda records: write_ros2("drive", records),
    "bare mcap": lambda records: write_ros2("drive", records) / "drive.mcap",
    "mcap with zstd chunks": lambda records: write_ros2("drive", records, MCAP, "STORAGE"),
    "sqlite3": lambda records: write_ros2("drive", records, SQLITE),
    "sqlite3 with zstd messages": lambda records: write_ros2("drive", records, SQLITE, "MESSAGE"),
    "zstd file": lambda records: write_ros2("drive", records, SQLITE, "FILE"),
    "splits": write_splits_without_metadata,
    "ros 1": lambda records: write_ros1("drive.bag", records),
    "ros 1 with lz4": lambda records: write_ros1("drive.bag", records, "LZ4"),
}


def test_every_frame_gives_the_nodes_topics_and_pythons_scene(result, drive_bag, read_bag, pipeline):
    given, written = read_bag(drive_bag), read_bag(result)
    names = ["/tf", *(f"/traffic3d/{name}" for name in ("detections", "markers", "overlay", "points", "scene_graph"))]
    names.insert(1, "/traffic3d/camera_pose")
    assert {topic: len(messages) for topic, messages in written.items()} == dict.fromkeys(names, 4)
    assert [stamp_ns(graph.header) for graph in written[GRAPH]] == [stamp_ns(image.header) for image in given[IMAGE]]
    scene = pipeline(rgb_from_image(given[IMAGE][2]), CameraOptions(fov=80).calibration().camera(960, 480))
    assert [node["center"] for node in graph_from_message(written[GRAPH][2])["nodes"]] == [
        n.center for n in scene.nodes
    ]
    assert written["/traffic3d/points"][2].width == len(scene.cloud)


@pytest.fixture(scope="module")
def result_without_odometry(records, tmp_path_factory):
    out = tmp_path_factory.mktemp("result")
    main(["run", str(write_ros2(out / "drive", records)), "--out", str(out), "--device", "cpu", "--no-tracking"])
    return (out / "drive_traffic3d/drive_traffic3d.mcap").read_bytes()


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_bytes(records, result_without_odometry, name):
    main(["run", str(FORMATS[name](records)), "--out", "out", "--device", "cpu", "--no-tracking"])
    assert Path("out/drive_traffic3d/drive_traffic3d.mcap").read_bytes() == result_without_odometry


@pytest.mark.parametrize(
    "name", [name for name in FORMATS if name not in ("zstd file", "splits", "sqlite3 with zstd messages")]
)
def test_a_recording_that_was_cut_off_gives_what_it_has_and_says_so(records, read_bag, capfd, name):
    path = FORMATS[name](records)
    file = max(path.iterdir(), key=lambda part: part.stat().st_size) if path.is_dir() else path
    file.write_bytes(file.read_bytes()[: int(file.stat().st_size * 0.65)])
    Path("drive/metadata.yaml").unlink(missing_ok=True)
    main(["run", str(path), "--out", "out"])
    assert "cut off" in capfd.readouterr().err
    assert len(read_bag(Path("out/drive_traffic3d"))[GRAPH]) == 2


def test_a_late_calibration_serves_earlier_frames_and_a_bad_frame_is_counted(records, read_bag, capfd):
    images = [record for record in records if record.topic == IMAGE]
    images[1] = images[1]._replace(data=images[1].data[:999])
    main(["run", str(write_ros2("drive", [*images, records[-2]._replace(time_ns=2 * 10**9)])), "--out", "out"])
    assert "dropped 1 of 4 frames" in capfd.readouterr().err
    assert [graph.header.stamp.nanosec // 10**8 for graph in read_bag(Path("out/drive_traffic3d"))[GRAPH]] == [0, 2, 3]


def test_the_choice_among_cameras_is_the_users_and_no_calibration_is_borrowed(records, refusal, read_bag):
    write_ros2("drive", [records[0], records[1], records[1]._replace(topic="/rear/image_raw")])
    assert "--image-topic from /camera/image_raw, /rear/image_raw" in refusal("run drive --out out")
    assert "--calib FILE or --fov DEGREES" in refusal("run drive --out out --image-topic /rear/image_raw")
    assert "no images on /side" in refusal("run drive --out out --image-topic side")
    assert not Path("out").exists()
    main(["run", "drive", "--out", "out", "--image-topic", "rear/image_raw", "--fov", "80"])
    assert len(read_bag(Path("out/drive_traffic3d"))[GRAPH]) == 1


def test_a_finished_result_is_skipped_and_never_replaced_unasked(records, refusal, capfd):
    write_ros2("drive", records[:2])
    main(["run", "drive", "--out", "out"])
    file = Path("out/drive_traffic3d/drive_traffic3d.mcap")
    before = file.stat().st_mtime_ns, file.read_bytes()
    main(["run", "drive", "--out", "out"])
    assert "already done" in capfd.readouterr().out
    assert "--overwrite" in refusal("run drive --out out --points 2000")
    assert (file.stat().st_mtime_ns, file.read_bytes()) == before
    main(["run", "drive", "--out", "out", "--points", "2000", "--overwrite"])
    assert file.stat().st_size < len(before[1])
    Path("out/drive_traffic3d/traffic3d.json").write_text('{\n  "task": "run"\n}')  # as 0.1.0 named it
    assert "--overwrite" in refusal("run drive --out out")
    Path("out/drive_traffic3d/traffic3d.json").unlink()
    assert "not a Traffic3D result" in refusal("run drive --out out --overwrite")


def test_a_stopped_run_leaves_a_readable_bag_and_is_done_again(drive_bag, pipeline, read_bag):
    def press_ctrl_c(total):
        raise KeyboardInterrupt

    job = Job(drive_bag, Path("out"), CameraOptions(), pipeline.config)
    with pytest.raises(KeyboardInterrupt):
        BagToBag()(job, press_ctrl_c)
    assert len(read_bag(Path("out/unfinished/drive_traffic3d"))[GRAPH]) == 1
    main(["run", str(drive_bag), "--out", "out"])
    assert sorted(path.name for path in Path("out").iterdir()) == [
        "drive.overlay.mp4",
        "drive.tracks.csv",
        "drive_traffic3d",
    ]


def test_one_bad_bag_does_not_stop_the_others(drive_bag, refusal):
    shutil.copytree(drive_bag, "fleet/b")
    Path("fleet/a.mcap").write_text("not a bag")
    assert "a.mcap is not a readable bag" in refusal("run fleet --out out")
    assert [path.name for path in Path("out").glob("*_*")] == ["b_traffic3d"]


def test_a_video_becomes_a_bag_with_its_times_and_never_over_another(shot, read_bag, refusal):
    with av.open("drive.mp4", "w") as video:
        stream = video.add_stream("mpeg4", rate=20, width=832, height=384)
        for frame in [av.VideoFrame.from_ndarray(shot.rgb, format="rgb24") for _ in range(3)] + [None]:
            video.mux(stream.encode(frame))
    assert "need a calibration" in refusal("bag video drive.mp4 --out drive")
    main(["bag", "video", "drive.mp4", "--fov", "90", "--out", "drive"])
    bag = read_bag(Path("drive"))
    assert np.diff([stamp_ns(image.header) for image in bag[IMAGE]]).tolist() == [50_000_000] * 2
    assert bag[INFO][0].k[0] == pytest.approx(416)
    assert "already exists" in refusal("bag video drive.mp4 --fov 90 --out drive")


def test_a_bags_odometry_gives_velocity_over_the_ground_and_ids_that_hold(drive_bag, read_bag):
    main(["run", str(drive_bag), "--out", "."])
    first, *_, last = (graph_from_message(message)["nodes"] for message in read_bag(Path("drive_traffic3d"))[GRAPH])
    assert {node.get("velocity_kind") for node in last} == {"over_ground", None}
    assert len({node["id"] for node in first} & {node["id"] for node in last if "velocity" in node}) >= 3


def test_a_bag_without_tf_static_says_what_is_missing_and_topics_can_be_chosen(drive_bag, read_bag, capfd):
    with Bag(drive_bag) as bag:
        write_ros2("drive", list(bag.records([IMAGE, INFO, "/odom"])))
    main(["run", "drive", "--out", "out", "--topics", "scene_graph", "obstacles", "depth"])
    assert "/tf_static does not join base_link" in " ".join(capfd.readouterr().err.split())
    written = read_bag(Path("out/drive_traffic3d"))
    assert set(written) == {"/tf", GRAPH, "/traffic3d/obstacles", "/traffic3d/depth", "/traffic3d/camera_pose"}
    measured = written["/traffic3d/camera_pose"][-1]
    assert measured.header.frame_id == f"{measured.child_frame_id}_odom"
    assert measured.twist.twist.linear.z == pytest.approx(8, rel=0.2)
    main(["run", "drive", "--out", "mounted", "--mount-pose", "0", "0", "0", "--no-motion"])
    assert read_bag(Path("mounted/drive_traffic3d"))[GRAPH][-1].nodes[0].velocity_kind == 2
