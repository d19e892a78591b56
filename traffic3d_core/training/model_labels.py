"""Correcting the dense teacher's labels and depth by a frame's boxes, masks and LiDAR. All of it works in place."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import ANYTHING_STANDING, LABEL_SETS, Annotations, pixels_in_view
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground, fit_ground


def _sets_of(is_member: Array) -> Array:
    return c.any_of(*(index for index, members in enumerate(LABEL_SETS) if is_member[members[0]]))


SHOWS_OBJECT, SHOWS_VEHICLE, SHOWS_GROUND = map(_sets_of, (c.IS_OBJECT, c.IS_VEHICLE, c.IS_GROUND))
TWO_WHEELED = LABEL_SETS.index((c.RIDER, c.MOTORCYCLE, c.BICYCLE))
_IS_UNSURE = c.any_of(c.UNLABELLED, ANYTHING_STANDING)
_IS_ROOTED = c.any_of(c.BUILDING, c.WALL, c.FENCE, c.POLE, c.VEGETATION)
_TRUSTED_SCORE = 0.8
_CAR_BOX_M, _WINDSCREEN_M, _TALLEST_VAN_M = 1.65, 1.4, 2.45
_BOX_HEIGHTS_M = {c.CAR: _CAR_BOX_M, c.TRUCK: 2.9, c.PERSON: 1.72}


@dataclass(frozen=True, eq=False)
class LabelledCells:
    """Labels and depth on one grid over the picture of `camera`, in whose pixels the depth and all boxes are."""

    camera: Camera
    labels: Array
    log_pixel_m: Array

    @classmethod
    def of(cls, camera: Camera, labels: Array, log_pixel_m: Array, own_labels: Array | None) -> LabelledCells:
        """On the grid of the teacher's labels, in whose place a data set's own are taken."""
        size = labels.shape[::-1]
        labels = labels if own_labels is None else cv2.resize(own_labels, size, interpolation=cv2.INTER_NEAREST_EXACT)
        return cls(camera, labels, cv2.resize(log_pixel_m.astype(np.float32), size))

    @cached_property
    def grid(self) -> Camera:
        """The camera whose pixels are the cells."""
        return self.camera.resized(*self.labels.shape[::-1])

    def window(self, box: Array) -> tuple[slice, slice]:
        """The cells of a 2D box."""
        scale = np.tile(np.divide(self.labels.shape[::-1], (self.camera.width, self.camera.height)), 2)
        x0, y0, x1, y1 = np.maximum((box + 0.5) * scale, 0).astype(int)
        return slice(y0, y1 + 1), slice(x0, x1 + 1)


def trusted_boxes(found: Array, cells: LabelledCells, are_own_labels: bool) -> Annotations:
    """The detector's boxes: those that the labels agree with are objects, and the doubtful ones are left unjudged."""
    found = found[np.argsort(-found[:, 1])]
    label, score, box = found[:, 0].astype(np.int64), found[:, 1], boxes.clip(found[:, 2:], cells.camera)
    inside = [cells.labels[cells.window(each)] for each in box]
    is_ours = np.array([(labels == c.BONNET).mean() > 0.3 for labels in inside], bool)
    is_shown = np.array([SHOWS_OBJECT[labels].mean() > 0.15 for labels in inside], bool)
    rides = boxes.covered(box, box) * np.isin(label, (c.MOTORCYCLE, c.BICYCLE)) > 0.3
    label[(label == c.PERSON) & rides.any(axis=1)] = c.RIDER
    for row in np.flatnonzero(label == c.TRUCK):  # COCO calls a van a truck, and Cityscapes calls it a car
        counts = np.bincount(inside[row].ravel(), minlength=256) * are_own_labels
        label[row] = c.CAR if counts[c.CAR] > counts[c.TRUCK] else c.TRUCK
    label[(score < _TRUSTED_SCORE) | ~is_shown] = c.UNLABELLED
    keep = ~is_ours & ~np.tril(boxes.ious(box, box) > 0.7, -1).any(axis=1)
    return Annotations.from_boxes(label[keep], box[keep])


def label_by_boxes(cells: LabelledCells, objects: Annotations) -> None:
    """A road user's pixels take their box's class, nearest box last. Where the teacher missed it, none is judged."""
    for index in np.argsort(objects.box_2d[:, 3]):
        label, region = objects.label[index], cells.labels[cells.window(objects.box_2d[index])]
        if label == c.UNLABELLED or not region.size:
            continue
        is_kind = SHOWS_VEHICLE[region] if c.IS_VEHICLE[label] else SHOWS_OBJECT[region] & ~SHOWS_VEHICLE[region]
        if objects.occlusion[index] < 2 and SHOWS_OBJECT[region].mean() < (0.4 if c.IS_VEHICLE[label] else 0.15):
            region[~SHOWS_OBJECT[region]] = c.UNLABELLED
        region[region == c.OBSTACLE] = ANYTHING_STANDING
        if label == c.RIDER:  # the box takes in the two-wheeler
            region[region == c.PERSON] = c.RIDER
        elif c.IS_VEHICLE[label]:
            region[is_kind] = label
        else:
            is_two_wheeler = np.isin(region, (c.MOTORCYCLE, c.BICYCLE))
            region[is_kind & (~is_two_wheeler if label == c.PERSON else is_two_wheeler)] = label


