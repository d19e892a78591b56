import json
from typing import get_args

import numpy as np
import pytest

from traffic3d_core import Traffic3DError
from traffic3d_core import classes as c
from traffic3d_core.cli.main import main
from traffic3d_core.datasets import Layout, load_frames
from traffic3d_core.datasets.frame import LABEL_SETS
from traffic3d_core.io.messages.transforms import components, look_up, stamp_ns

PROJECTION, IDENTITY, LIDAR_AXES = "540 0 410 54 0 540 185 0 0 0 1 0", "1 0 0 0 1 0 0 0 1", "0 -1 0 0 0 -1 1 0 0"
VAN, SCAN = "Van 0 0 0 10 20 110 90 1.5 1.7 4.2 2 1.6 14 -1.5707963\n", np.array([[10, 2, -1, 0]])
POSE = "<item><tx>14</tx><ty>-2</ty><tz>-1.6</tz><rz>0</rz><occlusion>0</occlusion></item>"
TRACKLETS = (
    "<boost_serialization><tracklets><item><objectType>Van</objectType><h>1.5</h><w>1.7</w><l>4.2</l>"
    f"<first_frame>1</first_frame><poses>{POSE}</poses></item></tracklets></boost_serialization>"
)
DRIVE = "2011_09_26/drive_sync"


def calibration(rectification, lidar):
    return f"P2: {PROJECTION}\n{rectification} {IDENTITY}\n{lidar} 0 -1 0 0 0 0 -1 0 1 0 0 0\n"


def oxts(longitude_deg):
    """At 60° north, heading east at 5 m/s."""
    return " ".join(map(str, [60, longitude_deg, 100, 0, 0, 0, 0, 5, 5] + [0] * 21)) + "\n"


@pytest.fixture
def kitti_files(shot):
    return {
        "kitti": {
            "training/image_2/07.png": shot.rgb,
            "training/label_2/07.txt": VAN,
            "training/velodyne/07.bin": SCAN,
            "training/calib/07.txt": calibration("R0_rect:", "Tr_velo_to_cam:"),
        },
        "kitti-tracking": {
            "ImageSets/val.txt": "0007\r\n",
            **{f"training/image_02/0007/00000{index}.png": shot.rgb for index in (0, 1)},
            "training/label_02/0007.txt": f"1 0 {VAN}",
            "training/velodyne/0007/000001.bin": SCAN,
            "training/oxts/0007.txt": oxts(8) + oxts(8.00001),
            "training/calib/0007.txt": calibration("R_rect", "Tr_velo_cam") + "Tr_imu_velo 1 0 0 -1 0 1 0 0 0 0 1 0",
        },
        "kitti-raw": {
            "2011_09_26/calib_cam_to_cam.txt": f"calib_time: 09-Jan\nR_rect_00: {IDENTITY}\nP_rect_02: {PROJECTION}",
            "2011_09_26/calib_velo_to_cam.txt": f"R: {LIDAR_AXES}\nT: 0 0 0",
            "2011_09_26/calib_imu_to_velo.txt": f"R: {IDENTITY}\nT: -1 0 0",
            **{f"{DRIVE}/image_02/data/000000000{index}.png": shot.rgb for index in (0, 1)},
            **{f"{DRIVE}/oxts/data/000000000{index}.txt": oxts(8 + index * 1e-5) for index in (0, 1)},
            f"{DRIVE}/image_02/timestamps.txt": "2011-09-26 13:02:25.900000001\n2011-09-26 13:02:26.000000001\n",
            f"{DRIVE}/velodyne_points/data/0000000001.bin": SCAN,
            f"{DRIVE}/tracklet_labels.xml": TRACKLETS,
        },
    }


@pytest.mark.parametrize("layout", ["kitti", "kitti-tracking", "kitti-raw"])
def test_kitti_labels_and_lidar_come_into_the_colour_cameras_frame(tmp_path, write_files, kitti_files, layout):
    write_files(kitti_files[layout])
    frame = load_frames(layout, tmp_path, "val")[-1]
    np.testing.assert_allclose(frame.objects.center, [[2.1, 0.85, 14]])
    np.testing.assert_allclose(frame.objects.size, [[4.2, 1.7, 1.5]])
    np.testing.assert_allclose(frame.objects.rotation[0, :, 0], [0, 0, 1], atol=1e-6)
    np.testing.assert_allclose(frame.points(), [[-1.9, 1, 10]])
    assert (frame.objects.label.tolist(), frame.objects.truncation.tolist()) == ([c.CAR], [0])


