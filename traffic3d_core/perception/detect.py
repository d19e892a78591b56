"""Road users in the image: the object head's peaks, and near patches that no peak explains."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array, Table
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.models import layout
from traffic3d_core.perception.maps import Maps
from traffic3d_core.perception.tuning import Tuning

_MAX_DETECTIONS, _MAX_CELLS = 128, 1000
_VOTING_SHARE, _VOTING_IOU = 0.6, 0.65  # a cell with this share of the least heat has a say in a like box
_SAME_OBJECT_IOU = 0.55
_SURE_SCORE = 0.7  # such a detection stands, though its pixels are labelled our own vehicle
_CUT_MARGIN = 0.04  # of the box's side
_PROBES = np.array([(x, y) for x in np.linspace(0.15, 0.85, 5) for y in np.linspace(0.2, 0.8, 5)])
_VEHICLES = np.flatnonzero(c.IS_VEHICLE)
_IS_HUMAN = c.any_of(c.PERSON, c.RIDER)

_RESCUE_RANGE_M = 22.0
_RESCUE_SCORE = 0.25
# Which labels make one patch, and the least area and height in metres that count as sizeable.
_RESCUED = ((c.IS_VEHICLE, 0.7, 0.6), (c.IS_OBJECT & ~c.IS_VEHICLE, 0.3, 0.8))


@dataclass(frozen=True, eq=False)
class Detections(Table):
    """Road users, in the pixels of the network's view."""

    label: Array
    score: Array
    box_2d: Array
    cut: Array
    """N×4: whether the image, or our bonnet, ends the box on that side."""
    heading: Array
    """Radians to the left of the ray through the box's middle."""
    size: Array
    depth_m: Array
    """Of the visible surface."""
    flip_chance: Array
    """That the heading is the back, and not the front."""


def detect(maps: Maps, min_score: float, tuning: Tuning) -> Detections:
    """Every road user, best score first."""
    found = _detections(maps, *_peaks(maps, min_score, tuning))
    patches = _undetected_patches(maps, found)
    return Detections.join([found, _detections(maps, *patches)]) if len(patches[0]) else found


def probes(box_2d: Array) -> Array:
    """N×25×2 pixels inside each box, where its depth is read."""
    return box_2d[:, None, :2] + _PROBES * (box_2d[:, None, 2:] - box_2d[:, None, :2])


def cut_sides(box_2d: Array, camera: Camera, floor_px: Array) -> Array:
    """Which sides of each box lie at the image's border, or at the row `floor_px` where the bonnet begins."""
    x0, y0, x1, y1 = box_2d.T
    gaps = np.stack([x0, y0, camera.width - 1 - x1, floor_px - 1 - y1], axis=1)
    return gaps < 2 + _CUT_MARGIN * np.stack([x1 - x0, y1 - y0] * 2, axis=1)


def decode_heading(values: Array) -> tuple[Array, Array]:
    """From rows of cos a, sin a, cos 2a and sin 2a: the angle, and how clearly its two ends are told apart."""
    cos, sin, cos2, sin2 = values.T
    axis = np.arctan2(sin2, cos2) / 2  # the axis is much easier to see than which end is the front
    along = cos * np.cos(axis) + sin * np.sin(axis)
    return np.where(along < 0, axis + np.pi, axis), np.abs(along)


def _peaks(maps: Maps, min_score: float, tuning: Tuning) -> tuple[Array, Array, Array, Array]:
    """Label, score, box and object channels of each road user, averaged over the cells that describe it."""
    channels = maps.objects.reshape(len(maps.objects), -1)
    min_heat = _VOTING_SHARE * min_score ** (1 / min(tuning.human_score_power, tuning.score_power))
    cells = np.flatnonzero(channels[layout.HEAT] > np.log(min_heat / (1 - min_heat)))
    cells = cells[np.argsort(-channels[layout.HEAT, cells], kind="stable")[:_MAX_CELLS]]
    values, (row, column) = channels[:, cells].T.astype(np.float64), np.divmod(cells, maps.objects.shape[2])
    middle = (np.column_stack([column, row] * 2) + 0.5) * layout.OBJECT_CELL_PX - 0.5
    votes = boxes.clip(middle + np.exp(np.minimum(values[:, layout.SIDES], 8)) * (-1, -1, 1, 1), maps.camera)
    heat = 1 / (1 + np.exp(-values[:, layout.HEAT]))
    kind = c.IS_VEHICLE[c.OBJECTS[0] + values[:, layout.CLASS].argmax(axis=1)]
    rank, xywh = heat, np.hstack([votes[:, :2], votes[:, 2:] - votes[:, :2]])
    if tuning.peaks_only:
        rank = heat * (values[:, layout.HEAT] == cv2.dilate(maps.objects[layout.HEAT], None)[row, column])
    kept = cv2.dnn.NMSBoxesBatched(xywh, rank, kind.astype(np.int32), min_heat / _VOTING_SHARE, _SAME_OBJECT_IOU)
    best = np.array(kept[:_MAX_DETECTIONS], np.intp)
    weights = heat**2 * ((boxes.ious(votes[best], votes) > _VOTING_IOU) & (kind[best, None] == kind))
    weights[np.arange(len(best)), best] = heat[best] ** 2
    weights /= weights.sum(axis=1, keepdims=True)
    box, values, score = weights @ votes, weights @ values, heat
    label = c.OBJECTS[0] + values[:, layout.CLASS].argmax(axis=1)

    row, column = _cells(probes(box))
    # A person's box takes in the room to step in, as their node does. A slim one often misses an arm or a wheel.
    lacking = np.maximum(tuning.human_min_aspect * (box[:, 3] - box[:, 1]) - (box[:, 2] - box[:, 0]), 0)
    box = boxes.clip(box + np.outer(lacking * _IS_HUMAN[label], (-0.5, 0, 0.5, 0)), maps.camera)
    seen = maps.labels[row, column]
    # The two heads err differently about which kind of vehicle it is, so their logits are added.
    kinds = maps.logits[_VEHICLES[:, None, None], row, column].mean(axis=2).T
    kinds = kinds + values[:, layout.CLASS][:, _VEHICLES - c.OBJECTS[0]]
    label = np.where(c.IS_VEHICLE[label], _VEHICLES[kinds.argmax(axis=1)], label)
    is_parked = (label == c.RIDER) & ~_IS_HUMAN[seen].any(axis=1) & (seen == c.BICYCLE).any(axis=1)
    label, score = np.where(is_parked, c.BICYCLE, label), score[best] * _label_support(label, seen, tuning)
    score **= np.where(_IS_HUMAN[label], tuning.human_score_power, tuning.score_power)
    order = np.argsort(-score, kind="stable")
    label, score, box, values, seen = (column[order] for column in (label, score, box, values, seen))

    same_kind = c.IS_VEHICLE[label][:, None] == c.IS_VEHICLE[label]
    repeats = np.tril((boxes.ious(box, box) > _SAME_OBJECT_IOU) & same_kind, -1).any(axis=1)
    on_bonnet = (((row >= maps.bonnet_row[column]).mean(axis=1) > 0.5) & (heat[best] < _SURE_SCORE))[order]
    keep = (score >= min_score) & ~repeats & ~on_bonnet & (box[:, 2:] - box[:, :2] >= 2).all(axis=1)
    return label[keep], score[keep], box[keep], values[keep]


