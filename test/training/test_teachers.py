from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import pytest
from rich.progress import Progress

pytest.importorskip("torch")

import timm
import torch

from traffic3d_core import classes as c
from traffic3d_core.datasets.frame import Annotations
from traffic3d_core.geometry import boxes
from traffic3d_core.inference.manifest import SHIPPED_MODEL
from traffic3d_core.training import dataset
from traffic3d_core.training.examples import load_example, teacher_file
from traffic3d_core.training.recipe import Phase, Phases, Recipe, Source, Teachers
from traffic3d_core.training.supervision.object_targets import ray_headings
from traffic3d_core.training.teachers import dense_teacher, mask_teacher, teaching
from traffic3d_core.training.teachers.heading_teacher import HeadingTeacher, clear_rows
from traffic3d_core.training.teachers.start_teacher import StartTeacher

CPU = torch.device("cpu")


@pytest.fixture
def small_encoder(monkeypatch):
    """In place of the pretrained one, which would need a download."""
    small = partial(timm.create_model, "vit_tiny_patch16_224", pretrained=False, depth=4, dynamic_img_size=True)
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: small())
    torch.manual_seed(0)


@pytest.fixture
def taught(tmp_path, frame, shot):
    """Loads the frame with only these 2D boxes, and a dense teacher's labels and depth."""

    def load(objects, labels=shot.labels, log_error=0.0):
        bare = replace(frame, camera=None, objects=objects, labels=None, points=None)
        depth = np.log(shot.depth_m.clip(max=200) / 540)[::4, ::4] + log_error
        np.savez(teacher_file(tmp_path, bare, "dense"), labels=labels[::2, ::2], log_pixel_m=depth)
        return load_example(bare, 540, tmp_path)

    return load


def test_the_heading_teacher_gives_back_the_headings_that_it_was_fitted_on(small_encoder, shot, camera):
    known, teacher = shot.objects[clear_rows(shot.objects)], HeadingTeacher("small", CPU)
    crops, true = teacher.crops(shot.rgb.view, known.box_2d), ray_headings(known, camera)
    teacher.fit([(crops, *map(torch.from_numpy, (known.label, true, known.size)))])
    for pictures, wanted in ((crops, true), (crops.flip(2), -true)):
        said = teacher(pictures, known.label)[:, 0]
        assert np.isfinite(said[known.label == c.PERSON]).any()
        assert np.nanmedian(np.cos(said - wanted)) > 0.95
    is_car = known.label == c.CAR
    np.testing.assert_allclose(teacher(crops, known.label)[is_car, 2:], known.size[is_car], rtol=0.2)


def test_the_dense_teacher_learns_labels_and_depth(small_encoder, monkeypatch, frame, shot):
    monkeypatch.setattr(dense_teacher, "_PATCHES", 130)
    teacher, rng = dense_teacher.DenseTeacher("small", CPU), np.random.default_rng(0)
    teacher.add_lessons(teacher.lesson(load_example(frame, 540, None), rng) for _ in range(8))
    teacher.fit(120, rng, lambda: None)
    ((labels, log_pixel_m),) = teacher(teacher.picture(shot.rgb)[None], [384])

    def truth(image, like):
        return image[
            np.ix_(*(((np.arange(n) + 0.5) * m / n).astype(int) for n, m in zip(like.shape, image.shape, strict=True)))
        ]

    assert (labels == truth(shot.labels, labels)).mean() > 0.55
    assert np.median(np.abs(log_pixel_m - np.log(truth(shot.depth_m, log_pixel_m) / 540))) < 0.3


def test_fine_tuning_trains_the_encoder_and_labels_frames_that_have_only_boxes(
    small_encoder, tmp_path, monkeypatch, frame, shot, device
):
    cars = shot.objects[shot.objects.label == c.CAR]
    boxed = replace(
        frame, camera=None, labels=None, points=None, objects=Annotations.from_boxes(cars.label, cars.box_2d)
    )
    monkeypatch.setattr(dataset, "_frames", lambda source, _: [frame if source.name == "true" else boxed])
    monkeypatch.setattr(dense_teacher, "_PATCHES", 130)
    monkeypatch.setattr(teaching, "_FINE_TUNING_CROPS", ((192, 128),))
    encoders = []
    monkeypatch.setattr(
        timm, "create_model", lambda *_, new=timm.create_model, **__: encoders.append(new()) or encoders[-1]
    )
    teachers = Teachers(steps=20, lessons=2, fine_tuning_steps=3, detector=None)
    sources = [Source(name, "kitti", "ours") for name in ("true", "boxed")]
    data = dataset.TrainingSet(Recipe(sources, Phases(*[Phase(1e-3)] * 4), teachers=teachers), None, tmp_path)
    teaching.Teaching(data, teachers, tmp_path, device, Progress(disable=True)).run(None)
    frozen, tuned = (encoder.blocks[-1].mlp.fc2.bias for encoder in encoders)
    assert not frozen.any()
    assert tuned.any()
    example = data.example(sources[1], 0)
    assert np.isfinite(example.log_pixel_m).all()
    assert np.isfinite(example.objects.size[clear_rows(example.objects)]).all()
    # What it learns from has no depth of its own making, such as the sky's.
    assert np.isnan(data.for_teacher((192, 128)).example(sources[1], 0).log_pixel_m[0]).all()


