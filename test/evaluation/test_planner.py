import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from traffic3d_core import Camera
from traffic3d_core import classes as c
from traffic3d_core.cli.main import main
from traffic3d_core.datasets import load_frames
from traffic3d_core.datasets.frame import Annotations, Frame
from traffic3d_core.evaluation import mounts, statistics
from traffic3d_core.evaluation.harms import harmed, low_horizon_parts
from traffic3d_core.evaluation.planner import Cells, cells_in_view, thing_parts
from traffic3d_core.evaluation.report import count_text, interval_text
from traffic3d_core.evaluation.titles import title
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.scene import Primitives
from traffic3d_core.simulation.render import render

ROAD = np.stack(np.meshgrid(np.arange(5.1, 25, 0.2), np.arange(-7.9, 8, 0.2), 0), axis=-1).reshape(-1, 3)
POST = np.array([(10.1, 0.1, z) for z in (0.5, 1.0, 1.5)])


def test_a_post_is_one_standing_cell_and_a_branch_a_kerb_and_a_reflection_are_none():
    branch, kerb, mirrored = POST + (3, 0, 2), POST * (1, 1, 0.2) + (5, 0, 0), POST * (1, 1, -1) + (-3, 0, 0)
    cells = Cells.of(np.vstack([ROAD, POST, branch, kerb, mirrored]))
    np.testing.assert_allclose(cells.standing, [(10.1, 0.1)])
    assert np.linalg.norm(cells.level - (10.1, 0.1), axis=1).min() == pytest.approx(1, abs=0.03)
    assert np.abs(cells.level).max(axis=0) == pytest.approx((19.9, 2.9))
    assert [np.isclose(cells.level, (x, 0.1)).all(axis=1).any() for x in (13.1, 15.1, 7.1)] == [True, False, True]


@pytest.mark.parametrize(
    ("obstacle_m", "free_m", "missed", "cleared"), [(0.9, 0, 0, 0), (1.1, 0.4, 1, 0), (2, 0.2, 1, 1)]
)
def test_a_standing_cell_is_cleared_only_if_it_is_missed(obstacle_m, free_m, missed, cleared):
    cells = Cells(np.array([[10.0, 0]]), np.array([[10 + obstacle_m, 0.15], [10 + free_m, 0.45], [15, 0]]))
    found = statistics.values([cells.parts(np.array([[10 + obstacle_m, 0, 1]]), np.array([[10 + free_m, 0, 0]]))])
    assert list(found.values()) == pytest.approx([missed, cleared, 1 / 3, 1 / 3])


@pytest.mark.parametrize("seed", range(3))
def test_the_cells_are_the_same_from_any_mounting(seed):
    rng = np.random.default_rng(seed)
    ground = Ground.from_mounting(rng.uniform(0.5, 4), rng.uniform(-0.1, 0.3), rng.normal(0, 0.03))
    cells, found = cells_in_view(ground.to_camera(np.vstack([ROAD, POST])), Camera.from_fov(640, 480, 90))
    assert found.height == pytest.approx(ground.height, abs=0.01)
    np.testing.assert_allclose(cells.standing, [(10.1, 0.1)])


def test_things_on_the_road_are_regions_of_the_mask_30_px_tall_or_more(tmp_path, write_files):
    mask, camera = np.full((200, 400), 255, np.uint8), Camera(400, 200, 100, 100, 0, 0)
    mask[100:] = 0
    mask[100:150, :50] = mask[100:150, 100:150] = mask[100:150, 200:250] = mask[100:129, 300:350] = 1
    write_files({"images/a.png": mask, "masks/a.png": mask})
    (frame,) = load_frames("obstacles", tmp_path, "val")
    free = camera.rays(np.array([(25.0, 125), (125, 125), (202, 125), (325, 115)]))
    scene = SimpleNamespace(camera=camera, obstacles=camera.rays(np.array([(53.0, 125)])), free_ground=free)
    assert statistics.values([thing_parts(scene, frame.objects, "a")]) == pytest.approx(
        {"things_marked": 1 / 3, "things_cleared": 1 / 3}
    )


def test_a_rigs_side_camera_gets_the_scan_in_its_own_frame(tmp_path, write_files):
    lens = {"width": 64, "height": 48, "fx": 50, "fy": 50, "cx": 32, "cy": 24}
    front, left = [[0, 0, 1, 2], [-1, 0, 0, 0]], [[1, 0, 0, 1], [0, 0, 1, 0.5]]
    cameras = {
        name: lens | {"base_from_camera": [*rows, [0, -1, 0, 1.5], [0, 0, 0, 1]]}
        for name, rows in (("front", front), ("left", left))
    }
    write_files({"a/rig.json": json.dumps({"cameras": cameras}), "a/lidar.npy": np.array([[3.0, 10.5, 0]])})
    (frame,) = load_frames("rigs", tmp_path, "side")
    assert (frame.name, frame.points().tolist()) == ("a_left", [[2, 1.5, 10]])
    assert [frame.name for frame in load_frames("rigs", tmp_path / "a", "along")] == ["a_front"]