def forget_unboxed(cells: LabelledCells, objects: Annotations) -> None:
    """A data set's boxes are complete, so a vehicle or a person outside them all is the teacher's mistake.

    Left in, it would also excuse a false detection there. KITTI has no boxes for parked two-wheelers.
    """
    for is_kind in (c.IS_VEHICLE, c.any_of(c.PERSON, c.RIDER)):
        is_wrong = is_kind[cells.labels]
        for box in objects.box_2d[is_kind[objects.label] | (objects.label == c.UNLABELLED)]:
            is_wrong[cells.window(box)] = False
        cells.labels[is_wrong] = c.UNLABELLED


def label_by_masks(cells: LabelledCells, masks: Array) -> None:
    """The mask teacher's labels stand where it gave any."""
    masks = cv2.resize(masks, cells.labels.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    is_more_exact = (masks == TWO_WHEELED) & np.isin(cells.labels, LABEL_SETS[TWO_WHEELED])
    np.copyto(cells.labels, masks, where=(masks != c.UNLABELLED) & ~is_more_exact)


def complete_bonnet(cells: LabelledCells, objects: Annotations) -> None:
    """What lies below a band of bonnet in the lower half of the picture is ours too, and a boxed thing never is."""
    labels, half = cells.labels, len(cells.labels) // 2
    for box in objects.box_2d[c.IS_VEHICLE[objects.label]]:
        if ((region := labels[cells.window(box)]) == c.BONNET).mean() > 0.5:
            region[region == c.BONNET] = c.UNLABELLED
    is_band = cv2.morphologyEx((labels[half:] == c.BONNET).view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 15), np.uint8))
    is_ours = np.maximum.accumulate(is_band, axis=0).view(bool)
    is_ours &= is_band.sum(axis=0) > 0.3 * is_ours.sum(axis=0)
    labels[half:][is_ours] = c.BONNET


def label_by_lidar(cells: LabelledCells, points: Array, ground: Ground) -> None:
    """Where a near return lies well over the ground, something stands, though the teacher may call it ground."""
    over = points[(points @ ground.normal + ground.height > 0.5) & (points[:, 2] < 20)]
    row, column, _ = pixels_in_view(over, cells.grid)
    is_wrong = SHOWS_GROUND[said := cells.labels[row, column]] | (said == c.UNLABELLED)
    cells.labels[row[is_wrong], column[is_wrong]] = ANYTHING_STANDING


def _clear_cars(cells: LabelledCells, objects: Annotations) -> Array:
    box, height = objects.box_2d, cells.camera.height
    tall, is_clear = box[:, 3] - box[:, 1], boxes.covered(box, box).sum(axis=1) < 1.5
    return box[(objects.label == c.CAR) & is_clear & (tall > 0.025 * height) & (tall < 0.3 * height)]


def tall_trucks(cells: LabelledCells, objects: Annotations, ground: Ground) -> Array:
    """Which boxes stand too tall on this ground to hold a van."""
    box = objects.box_2d
    drop = -cells.camera.rays(np.column_stack([(box[:, 0] + box[:, 2]) / 2, box[:, 3]])) @ ground.normal
    return (box[:, 3] - box[:, 1]) / cells.camera.fy * ground.height > _TALLEST_VAN_M * np.maximum(drop, 0.01)


def scale_by_cars(cells: LabelledCells, objects: Annotations) -> bool:
    """Scale the depth so that the cars have a car's height. Returns whether there were any to do that with."""
    offsets = [
        np.log(_CAR_BOX_M / (box[3] - box[1]))
        - np.median(cells.log_pixel_m[cells.window((3 * box + box[[2, 3, 0, 1]]) / 4)])
        for box in _clear_cars(cells, objects)
    ]
    if offsets:  # one car is no better a witness than the teacher
        cells.log_pixel_m[:] += np.median(offsets) * len(offsets) / (len(offsets) + 0.5)
    return bool(offsets)


