from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("torch")

from traffic3d_core import classes as c
from traffic3d_core.datasets.frame import Annotations
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.models.layout import VISIBILITY
from traffic3d_core.simulation.render import render
from traffic3d_core.training.augmentation.canvas import Canvas
from traffic3d_core.training.augmentation.cut_outs import CutOut, CutOuts, as_arrays
from traffic3d_core.training.augmentation.obstacles import paint_marks, paste_obstacles
from traffic3d_core.training.augmentation.remounting import remounted
from traffic3d_core.training.augmentation.windows import choose_window
from traffic3d_core.training.crops import CropMaker
from traffic3d_core.training.example_cache import ExampleCache
from traffic3d_core.training.examples import load_example
from traffic3d_core.training.recipe import Phase, Phases, Recipe, Source
from traffic3d_core.training.supervision import object_targets as columns


def recipe(**changes):
    return Recipe([Source("a", "simulation", "ours")], Phases(*[Phase(1.0)] * 4), crop=(640, 384), **changes)


@pytest.fixture
def example(frame, shot, camera):
    log_pixel_m = np.log(shot.depth_m.clip(max=200) / camera.fy)[2::4, 2::4]
    return replace(load_example(frame, 540, None), log_pixel_m=log_pixel_m, is_to_scale=True, road=shot.ground)


@pytest.fixture
def empty_road(shot, camera):
    drop = (np.arange(2, 384, 4)[:, None] - camera.cy) * np.ones(208)
    labels, depth = np.where(drop > 8, c.ROAD, c.SKY).astype(np.uint8), np.log(1.6 / np.maximum(drop, 1))
    return Canvas(camera, shot.ground, np.full_like(shot.rgb, 100), labels, depth, np.nan * depth, True)


@pytest.mark.parametrize("seed", range(16))
def test_a_window_keeps_the_road_on_its_plane_and_cars_in_their_boxes(example, seed):
    window = choose_window(example, recipe(), np.random.default_rng(seed))
    camera, ground, labels = window.camera, window.ground(example.road), window.cut(example.labels, 4, c.UNLABELLED)
    for depth in window.depths(example, 4):
        row, column = np.nonzero((labels == c.ROAD) & np.isfinite(depth))
        xyz = camera.rays(4 * np.column_stack([column, row]) + 1.5) * camera.fy * np.exp(depth[row, column, None])
        assert not len(row) or np.median(-xyz @ ground.normal) == pytest.approx(1.6, rel=0.04)
    far = window.objects(example.objects)[example.objects.center[:, 2] > 20]
    np.testing.assert_allclose(camera.project(far.center), (far.box_2d[:, :2] + far.box_2d[:, 2:]) / 2, atol=12)


@pytest.mark.parametrize("seed", range(8))
def test_a_crops_targets_follow_its_zoom_turn_and_mirror(example, shot, seed):
    make = CropMaker(recipe(blinded_share=0, remounted_share=0), CutOuts(), lambda _: shot.rgb)
    crop = make(example, np.random.default_rng(seed), aim=c.CAR)
    keypoints, z, goes_away = crop["vehicle_keypoints"], crop["vehicle_center"][:, 2], np.cos(crop["vehicle_yaw"]) > 0
    assert ((keypoints[:, 25, 0] < keypoints[:, 32, 0]) == goes_away)[z > 8].all()  # its left tail lamp is on our left
    assert not keypoints[goes_away, 58:62, 2].any()
    cars = crop["objects"][crop["objects"][:, columns.CLASS] == c.CAR - c.PERSON]
    x, y = ((cars[:, 1:3] + cars[:, 3:5]) / 2).T
    assert np.median(crop["labels"][(y / 4).astype(int), (x / 4).astype(int)]) == c.CAR
    yaw = cars[:, columns.HEADING] - np.arctan((x - crop["intrinsics"][2]) / crop["intrinsics"][0])
    assert np.abs(np.sin(yaw - np.arctan(np.median(np.tan(yaw))))).max() < 0.2  # every car points along the street


