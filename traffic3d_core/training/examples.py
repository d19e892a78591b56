"""A frame with all that is known about it, from its data set and from the teachers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import LABEL_SETS, Annotations, Frame, points_in_view
from traffic3d_core.datasets.vehicle_labels import with_bodies
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground

SHOWS_OBJECT = c.any_of(*(index for index, members in enumerate(LABEL_SETS) if c.IS_OBJECT[members[0]]))
SHOWS_GROUND = c.any_of(*(index for index, members in enumerate(LABEL_SETS) if c.IS_GROUND[members[0]]))
_LIKE_A_LARGE_VEHICLE = c.IS_VEHICLE | c.any_of(c.BUILDING, c.WALL, c.FENCE, c.SIGN, c.UNLABELLED)
_TRUSTED_SCORE = 0.8
_VAN_LARGENESS = 0.2
_CAR_BOX_M, _WINDSCREEN_M = 1.65, 1.45
_BOX_HEIGHTS_M = {c.CAR: _CAR_BOX_M, c.TRUCK: 2.9}


@dataclass(frozen=True, eq=False)
class Example:
    """All arrays are in the picture's pixels, though `log_pixel_m` may cover it at a lower resolution."""

    rgb: Array
    camera: Camera
    """Nominal, if the frame has none."""
    labels: Array
    objects: Annotations | None
    lidar: Array
    """Rows of x, y and log_pixel_m, farthest first."""
    log_pixel_m: Array | None
    is_to_scale: bool
    """Whether `log_pixel_m` is right as it stands, or only up to a constant."""


def teacher_files(folder: Path, frame: Frame) -> tuple[Path, Path]:
    """Where a frame's dense labels and its boxes are kept."""
    return folder / f"{frame.name}.dense.npz", folder / f"{frame.name}.boxes.npy"


def cut_outs_file(folder: Path) -> Path:
    """Where the road users that were cut out of a source's frames are kept."""
    return folder / "cut_outs.npz"


def headings_file(folder: Path, frame: Frame) -> Path:
    """Where the heading and the largeness of each box that `load_example` gives are kept."""
    return folder / f"{frame.name}.vehicles.npy"