def ground_by_cars(cells: LabelledCells, objects: Annotations) -> Ground:
    """The road's plane, from the rows where cars of each height stand. The teacher's own has a say in its tilt.

    A teacher that knows one camera sees other roads far too steep.
    """
    box, camera, taught = _clear_cars(cells, objects), cells.camera, fitted_ground(cells) or Ground.from_mounting(0)
    roll, pitch = np.clip(taught.normal[::2] / taught.normal[1], (-0.05, -0.25), (0.05, 0.25))
    # foot = horizon + tall × mount height / car height, with the mount height held near a windscreen's.
    tall, foot = box[:, 3] - box[:, 1], box[:, 3] + roll * ((box[:, 0] + box[:, 2]) / 2 - camera.cx)
    terms = np.vstack([np.column_stack([np.ones(len(box)), tall / _CAR_BOX_M]), np.eye(2)])
    values = np.append(foot, (camera.cy - pitch * camera.fy, _WINDSCREEN_M))
    trust = 1 / np.append(3 + 0.12 * tall, (0.025 * camera.fy, 0.15))
    horizon, mount_m = np.linalg.lstsq(terms * trust[:, None], values * trust, rcond=None)[0]
    normal = -np.array([roll, 1, (camera.cy - horizon) / camera.fy])
    return Ground(normal / np.linalg.norm(normal), max(mount_m, 0.5))


def plane_depth(cells: LabelledCells, ground: Ground) -> Array:
    """The log_pixel_m of a plane at each cell; NaN from just under its horizon up."""
    grid, (x, y, z) = cells.grid, ground.normal
    across, down = (np.arange(grid.width) - grid.cx) / grid.fx, (np.arange(grid.height) - grid.cy) / grid.fy
    drop = -(x * across + (y * down + z)[:, None]).astype(np.float32)
    return np.log(np.float32(ground.height / cells.camera.fy) / np.where(drop > 0.025, drop, np.float32(np.nan)))


def depth_by_ground(cells: LabelledCells, ground: Ground) -> None:
    """The ground lies on its plane, and nothing is under that."""
    plane = plane_depth(cells, ground)
    np.fmin(cells.log_pixel_m, plane, out=cells.log_pixel_m)
    np.copyto(cells.log_pixel_m, plane, where=SHOWS_GROUND[cells.labels] & np.isfinite(plane))


def depth_by_feet(cells: LabelledCells, ground: Ground) -> None:
    """Keep only the depth of the ground's plane, and give it to what stands there, up each column."""
    plane, is_ground = plane_depth(cells, ground), SHOWS_GROUND[cells.labels]
    carried, label = np.full(is_ground.shape[1], np.nan), np.full(is_ground.shape[1], c.UNLABELLED)
    for row in range(len(plane) - 1, -1, -1):
        own = cells.labels[row]
        label = np.where(is_ground[row], c.UNLABELLED, np.where(_IS_UNSURE[label], own, label))
        goes_on = _IS_UNSURE[own] | (_IS_ROOTED[own] & (own == label))
        carried = np.where(is_ground[row], plane[row], np.where(goes_on, carried, np.nan))
        cells.log_pixel_m[row] = np.where(_IS_UNSURE[own], np.nan, carried)


def depth_by_objects(cells: LabelledCells, objects: Annotations) -> None:
    """Give each road user's pixels the depth of its 3D box, or else the one that its height implies."""
    for index in np.argsort(objects.box_2d[:, 3]):
        one, window = objects[index : index + 1], cells.window(objects.box_2d[index])
        label, (_, top, _, foot), region = one.label[0], one.box_2d[0], cells.labels[window]
        if label == c.UNLABELLED:
            continue
        row, column = np.nonzero(SHOWS_OBJECT[region] & (SHOWS_VEHICLE[region] == c.IS_VEHICLE[label]))
        if np.isfinite(one.center).all():
            rays = cells.grid.rays(np.column_stack([column + window[1].start, row + window[0].start]))
            pixel_m = boxes.entry_depths(rays[None], one.center, 0.88 * one.size, one.rotation)[0] / cells.camera.fy
            cells.log_pixel_m[window][row, column] = np.log(pixel_m)
        elif top > 2 and top + 8 < foot < cells.camera.height - 3 and len(row):
            by_height = np.log(_BOX_HEIGHTS_M.get(label, c.TYPICAL_SIZES_M[label, 2]) / (foot - top))
            taught = cells.log_pixel_m[window][row, column]
            # Sizes vary, and a box may be half hidden, so the teacher keeps a say, and the shape of the surface.
            blend = taught + 0.6 * (by_height - np.median(taught))
            cells.log_pixel_m[window][row, column] = np.where(np.isfinite(blend), blend, by_height)


def fitted_ground(cells: LabelledCells) -> Ground | None:
    """The plane of the ground's depth."""
    depth_m = np.exp(cells.log_pixel_m[::4, ::4]) * cells.camera.fy
    row, column = np.nonzero(SHOWS_GROUND[cells.labels[::4, ::4]] & (depth_m < 35))
    return fit_ground(cells.grid.rays(4 * np.column_stack([column, row])), depth_m[row, column])