def test_a_blinded_crop_names_its_cause_and_teaches_no_ground_there(example, shot):
    make, causes = CropMaker(recipe(blinded_share=1), CutOuts(), lambda _: shot.rgb), set()
    for seed in range(20):
        crop = make(example, np.random.default_rng(seed))
        is_blind = ~np.isin(crop["visibility"], (0, c.UNLABELLED))
        assert not c.IS_GROUND[crop["labels"][4::8, 4::8][is_blind]].any()
        causes |= set(crop["visibility"][is_blind].tolist())
    assert causes == set(range(1, len(VISIBILITY)))


@pytest.mark.parametrize("height_m", [0.7, 2.4])
def test_a_remounted_frame_is_what_that_mount_sees(example, street, camera, height_m):
    moved, true = remounted(example, height_m), render(street, camera, Ground.from_mounting(height_m))
    rows = min(len(moved.labels), 96)
    labels, true_labels = moved.labels[:rows], true.labels[2::4, 2::4][:rows]
    is_judged = (labels != c.UNLABELLED) & (true_labels != c.SKY)
    assert (labels == true_labels)[is_judged].mean() > 0.8
    error = moved.log_pixel_m[:rows] - np.log(true.depth_m[2::4, 2::4][:rows] / camera.fy)
    assert np.nanmedian(np.abs(error[is_judged])) < 0.03
    clear = moved.objects[(moved.objects.occlusion == 0) & (moved.objects.center[:, 2] > 12)]
    for track, box in zip(clear.track, clear.box_2d, strict=True):
        np.testing.assert_allclose(true.objects.box_2d[true.objects.track == track][0], box, atol=12)


def test_a_pasted_person_stands_on_the_ground_to_scale_with_its_labels(tmp_path, empty_road, camera):
    person = CutOut(np.full((60, 20, 4), 255, np.uint8), c.PERSON, np.nan, np.full(3, np.nan))
    np.savez(tmp_path / "a.npz", **as_arrays([person]))
    rng, objects = np.random.default_rng(1), Annotations.from_boxes([], [])
    while not len(objects):
        objects = CutOuts([tmp_path / "a.npz"]).paste(empty_road, objects, rng)
    _, top, _, foot = objects.box_2d.T
    np.testing.assert_allclose((foot - top) / (foot - camera.cy) * 1.6, 1.75, rtol=0.1)
    assert (empty_road.rgb[2::4, 2::4][empty_road.labels == c.PERSON] != 100).all()
    assert (empty_road.labels == c.PERSON).tolist() == np.isfinite(empty_road.taught).tolist()


@pytest.mark.parametrize("seed", range(4))
def test_obstacles_are_labelled_at_the_depth_of_their_feet_and_marks_stay_road(empty_road, shot, camera, seed):
    rng, before = np.random.default_rng(seed), empty_road.labels.copy()
    paint_marks(empty_road, rng)
    assert (empty_road.rgb != 100).any()
    assert (empty_road.labels == before).all()
    while not (empty_road.labels == c.OBSTACLE).any():
        paste_obstacles(empty_road, shot.rgb, CutOuts(), np.zeros((0, 4)), rng)
    row, column = np.argwhere(empty_road.labels == c.OBSTACLE)[-1]
    assert np.exp(empty_road.taught[row, column]) * (4 * row + 4 - camera.cy) == pytest.approx(1.6, rel=0.3)


def test_a_cached_example_is_loaded_once_and_comes_back_whole(tmp_path, example):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/mine.txt").touch()
    cache = ExampleCache(tmp_path, [body for body in example.objects.body if body])
    cache.get("a/0", lambda: example)
    again = cache.get("a/0", pytest.fail)
    for name in ("rgb", "labels", "lidar", "log_pixel_m"):
        np.testing.assert_array_equal(getattr(again, name), getattr(example, name))
    assert all(ours is theirs for ours, theirs in zip(again.objects.body, example.objects.body, strict=True))
    cache.clear()
    assert [path.name for path in tmp_path.glob("*/*")] == ["mine.txt"]
