import json
import shutil

import numpy as np
import pytest

from traffic3d_core.cli.main import main
from traffic3d_core.datasets.truth_nodes import truth_nodes
from traffic3d_core.io.bags.reader import Bag
from traffic3d_core.io.bags.types import new, serialize
from traffic3d_core.io.bags.writer import BagWriter
from traffic3d_core.io.messages.points import xyz_from_message, xyz_message
from traffic3d_core.io.messages.transforms import header_message, stamp_ns, transform_message

NAME = "<img src=x onerror=alert(1)>"


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def test_a_users_folder_gets_every_figure_and_a_report_in_which_names_stay_text(tmp_path, write_files, shot):
    boxes = json.dumps({"nodes": [node._asdict() for node in truth_nodes(shot.objects)]})
    calibration = "width: 832\nheight: 384\nK: [540, 0, 410, 0, 540, 185, 0, 0, 1]"
    files = {
        "images/{}.png": shot.rgb,
        "labels/{}.png": shot.labels,
        "depth/{}.npy": shot.depth_m,
        "boxes/{}.json": boxes,
    }
    write_files(
        {f"{NAME}/{name.format(NAME)}": value for name, value in (files | {"calibration.yaml": calibration}).items()}
    )
    main(["eval", "folder", NAME, "--out", "paper", "--geometry", "paper"])
    main(["eval", "folder", NAME, "--out", "default", "--compare", "paper"])

    paper, default = (metrics(tmp_path / name)["metrics"] for name in ("paper", "default"))
    for name in ("car_median_centre_error_m", "car_centroid_error_m", "depth_abs_rel", "cloud_chamfer_m"):
        assert default[name]["value"] < paper.get(name, {"value": np.inf})["value"] / 2
    for name in ("car_recall", "car_aligned_iou_3d", "cloud_f_score", "miou", "boundary_iou", "iou/road"):
        assert 0.2 < default[name]["value"] <= 1, name
    assert {"edge_f1", "car_ap3d_at_0.7", "car_recall/10_to_20_m", "depth_abs_rel/0_to_10_m"} < set(default)
    assert not {"iou/train", "bus_precision"} & set(default)
    assert 1e6 < metrics(tmp_path / "default")["parameters"] < 1e7
    page = (tmp_path / "default/report.html").read_text()
    assert NAME not in page
    assert all(text in page for text in ("&lt;img src=x", "geometry=paper", "<svg", "Confusion", "data:image/jpeg"))
    assert "http" not in page.split("base64,")[0]


def test_a_set_without_calibration_records_its_nominal_field_of_view(tmp_path, write_files, shot):
    write_files({"test/a.png": shot.rgb, "testannot/a.png": np.where(shot.labels == 0, 3, 11).astype(np.uint8)})
    main(["eval", "camvid", ".", "--out", "out"])
    report = metrics(tmp_path / "out")
    assert (report["nominal_fov_deg"], report["frames"]) == (60, 1)
    assert report["metrics"]["miou"]["value"] == report["metrics"]["iou/road"]["value"] > 0.85


def with_lidar_on_its_own_mount(source, folder, is_joined=True):
    """The same scans, 20 ms late, from a sensor with x forward that is a metre above the camera."""
    axes, origin = np.array([[0.0, -1, 0], [0, 0, -1], [1, 0, 0]]), np.array([0.0, -1, 0])
    with Bag(source) as bag, BagWriter(folder) as writer:
        link = transform_message(
            new, header_message(new, 0, "camera_optical"), "lidar" if is_joined else "mast", axes, origin
        )
        writer.write(10**9, [("/tf_static", serialize(new("tf2_msgs/TFMessage", transforms=[link])))])
        for record in bag.records(bag.topics):
            message = bag.decode(record)
            if record.topic == "/lidar":
                header = header_message(new, stamp_ns(message.header) + 20_000_000, "lidar")
                message = xyz_message(new, header, (xyz_from_message(message) - origin) @ axes)
            writer.write(record.time_ns, [(record.topic, serialize(message))])


def test_bags_are_pooled_with_lidar_brought_through_tf_and_a_bad_one_is_named(tmp_path, drive_bag, refusal):
    shutil.copytree(drive_bag, "fleet/plain")
    with_lidar_on_its_own_mount(drive_bag, tmp_path / "fleet/mounted")
    with_lidar_on_its_own_mount(drive_bag, tmp_path / "fleet/loose", is_joined=False)
    assert "/tf_static does not join lidar to camera_optical" in refusal("eval bag fleet --out out")
    both, plain, mounted = (metrics(tmp_path / "out" / name) for name in ("", "plain_traffic3d", "mounted_traffic3d"))
    assert (both["frames"], plain["frames"]) == (8, 4)
    assert plain["metrics"]["car_recall"]["value"] > 0.6
    for name in ("depth_abs_rel", "cloud_f_score", "car_median_centre_error_m"):
        assert mounted["metrics"][name]["value"] == pytest.approx(plain["metrics"][name]["value"], rel=0.01)
        assert both["metrics"][name]["value"] == pytest.approx(plain["metrics"][name]["value"], rel=0.01)


def test_nothing_to_score_is_an_error(image_file, refusal):
    assert "no ground truth" in refusal("eval images . --out out")
    assert "is not a bag" in refusal("eval bag . --out out")


def test_a_sequence_goes_through_a_stream_and_its_one_car_counts_once(tmp_path, write_files, scene, shot, refusal):
    car = next(node for node in scene.nodes if node.label == "car" and node.box_2d[3] - node.box_2d[1] > 30)
    label = "{} 7 Car 0 0 0 {} {} {} {} 1.5 1.6 4 0 1.6 18 1.57"
    files = {
        "calib/0003.txt": "P2: 540 0 410 0 0 540 185 0 0 0 1 0\nR_rect 1 0 0 0 1 0 0 0 1\nTr_velo_cam" + " 0" * 12,
        "label_02/0003.txt": "\n".join(label.format(number, *car.box_2d) for number in range(4)),
        "image_02/0003/000002.png": shot.rgb,
    }
    write_files({f"training/{name}": contents for name, contents in files.items()})
    write_files({f"training/image_02/0003/00000{number}.png": shot.rgb for number in (0, 1, 3)})
    broken = tmp_path / "training/image_02/0003/000002.png"
    broken.write_bytes(broken.read_bytes()[:200])

    main(["eval", "kitti-tracking", ".", "--out", "out", "--no-odometry"])
    report = metrics(tmp_path / "out")
    assert (report["frames"], len(report["skipped"]), report["metrics"]["car_recall"]["objects"]) == (3, 1, 1)
    assert report["metrics"]["car_idf1"]["value"] > 0
    main(["eval", "kitti-tracking", ".", "--out", "out", "--no-tracking"])
    assert "car_idf1" not in metrics(tmp_path / "out")["metrics"]
    assert "no sequence 0001, only 0003" in refusal("eval kitti-tracking . --out out --sequence 0001")