def test_an_unlabelled_frames_cars_give_its_scale_and_its_road(tmp_path, frame, shot, taught):
    cars, in_the_sky = shot.objects[(shot.objects.label == c.CAR) & (shot.objects.occlusion == 0)], [400, 0, 430, 20]
    np.save(
        teacher_file(tmp_path, frame, "boxes"),
        [*([c.CAR, 0.95, *box] for box in cars.box_2d), [c.CAR, 0.99, *in_the_sky]],
    )
    example = taught(None, log_error=0.5)
    assert example.objects.label.tolist() == [c.UNLABELLED] + [c.CAR] * len(cars)
    assert example.is_to_scale
    assert example.road.height == pytest.approx(1.6, rel=0.15)
    assert np.median(np.abs(example.log_pixel_m - np.log(shot.depth_m.clip(max=200) / 540)[2::4, 2::4])) < 0.2


def test_a_truck_that_the_teacher_takes_for_a_van_is_a_car_unless_it_stands_too_tall(tmp_path, frame, shot, taught):
    cars = shot.objects[(shot.objects.label == c.CAR) & (shot.objects.occlusion == 0)].box_2d
    trucks = [[0, 180, 60, 240], [100, 180, 160, 240], [200, 180, 260, 240], [700, 110, 760, 240]]
    said = [[0, 0.05], [0, 0.7], [np.nan, np.nan], [0, 0.05]] + [[0, 0]] * len(cars)
    np.save(teacher_file(tmp_path, frame, "headings"), said)
    objects = taught(Annotations.from_boxes([c.TRUCK] * 4 + [c.CAR] * len(cars), [*trucks, *cars])).objects
    assert objects.label[:4].tolist() == [c.CAR, c.TRUCK, c.TRUCK, c.TRUCK]


def test_boxes_name_vehicles_and_the_bonnet_is_filled_to_the_bottom(taught):
    labels = np.full((384, 832), c.ROAD, np.uint8)
    labels[200:260, 300:400], labels[320:350] = c.CAR, c.BONNET
    labels[100:140, 300:400], labels[100:140, 600:700] = c.CAR, c.BICYCLE
    example = taught(Annotations.from_boxes([c.BUS, c.TRUCK], [[300, 200, 399, 259], [500, 200, 599, 259]]), labels)
    assert (example.labels[102:128, 152:198] == c.BUS).all()
    assert (example.labels[102:128, 252:298] == c.UNLABELLED).all()  # the teacher missed it, so that is no road
    assert (example.labels[50:70, 150:200] == c.UNLABELLED).all()  # no box bears it out
    assert (example.labels[50:70, 300:350] == c.BICYCLE).all()
    assert (example.labels[161:] == c.BONNET).all()


def test_a_tiles_mask_lands_on_its_road_user(frame, shot):
    example = load_example(frame, 540, None)
    rows = np.flatnonzero(mask_teacher.is_wanted(shot.objects, np.full(256, 30)))[:1]
    (tile,) = mask_teacher.tiles(0, example, rows, shot.objects.label)
    mask, (x0, y0, x1, y1) = np.zeros((256, 256), np.uint8), np.rint(tile.box).astype(int)
    mask[y0:y1, x0:x1] = 1
    row, column = np.nonzero(mask_teacher.mask_labels([replace(tile, mask=mask)]) == shot.objects.label[rows[0]])
    np.testing.assert_allclose(
        2 * np.array([column.min(), row.min(), column.max(), row.max()]), shot.objects.box_2d[rows[0]], atol=3
    )


def test_the_start_model_labels_a_frame_in_the_frames_own_pixels(shot, camera):
    labels, log_pixel_m, found = StartTeacher(SHIPPED_MODEL)(shot.rgb, camera)
    true = cv2.resize(shot.labels, labels.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    assert (labels == true)[labels <= c.BICYCLE].mean() > 0.85
    assert c.OBSTACLE not in labels
    true_m = cv2.resize(shot.depth_m, log_pixel_m.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    assert np.median(np.abs(log_pixel_m - np.log(true_m / camera.fy))[true_m < 30]) < 0.2
    assert boxes.ious(found[:2, 2:], shot.objects.box_2d).max(axis=1).min() > 0.7
