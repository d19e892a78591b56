"""Road users in the image: the object head's peaks, and near patches that no peak explains."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array, Table
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.models import layout
from traffic3d_core.perception.maps import Maps, logits_at
from traffic3d_core.perception.near_vehicles import joined_pieces
from traffic3d_core.perception.tuning import Tuning

_MAX_DETECTIONS, _MAX_CELLS = 128, 1000
_VOTING_SHARE, _VOTING_IOU = 0.6, 0.65  # a cell with this share of the least heat has a say in a like box
_SAME_OBJECT_IOU = 0.47
_SURE_SCORE = 0.7  # such a detection stands, though its pixels are labelled our own vehicle
_CUT_MARGIN = 0.04  # of the box's side
_PROBES = np.array([(x, y) for x in np.linspace(0.15, 0.85, 5) for y in np.linspace(0.2, 0.8, 5)])
_OUTWARD = np.array([-1.0, -1, 1, 1])
_EXTENTS = np.tile([(-1.0, 0), (0, -1), (1, 0), (0, 1)], 2)  # a box times this is its width and height, twice over
_OPENING = np.ones((3, 3), np.uint8)
_VEHICLES = slice(c.CAR - c.OBJECTS[0], c.TRAIN + 1 - c.OBJECTS[0])  # among the classes of road users
_OWN_WEIGHT = np.where(c.IS_OBJECT, 1, 0.02)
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
    label, score, box, values = _peaks(maps, min_score, tuning)
    found = _detections(maps, label, score, box, values)
    if joined := joined_pieces(label, box, found.depth_m):
        rows, box = joined
        found = _detections(maps, label[rows], score[rows], box, values[rows])
    patches = _undetected_patches(maps, found)
    return Detections.join([found, _detections(maps, *patches)]) if patches else found


def probes(box_2d: Array) -> Array:
    """N×25×2 pixels inside each box, where its depth is read."""
    return box_2d[:, None, :2] + _PROBES * (box_2d[:, None, 2:] - box_2d[:, None, :2])


def is_hidden(pixels: Array, box_2d: Array, is_nearer: Array) -> Array:
    """Whether each of N×K pixels lies in a box that is nearer than its own. `is_nearer` has a row for each own one."""
    (x, y), (x0, y0, x1, y1) = pixels.transpose(2, 0, 1).copy(), box_2d.T[..., None, None]
    return ((x >= x0) & (x <= x1) & (y >= y0) & (y <= y1) & is_nearer.T[..., None]).any(axis=0)


def cut_sides(box_2d: Array, camera: Camera, floor_px: Array) -> Array:
    """Which sides of each box lie at the image's border, or at the row `floor_px` where the bonnet begins."""
    gaps = (0, 0, camera.width - 1, -1) - box_2d * _OUTWARD
    gaps[:, 3] += floor_px
    return gaps < 2 + _CUT_MARGIN * box_2d @ _EXTENTS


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
    cells = (channels[layout.HEAT] > math.log(min_heat / (1 - min_heat))).nonzero()[0]
    cells = cells[(-channels[layout.HEAT, cells]).argsort(kind="stable")[:_MAX_CELLS]]
    values, (row, column) = channels.take(cells, axis=1).T.astype(np.float64), np.divmod(cells, maps.objects.shape[2])
    middle = (np.array([column, row] * 2).T + 0.5) * layout.OBJECT_CELL_PX - 0.5
    votes = boxes.clip(middle + np.exp(np.minimum(values[:, layout.SIDES], 8)) * _OUTWARD, maps.camera)
    heat = 1 / (1 + np.exp(-values[:, layout.HEAT]))
    kind = c.IS_VEHICLE[c.OBJECTS[0] + values[:, layout.CLASS].argmax(axis=1)]
    rank, xywh = heat, np.concatenate([votes[:, :2], votes[:, 2:] - votes[:, :2]], axis=1)
    if tuning.peaks_only:
        rank = heat * (values[:, layout.HEAT] == cv2.dilate(maps.objects[layout.HEAT], None)[row, column])
    kept = cv2.dnn.NMSBoxesBatched(xywh, rank, kind.astype(np.int32), min_heat / _VOTING_SHARE, _SAME_OBJECT_IOU)
    best = np.array(kept[:_MAX_DETECTIONS], np.intp)
    weights = heat**2 * ((boxes.ious(votes[best], votes) > _VOTING_IOU) & (kind[best, None] == kind))
    weights[np.arange(len(best)), best] = heat[best] ** 2
    weights /= weights.sum(axis=1, keepdims=True)
    box, values, heat = weights @ votes, weights @ values, heat[best]
    label = c.OBJECTS[0] + values[:, layout.CLASS].argmax(axis=1)

    cell = _cells(probes(box), maps)
    if tuning.human_min_aspect:  # a slim box often misses an arm or a wheel
        lacking = np.maximum(tuning.human_min_aspect * (box[:, 3] - box[:, 1]) - (box[:, 2] - box[:, 0]), 0)
        box = boxes.clip(box + np.outer(lacking * _IS_HUMAN[label], (-0.5, 0, 0.5, 0)), maps.camera)
    seen, is_vehicle = maps.labels.take(cell), c.IS_VEHICLE[label]
    # The two heads err differently about which kind of vehicle it is, so their logits are added.
    kinds = logits_at(maps.logits[c.CAR : c.TRAIN + 1], cell).mean(axis=1)
    label = np.where(is_vehicle, c.CAR + (kinds + values[:, layout.CLASS][:, _VEHICLES]).argmax(axis=1), label)
    if len(riders := (label == c.RIDER).nonzero()[0]):  # or parked bicycles
        label[riders[~_IS_HUMAN[seen[riders]].any(axis=1) & (seen[riders] == c.BICYCLE).any(axis=1)]] = c.BICYCLE
    score = heat * _label_support(label, seen, tuning) if tuning.label_penalty else heat
    score = score ** np.where(_IS_HUMAN[label], tuning.human_score_power, tuning.score_power)

    order = (-score).argsort(kind="stable")
    rank = order.argsort()
    is_same = (boxes.ious(box, box) > _SAME_OBJECT_IOU) & (is_vehicle[:, None] == is_vehicle) & (rank < rank[:, None])
    keep = (score >= min_score) & ~is_same.any(axis=1) & (box[:, 2:] - box[:, :2] >= 2).all(axis=1)
    if maps.bonnet_row.min() < len(maps.labels):
        row, column = np.divmod(cell, maps.labels.shape[1])
        keep &= ((row >= maps.bonnet_row[column]).mean(axis=1) <= 0.5) | (heat >= _SURE_SCORE)
    order = order[keep[order]]
    return label[order], score[order], box[order], values[order]