@pytest.mark.parametrize(("layout", "path"), [("kitti-tracking", ""), ("kitti-raw", DRIVE)])
def test_a_kitti_drive_becomes_a_bag_with_odometry_and_truth(
    tmp_path, write_files, kitti_files, read_bag, layout, path
):
    write_files(kitti_files[layout])
    main(["bag", layout, str(tmp_path / path), "--sequence", "7", "--out", str(tmp_path / "bag")])
    bag = read_bag(tmp_path / "bag")
    first, second = bag["/odom"]
    assert stamp_ns(second.header) - stamp_ns(first.header) == 10**8
    assert components(second.pose.pose.position) == pytest.approx([111_319.5 * 1e-5 / 2, 0, 0], abs=1e-4)
    assert second.twist.twist.linear.x == 5
    # The camera looks forward, from 1 m ahead of the unit and 0.1 m to its left.
    base_from_camera = look_up(bag["/tf_static"][0].transforms, "base_link", "camera_optical")
    np.testing.assert_allclose(base_from_camera @ (0, 0, 10, 1), [11, 0.1, 0, 1], atol=1e-9)
    assert components(bag["/ground_truth"][1].nodes[0].pose.pose.position) == pytest.approx([2.1, 0.85, 14])
    assert (len(bag["/camera/image_raw"]), bag["/camera/camera_info"][0].k[0], bag["/lidar"][0].width) == (2, 540, 1)


IDS, PIXELS = np.array([[7, 26, 0, 8]], np.uint8), np.zeros((1, 4, 3), np.uint8)
CITYSCAPES = {
    "leftImg8bit/val/ulm/ulm_1_leftImg8bit.png": PIXELS,
    "gtFine/val/ulm/ulm_1_gtFine_labelIds.png": IDS,
    "camera/val/ulm/ulm_1_camera.json": '{"intrinsic": {"fx": 5, "fy": 5, "u0": 2, "v0": 0}}',
}
PALETTE = np.array([[(157, 234, 50), (0, 0, 142), (0, 0, 0), (244, 35, 232)]], np.uint8)


def in_red(*tags):
    return {"rgb/a.png": PIXELS, "semantic/a.png": np.array([[(tag, 0, 0, 255) for tag in tags]], np.uint8)}


@pytest.mark.parametrize(
    ("layout", "files"),
    [
        ("kitti-semantics", {"training/semantic/a.png": IDS}),
        ("cityscapes", CITYSCAPES),
        ("bdd100k-masks", {"labels/sem_seg/masks/val/a.png": np.array([[0, 13, 255, 1]], np.uint8)}),
        ("carla", in_red(24, 14, 20, 2)),
        ("carla-old", in_red(6, 10, 3, 8)),
        ("carla", {"rgb/a.jpg": PIXELS, "semantic/a.png": PALETTE}),
        ("carla-old", {"rgb/a.jpg": PIXELS, "semantic/a.png": PALETTE}),
    ],
)
def test_each_layouts_road_car_void_and_sidewalk(tmp_path, write_files, layout, files):
    write_files(files)
    car = LABEL_SETS.index((c.CAR, c.TRUCK, c.BUS, c.TRAIN)) if layout == "carla-old" else c.CAR
    assert load_frames(layout, tmp_path, "val")[0].labels().tolist() == [[c.ROAD, car, 255, c.SIDEWALK]]


def test_carlas_depth_is_24_bits_of_a_kilometre_and_needs_the_field_of_view(tmp_path, write_files):
    write_files({"rgb/a.png": PIXELS, "depth/a.png": np.array([[(92, 143, 2), *[(255, 255, 255)] * 3]], np.uint8)})
    with pytest.raises(Traffic3DError, match=r"fov\.txt is missing"):
        load_frames("carla", tmp_path, "")
    write_files({"fov.txt": "90\n"})
    np.testing.assert_allclose(load_frames("carla", tmp_path, "")[0].points(), [[-7.5, 0, 10]], atol=1e-3)


@pytest.mark.parametrize("folder", ["labels", "labels/det_20"])
def test_bdd100k_keeps_road_users_and_frames_without_any(tmp_path, write_files, folder):
    box = {"x1": 1, "y1": 2, "x2": 3, "y2": 4}
    labels = [{"category": kind, "box2d": box} for kind in ("bike", "traffic sign", "pedestrian")]
    write_files({f"{folder}/det_val.json": json.dumps([{"name": "a.jpg", "labels": labels}, {"name": "b.jpg"}])})
    assert [f.objects.label.tolist() for f in load_frames("bdd100k", tmp_path, "val")] == [[c.BICYCLE, c.PERSON], []]


def test_a_users_boxes_may_be_2d_and_a_wrong_label_is_named(tmp_path, write_files):
    write_files({"images/a.png": PIXELS, "boxes/a.json": '{"nodes": [{"label": "car", "box_2d": [0, 0, 3, 1]}]}'})
    assert np.isnan(load_frames("folder", tmp_path, "")[0].objects.center).all()
    write_files({"boxes/a.json": '{"nodes": [{"label": "Van", "box_2d": [0, 0, 3, 1]}]}'})
    with pytest.raises(Traffic3DError, match=r"a\.json: 'Van' is not a Cityscapes class"):
        load_frames("folder", tmp_path, "")


@pytest.mark.parametrize("layout", get_args(Layout))
def test_a_wrong_root_says_which_layout_was_expected(tmp_path, layout):
    with pytest.raises(Traffic3DError, match=f"is missing; the {layout} layout is ."):
        load_frames(layout, tmp_path, "val")