def load_example(frame: Frame, nominal_focal_px: float, teacher_folder: Path | None) -> Example:
    """Read a frame, and fill its gaps with what the teachers left in `teacher_folder`."""
    rgb = frame.image()
    height, width = rgb.shape[:2]
    camera = frame.camera or Camera(width, height, nominal_focal_px, nominal_focal_px, width / 2, height / 2)
    labels = frame.labels() if frame.labels else np.full((height, width), c.UNLABELLED, np.uint8)
    points = frame.points() if frame.points else np.zeros((0, 3))
    own = None if frame.objects is None else with_bodies(frame.objects, points)
    row, column, depth_m = points_in_view(points, camera)
    lidar = np.column_stack([column, row, np.log(depth_m / camera.fy)])[np.argsort(-depth_m)].astype(np.float32)
    if teacher_folder is None:
        return Example(rgb, camera, labels, own, lidar, None, is_to_scale=False)

    dense_file, boxes_file = teacher_files(teacher_folder, frame)
    log_pixel_m = np.full((height // 2, width // 2), np.nan, np.float32)
    if not frame.labels:
        with np.load(dense_file) as dense:
            labels = cv2.resize(dense["labels"], (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
            log_pixel_m = cv2.blur(dense["log_pixel_m"].astype(np.float32), (9, 9))
    objects = _trusted_boxes(np.load(boxes_file), labels, bool(frame.labels), camera) if own is None else own
    if (path := headings_file(teacher_folder, frame)).exists():
        level, middles = Ground.from_mounting(0), camera.rays((objects.box_2d[:, :2] + objects.box_2d[:, 2:]) / 2)
        heading, largeness = np.load(path).T
        label = np.where((objects.label == c.TRUCK) & (largeness < _VAN_LARGENESS), c.CAR, objects.label)
        objects = replace(objects, label=label, rotation=level.rotations(heading + level.azimuths(middles)))
    if not frame.labels:
        _name_vehicles(labels, objects)
    is_to_scale = frame.has_poses or frame.points is not None or _scale_by_cars(log_pixel_m, labels, objects)
    if is_to_scale:
        _depth_by_objects(log_pixel_m, labels, objects, camera)
    return Example(rgb, camera, labels, objects, lidar, log_pixel_m, is_to_scale)


def _inside(box: Array) -> tuple[slice, slice]:
    x0, y0, x1, y1 = np.maximum(box, 0).astype(int)
    return slice(y0, y1 + 1), slice(x0, x1 + 1)


def _trusted_boxes(found: Array, labels: Array, are_its_own: bool, camera: Camera) -> Annotations:
    """The detector's boxes: those that the labels bear out are objects, and the doubtful ones are left unjudged."""
    found = found[np.argsort(-found[:, 1])]
    label, score, box = found[:, 0].astype(np.int64), found[:, 1], boxes.clip(found[:, 2:], camera)
    is_ours = np.array([(labels[_inside(b)] == c.BONNET).mean() > 0.3 for b in box], bool)
    is_shown = np.array([SHOWS_OBJECT[labels[_inside(b)]].mean() > 0.15 for b in box], bool)
    rides = boxes.covered(box, box) * np.isin(label, (c.MOTORCYCLE, c.BICYCLE)) > 0.3
    label[(label == c.PERSON) & rides.any(axis=1)] = c.RIDER
    for row in np.flatnonzero(label == c.TRUCK):  # COCO calls a van a truck, and Cityscapes calls it a car
        counts = np.bincount(labels[_inside(box[row])].ravel(), minlength=256) * are_its_own
        label[row] = c.CAR if counts[c.CAR] > counts[c.TRUCK] else c.TRUCK
    label[(score < _TRUSTED_SCORE) | ~is_shown] = c.UNLABELLED
    keep = ~is_ours & ~np.tril(boxes.ious(box, box) > 0.7, -1).any(axis=1)
    return Annotations.from_boxes(label[keep], box[keep])


def _name_vehicles(labels: Array, objects: Annotations) -> None:
    """The dense teacher has seen few trucks and buses, so a vehicle's pixels take their box's class."""
    for index in np.argsort(objects.box_2d[:, 3]):
        if c.IS_VEHICLE[objects.label[index]]:
            region = labels[_inside(objects.box_2d[index])]
            is_missed = (
                objects.label[index] != c.CAR and objects.occlusion[index] < 2 and c.IS_VEHICLE[region].mean() < 0.5
            )
            region[(_LIKE_A_LARGE_VEHICLE if is_missed else c.IS_VEHICLE)[region]] = objects.label[index]


def _scale_by_cars(log_pixel_m: Array, labels: Array, objects: Annotations) -> bool:
    """Correct the depth of a frame with no 3D truth, in place. Returns whether it had cars to do that with.

    A car's height in pixels gives the metres that a pixel spans there, and the rows where cars of each
    height stand give the road's plane. The teacher, which knows one camera, sees other roads far too steep.
    """
    rows, columns = log_pixel_m.shape
    is_ground = SHOWS_GROUND[labels[: 2 * rows : 2, : 2 * columns : 2]]
    log_pixel_m[is_ground] = np.nan
    tall = objects.box_2d[:, 3] - objects.box_2d[:, 1]
    is_clear = boxes.covered(objects.box_2d, objects.box_2d).sum(axis=1) < 1.5
    usable = (objects.label == c.CAR) & is_clear & (tall > 0.025 * len(labels)) & (tall < 0.3 * len(labels))
    if not usable.any():
        return False
    box, tall = objects.box_2d[usable], tall[usable]
    x, y = np.minimum((box[:, :2] + box[:, 2:]) // 4, (columns - 1, rows - 1)).astype(int).T
    offsets = np.log(_CAR_BOX_M / tall) - log_pixel_m[y, x]
    log_pixel_m += np.nanmedian(offsets) if np.isfinite(offsets).any() else np.nan

    # foot = horizon + tall × mount height / car height, with the mount height held near a windscreen's.
    trust = 1 / (3 + 0.12 * tall)
    terms = np.vstack([np.column_stack([trust, trust * tall / _CAR_BOX_M]), (0, 1 / 0.15)])
    horizon, mount_m = np.linalg.lstsq(terms, np.append(trust * box[:, 3], _WINDSCREEN_M / 0.15), rcond=None)[0]
    below = 2 * np.arange(rows) + 0.5 - horizon
    road = np.where(below > 0.03 * len(labels), np.log(max(mount_m, 0.5) / np.maximum(below, 1)), np.nan)
    np.copyto(log_pixel_m, road[:, None].astype(np.float32), where=is_ground)
    return True


def _depth_by_objects(log_pixel_m: Array, labels: Array, objects: Annotations, camera: Camera) -> None:
    """Give each road user's pixels the depth of its 3D box, or else the one that its height implies, in place.

    The teacher has seen few lorries, buses and people, and puts them much too far away.
    """
    shows_object = SHOWS_OBJECT[labels[: 2 * log_pixel_m.shape[0] : 2, : 2 * log_pixel_m.shape[1] : 2]]
    for index in np.argsort(objects.box_2d[:, 3]):
        one, window = objects[index : index + 1], _inside(objects.box_2d[index] / 2)
        label, (_, top, _, foot), (row, column) = one.label[0], one.box_2d[0], np.nonzero(shows_object[window])
        if label == c.UNLABELLED:
            continue
        if np.isfinite(one.center).all():
            rays = camera.rays(2.0 * np.column_stack([column + window[1].start, row + window[0].start]))
            pixel_m = boxes.entry_depths(rays[None], one.center, 0.88 * one.size, one.rotation)[0] / camera.fy
            log_pixel_m[window][row, column] = np.log(pixel_m)
        else:
            is_whole = top > 2 and foot < len(labels) - 3 and foot > top + 8
            height_m = _BOX_HEIGHTS_M.get(label, c.TYPICAL_SIZES_M[label, 2])
            log_pixel_m[window][row, column] = np.log(height_m / (foot - top)) if is_whole else np.nan