def _label_support(label: Array, seen: Array, tuning: Tuning) -> Array:
    """A factor on each score: 1 where the labels at its probes show such a thing as fully as they usually do."""
    is_vehicle = c.IS_VEHICLE[label]
    filled = (c.IS_OBJECT[seen] & (c.IS_VEHICLE[seen] == is_vehicle[:, None])).mean(axis=1)
    return 1 - tuning.label_penalty * np.maximum(1 - filled / np.where(is_vehicle, *tuning.usual_fill), 0)


def _undetected_patches(maps: Maps, found: Detections) -> tuple[Array, Array, Array, Array]:
    """Like `_peaks`, for sizeable near patches of road-user pixels outside every box of their kind."""
    labels, box_list, values = [], [], []
    near = maps.depth_m < _RESCUE_RANGE_M
    for is_kind, min_area_m2, min_height_m in _RESCUED:
        mask = cv2.LUT(maps.labels, is_kind.view(np.uint8)) & near
        explained = found.box_2d[is_kind[found.label]] / layout.CELL_PX
        margin = 0.1 * np.tile(explained[:, 2:] - explained[:, :2], 2) + 0.5
        for x0, y0, x1, y1 in np.rint(np.maximum(explained + margin * (-1, -1, 1, 1), 0)).astype(int).tolist():
            mask[y0:y1, x0:x1] = 0
        mask = cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
        if not cv2.countNonZero(mask):
            continue
        _, patches, stats, _ = cv2.connectedComponentsWithStats(mask, connectivity=4)
        for patch, (x, y, width, height, area) in enumerate(stats.tolist()[1:], start=1):
            row, column = np.nonzero(patches[y : y + height, x : x + width] == patch)
            row, column = row + y, column + x
            cell_m = float(np.median(maps.depth_m[row, column])) / maps.cells.fy
            is_large = area * cell_m**2 >= min_area_m2 and height * cell_m >= min_height_m
            if is_large or area > 0.02 * mask.size:  # at arm's length, little of a thing is in view
                candidates = maps.objects[:, row // 2, column // 2]
                labels.append(np.bincount(maps.labels[row, column]).argmax())
                box_list.append(np.array([x, y, x + width, y + height]) * layout.CELL_PX - 0.5)
                values.append(candidates[:, candidates[layout.HEAT].argmax()])
    box = boxes.clip(np.reshape(box_list, (-1, 4)), maps.camera)
    return np.array(labels, np.int64), np.full(len(box), _RESCUE_SCORE), box, np.array(values)


def _cells(pixels: Array) -> tuple[Array, Array]:
    cell = (pixels / layout.CELL_PX).astype(np.int64)
    return cell[..., 1], cell[..., 0]


def _detections(maps: Maps, label: Array, score: Array, box: Array, values: Array) -> Detections:
    heading, clarity = decode_heading(values[:, layout.HEADING])
    size = c.TYPICAL_SIZES_M[label] * np.exp(np.clip(values[:, layout.SIZE], -0.7, 0.7))

    pixels = probes(box)
    cells = _cells(pixels)
    inside = ((pixels[:, :, None] >= box[:, :2]) & (pixels[:, :, None] <= box[:, 2:])).all(axis=3)
    hidden = (inside & (box[:, 3] > box[:, None, 3])[:, None]).any(axis=2)  # a box that ends lower is nearer
    weight = np.where(c.IS_OBJECT[maps.labels[cells]], 1, 0.02) * np.where(hidden, 0.05, 1)
    depth_m = np.exp((np.log(maps.depth_m[cells]) * weight).sum(axis=1) / weight.sum(axis=1))
    flip_chance = np.clip((1 - clarity) / 2, 0.02, 0.5)  # the mean of cos a is 1 less twice that chance
    floor_px = maps.bonnet_row[cells[1]].min(axis=1) * layout.CELL_PX
    return Detections(label, score, box, cut_sides(box, maps.camera, floor_px), heading, size, depth_m, flip_chance)
