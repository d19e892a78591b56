import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from traffic3d_core import Traffic3DError
from traffic3d_core import classes as c
from traffic3d_core.cli.main import main
from traffic3d_core.datasets import load_frames
from traffic3d_core.datasets.frame import LABEL_SETS, Annotations
from traffic3d_core.evaluation.objects import tally
from traffic3d_core.evaluation.pixels import CAMVID, class_ious, relative_depth_errors
from traffic3d_core.scene import Primitives


def write(root, files):
    for name, contents in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(contents, str):
            (root / name).write_text(contents)
        elif name.endswith(".bin"):
            contents.astype("<f4").tofile(root / name)
        else:
            Image.fromarray(contents).save(root / name)


def test_cars_are_counted_at_the_moderate_level():
    box = np.array([[100.0 * index, 0, 100 * index + 50, 40] for index in range(7)])
    # Found, missed, too occluded to count, a truck, and a region left unlabelled.
    truth = Annotations.from_boxes([c.CAR, c.CAR, c.CAR, c.TRUCK, c.UNLABELLED], box[:5])
    upright = np.tile([[0.0, -1, 0], [0, 0, -1], [1, 0, 0]], (7, 1, 1))
    truth = replace(
        truth, center=np.tile([0.0, 1, 20], (5, 1)), rotation=upright[:5], occlusion=np.array([1, 0, 2, 0, 0])
    )
    box[1], box[6, 3] = box[0] + 2, 20  # a second node on the first car, and a small one; the sixth is on nothing
    center, reversed_ = np.tile([3.0, 9, 24], (7, 1)), upright * (-1, -1, 1)
    counted = tally(
        Primitives(np.full(7, c.CAR), np.ones(7), center, center, reversed_, upright, box), truth, [c.CAR], [c.TRUCK]
    )
    assert (counted.found, counted.missed, counted.invented) == (1, 1, 2)
    assert (counted.centre_errors_m.tolist(), counted.heading_errors_deg.tolist()) == ([5], [180])


def test_camvid_counts_wall_as_building_and_terrain_as_tree():
    building, tree, pavement = (
        LABEL_SETS.index(s) for s in [(c.BUILDING, c.WALL), (c.VEGETATION, c.TERRAIN), (c.SIDEWALK, c.TERRAIN)]
    )
    truth, ours = (
        np.array([building, building, tree, pavement, 255]),
        np.array([c.WALL, 255, c.TERRAIN, c.TERRAIN, c.WALL]),
    )
    ious = dict(zip(CAMVID.names, class_ious(CAMVID.confusion(ours, truth)), strict=True))
    assert {name: iou for name, iou in ious.items() if np.isfinite(iou)} == {
        "building": 0.5,
        "tree": 0.5,
        "pavement": 0,
    }


def test_depth_is_scored_to_50_m_without_rescaling(camera):
    points = np.array([[0, 0, 8.0], [0, 0, 60], [0, 0, -5], [99, 0, 8]])
    assert relative_depth_errors(np.full((384, 832), 10.0), points, camera).tolist() == [0.25]


KITTI_CALIBRATION = "P2: 540 0 410 54 0 540 185 0 0 0 1 0\n{} 1 0 0 0 1 0 0 0 1\n{} 0 -1 0 0 0 0 -1 0 1 0 0 0\n"
KITTI_CAR = "Van 0 0 0 10 20 110 90 1.5 1.7 4.2 2 1.6 14 -1.5707963\n"


@pytest.mark.parametrize("layout", ["kitti", "kitti-tracking"])
def test_kitti_labels_and_lidar_come_into_the_colour_cameras_frame(tmp_path, shot, layout):
    scan = np.array([[10, 2, -1, 0]])
    files = {"image_2/07.png": shot.rgb, "label_2/07.txt": KITTI_CAR, "velodyne/07.bin": scan}
    files["calib/07.txt"] = KITTI_CALIBRATION.format("R0_rect:", "Tr_velo_to_cam:")
    if layout == "kitti-tracking":
        files = {
            "image_02/07/000003.png": shot.rgb,
            "label_02/07.txt": f"3 0 {KITTI_CAR}",
            "velodyne/07/000003.bin": scan,
        }
        files["calib/07.txt"] = KITTI_CALIBRATION.format("R_rect", "Tr_velo_cam")
    write(tmp_path, {"ImageSets/val.txt": "07\n"} | {f"training/{name}": value for name, value in files.items()})
    (frame,) = load_frames(layout, tmp_path, "val")
    np.testing.assert_allclose(frame.objects.center, [[2.1, 0.85, 14]])
    np.testing.assert_allclose(frame.objects.size, [[4.2, 1.7, 1.5]])
    np.testing.assert_allclose(frame.objects.rotation[0, :, 0], [0, 0, 1], atol=1e-6)
    np.testing.assert_allclose(frame.points(), [[-1.9, 1, 10]])


def test_the_other_layouts_map_their_labels(tmp_path, shot):
    ids = np.array([[7, 26, 0, 8]], np.uint8)
    entry = {
        "name": "a.jpg",
        "labels": [{"category": k, "box2d": {"x1": 1, "y1": 2, "x2": 3, "y2": 4}} for k in ("bike", "traffic sign")],
    }
    write(
        tmp_path, {"ImageSets/val.txt": "a", "training/semantic/a.png": ids, "labels/det_val.json": json.dumps([entry])}
    )
    assert load_frames("kitti-semantics", tmp_path, "val")[0].labels().tolist() == [[c.ROAD, c.CAR, 255, c.SIDEWALK]]
    assert load_frames("bdd100k", tmp_path, "val")[0].objects.label.tolist() == [c.BICYCLE]
    with pytest.raises(Traffic3DError, match="the camvid layout is: `SPLIT/"):
        load_frames("camvid", tmp_path, "test")


def test_eval_writes_each_figure_with_its_interval_and_frames(tmp_path, shot):
    annotation = np.select([shot.labels == c.SKY, shot.labels == c.ROAD], [0, 3], 11).astype(np.uint8)
    write(tmp_path, {"test/a.png": shot.rgb, "testannot/a.png": annotation})
    main(["eval", "camvid", str(tmp_path), "--out", str(tmp_path / "out")])
    report = json.loads((tmp_path / "out/metrics.json").read_text())
    miou = report["metrics"]["miou"]
    assert (report["nominal_fov_deg"], miou["frames"], list(miou["by_class"])) == (60, 1, ["sky", "road"])
    assert miou["interval_95"] == [miou["value"]] * 2
    assert miou["value"] > 0.85