def test_each_harm_hides_the_road_in_its_own_way(shot, camera):
    pictures = {name: (rgb, lens) for name, rgb, lens in harmed(shot.rgb, camera, shot.labels, seed=0)}
    assert len(pictures) == 7
    assert all(rgb.shape == (lens.height, lens.width, 3) and rgb.dtype == np.uint8 for rgb, lens in pictures.values())
    assert (pictures["mostly_covered"][0].max(axis=2) < 110).mean() > 0.8
    assert 0 < (pictures["black_but_for_a_clock"][0] > 200).mean() < 0.01
    assert len(list(harmed(shot.rgb, camera, np.full_like(shot.labels, c.ROAD), seed=0))) == 5


def test_a_low_horizon_is_scored_on_the_cars_that_stay_whole(camera):
    truth = Annotations.from_boxes([c.CAR] * 3, [(0, 190, 60, 240), (100, 190, 160, 270), (200, 190, 300, 300)])

    def see(rgb, lens):
        assert lens.height == len(rgb) and lens.height in (384, 277)
        found = truth[: 3 if lens.height == 384 else 1]
        columns = (found.center, found.size, found.rotation, found.rotation, found.box_2d)
        return SimpleNamespace(primitives=Primitives(found.label, np.ones(len(found)), *columns))

    parts = low_horizon_parts(see, Frame("a", None, objects=truth), np.zeros((384, 832, 3)), camera)
    assert statistics.values([parts]) == {"whole_car_recall/uncropped": 1, "whole_car_recall/low_horizon": 0.5}


def test_the_bias_is_how_much_too_far_the_car_ahead_is_placed(monkeypatch):
    monkeypatch.setattr(mounts, "HEIGHTS_M", (0.6,))
    ((street, ahead),) = mounts.streets_behind_a_car(1)

    def see(rgb, lens):
        o = render(street, lens, Ground.from_mounting(lens.mount_height_m)).objects
        nodes = Primitives(o.label, np.ones(len(o)), o.center, o.size, o.rotation, o.rotation, o.box_2d)
        return SimpleNamespace(primitives=replace(nodes, center=1.2 * nodes.center))

    assert list(statistics.values([mounts.mount_parts(see, street, ahead)]).values()) == pytest.approx([0.2, 1])


def test_one_cyclist_in_many_frames_is_one_object_with_a_wide_interval():
    frames = [
        {"recall": statistics.share(1, 1, ["0001 7"]), "error": statistics.median(np.array([m])).of(["0001 7"])}
        for m in np.linspace(1, 2, 14)
    ]
    recall, error = statistics.figures(frames).values()
    assert (recall.frames, count_text(recall), interval_text(recall)) == (14, "1 object", "0.207 to 1.000")
    assert interval_text(error) == "too few to tell"
    assert "near miss" not in title("near_miss_rate")
    assert title("rider_recall/0_to_10_m") == "riders: share found (recall), 0 to 10 m"


def test_a_label_file_with_no_picture_costs_only_its_frame_and_halves_share_the_rest(
    tmp_path, write_files, shot, capfd
):
    calibration = "P2: 540 0 410 0 0 540 185 0 0 0 1 0\nR0_rect: 1 0 0 0 1 0 0 0 1\nTr_velo_to_cam:" + " 0" * 12
    label = "Car 0 0 0 380 180 440 230 1.5 1.6 4 0 1.6 18 0"
    files = {f"training/label_2/{name}.txt": label for name in "abcde"}
    files |= {f"training/calib/{name}.txt": calibration for name in "abcd"}
    write_files(files | {f"training/image_2/{name}.png": shot.rgb for name in "abd"})

    def scored(*options):
        main(["eval", "kitti", str(tmp_path), "--out", str(tmp_path / "out"), *options])
        found = json.loads((tmp_path / "out/metrics.json").read_text())
        return found["frames"], [cause[:7] for cause in found["skipped"]], found["metrics"]

    assert scored()[:2] == (3, ["frame c", "frame e"])
    assert "frames left out: 2" in capfd.readouterr().err
    assert scored("--half", "first")[:2] == (2, ["frame c"])
    frames, skipped, figures = scored("--half", "second", "--trial", "harms")
    assert (frames, skipped, figures["frames_that_clear_ground/unharmed"]["value"]) == (1, ["frame e"], 1)
