"""Plain names for the figures. Their keys in `metrics.json` stay as they are, since programs read those."""

from __future__ import annotations

import re

from traffic3d_core.evaluation.objects import GROUPS

_GROUPS = {
    "car": "cars",
    "large_car": "cars 40 px tall or more",
    "people": "people, on foot or riding",
    "large_people": "people 50 px tall or more",
    "person": "people on foot",
    "bus": "buses",
}
_PLAIN = {
    "recall": "share found (recall)",
    "precision": "share of ours that are real (precision)",
    "median_centre_error_m": "median error in position, m",
    "median_error_share_of_range": "median error in position, as a share of the range",
    "median_heading_error_deg": "median error in heading, degrees",
    "inside_90_percent_ellipse": "share inside our 90% ellipse",
    "aligned_iou_3d": "3D IoU of axis-aligned boxes",
    "centroid_error_m": "mean distance to the nearest label, m",
    "edge_f1": "relations, F1",
    "near_miss_rate": "share of vehicles within 12 m that were not found",
    "depth_abs_rel": "mean relative error in depth (AbsRel)",
    "depth_abs_rel_2_to_40_m": "mean relative error in depth (AbsRel), 2 to 40 m",
    "cloud_f_score": "cloud against LiDAR, F-score at 0.5 m",
    "cloud_chamfer_m": "cloud against LiDAR, Chamfer distance, m",
    "cloud_chamfer_squared_m2": "cloud against LiDAR, squared Chamfer distance, m²",
    "miou": "labels, mean IoU",
    "boundary_iou": "labels, mean IoU at borders",
    "iou": "IoU",
    "standing_cells_missed": "standing cells with no obstacle point (missed)",
    "standing_cells_cleared": "standing cells missed and called free (cleared)",
    "level_cells_free": "level cells called free",
    "level_cells_blocked": "level cells with an obstacle point (blocked)",
    "things_marked": "things on the road with an obstacle point (marked)",
    "things_cleared": "things on the road missed and called free (cleared)",
    "idf1": "identities kept (IDF1)",
    "median_speed_error": "median error in speed, as a share of it",
    "headings_reversed": "share whose front is taken for the back",
    "parked_cars_over_1_mps": "share of parked cars' sightings that are given over 1 m/s",
    "length_driven_over_true": "length driven, from the camera alone, over the true length",
    "camera_height_m": "the camera's height at the end of a drive, m",
    "time_over_single_frames": "time for a frame, over that of a single frame",
    "whole_car_recall": "share of whole cars found",
    "car_ahead_recall": "share of cars ahead found",
    "car_ahead_range_bias": "median share by which the car ahead is placed too far",
}


def group_of(name: str) -> str | None:
    """The group of road users that a figure is about, if any."""
    if name.partition("/")[0] in _PLAIN:
        return None
    return next((group for group in GROUPS if name.startswith(f"{group}_")), None)


def group_title(group: str) -> str:
    """In the plural."""
    return _GROUPS.get(group, f"{group}s")


def title(name: str, with_group: bool = True) -> str:
    """What to call a figure in front of a reader."""
    group = group_of(name)
    key, _, among = name.removeprefix(f"{group}_").partition("/")
    plain = _PLAIN.get(key) or re.sub("^ap3d_at", "3D average precision at an IoU of", key)
    plain = f"{group_title(group)}: {plain}" if group and with_group else plain
    return (f"{plain}, {among}" if among else plain).replace("_", " ")