def _label_support(label: Array, seen: Array, tuning: Tuning) -> Array:
    """A factor on each score: 1 where the labels at its probes show such a thing as fully as they usually do."""
    is_vehicle = c.IS_VEHICLE[label]
    filled = (c.IS_OBJECT[seen] & (c.IS_VEHICLE[seen] == is_vehicle[:, None])).mean(axis=1)
    return 1 - tuning.label_penalty * np.maximum(1 - filled / np.where(is_vehicle, *tuning.usual_fill), 0)


def _undetected_patches(maps: Maps, found: Detections) -> tuple[Array, Array, Array, Array] | None:
    """Like `_peaks`, for sizeable near patches of road-user pixels outside every box of their kind."""
    labels, box_list, values = [], [], []
    near = (maps.depth_m < _RESCUE_RANGE_M).view(np.uint8)
    explained = (found.box_2d + 0.1 * found.box_2d @ _EXTENTS * _OUTWARD) / layout.CELL_PX + 0.5 * _OUTWARD
    explained = np.rint(np.maximum(explained, 0)).astype(int)
    for is_kind, min_area_m2, min_height_m in _RESCUED:
        mask = cv2.LUT(maps.labels, is_kind.view(np.uint8)) & near
        for x0, y0, x1, y1 in explained[is_kind[found.label]].tolist():
            mask[y0:y1, x0:x1] = 0
        if not np.count_nonzero(mask) or not np.count_nonzero(mask := cv2.erode(mask, _OPENING)):
            continue
        _, patches, stats, _ = cv2.connectedComponentsWithStats(cv2.dilate(mask, _OPENING), connectivity=4)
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
    if not labels:
        return None
    box = boxes.clip(np.array(box_list), maps.camera)
    return np.array(labels, np.int64), np.full(len(box), _RESCUE_SCORE), box, np.array(values)


def _cells(pixels: Array, maps: Maps) -> Array:
    """Their flat indices."""
    cell = (pixels / layout.CELL_PX).astype(np.int64)
    return cell[..., 1] * maps.labels.shape[1] + cell[..., 0]


def _detections(maps: Maps, label: Array, score: Array, box: Array, values: Array) -> Detections:
    heading, clarity = decode_heading(values[:, layout.HEADING])
    size = c.TYPICAL_SIZES_M[label] * np.exp(np.minimum(np.maximum(values[:, layout.SIZE], -0.7), 0.7))

    pixels = probes(box)
    cell = _cells(pixels, maps)
    hidden = is_hidden(pixels, box, box[:, 3] > box[:, None, 3])  # a box that ends lower is nearer
    weight = _OWN_WEIGHT.take(maps.labels.take(cell)) * (1 - 0.95 * hidden)
    depth_m = np.exp((np.log(maps.depth_m.take(cell)) * weight).sum(axis=1) / weight.sum(axis=1))
    flip_chance = np.maximum((1 - clarity) / 2, 0.02)  # the mean of cos a is 1 less twice that chance
    floor_px = maps.bonnet_row[cell % maps.labels.shape[1]].min(axis=1) * layout.CELL_PX
    return Detections(label, score, box, cut_sides(box, maps.camera, floor_px), heading, size, depth_m, flip_chance)
