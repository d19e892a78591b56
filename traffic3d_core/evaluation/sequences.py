"""Scoring a drive through a `Stream`: the usual figures, those of tracks, and those of the camera's own motion."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.transform import Rotation

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.drives import Moment
from traffic3d_core.datasets.frame import Annotations, Frame
from traffic3d_core.evaluation.accuracy import Scores, frame_parts, pictured
from traffic3d_core.evaluation.objects import GROUPS, Matching
from traffic3d_core.evaluation.pixels import CITYSCAPES, relative_depth_errors
from traffic3d_core.evaluation.planner import cells_in_view
from traffic3d_core.evaluation.statistics import Part, median, ratio, share
from traffic3d_core.frame import StampedFrame
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.poses import rigid
from traffic3d_core.scene import Scene
from traffic3d_core.stream import Stream

_PARKED_M, _STANDING_MPS = 1.5, 1.0
_MOVING_MPS = {"car": 3.0, "people": 0.7}
_SPEED_SPAN_S = 0.35  # before and after: labels are too rough to differentiate from frame to frame
_MIN_IOU, _MIN_HEIGHT_PX = 0.5, 25


def true_pose(moment: Moment) -> Array | None:
    """The 4×4 odom_from_camera, if the moment has odometry."""
    if (motion := moment.motion) is None:
        return None
    return rigid(Rotation.from_quat(motion.orientation_xyzw).as_matrix(), motion.position) @ motion.base_from_camera


class _TruePaths:
    """Where each labelled road user was over the ground, by the odometry."""

    def __init__(self, moments: Sequence[Moment]) -> None:
        rows = defaultdict(list)
        for moment in moments:
            if (truth := moment.frame.objects) is not None and (pose := true_pose(moment)) is not None:
                for track, center in zip(truth.track, truth.center, strict=True):
                    rows[track].append((moment.time_ns / 1e9, *(pose @ (*center, 1))[:2]))
        self._paths = {track: np.array(path) for track, path in rows.items() if len(path) > 1}

    def is_parked(self, track: int) -> bool:
        path = self._paths.get(track)
        return path is not None and bool(np.linalg.norm(path[-1, 1:] - path[0, 1:]) < _PARKED_M)

    def speed_mps(self, track: int, time_s: float) -> float:
        path = self._paths.get(track, np.zeros((0, 3)))
        near = path[np.abs(path[:, 0] - time_s) < _SPEED_SPAN_S]
        return float(np.linalg.norm(near[-1, 1:] - near[0, 1:]) / (near[-1, 0] - near[0, 0])) if len(near) > 2 else 0.0


def _speed_parts(scene: Scene, truth: Annotations, paths: _TruePaths, name: str) -> dict[str, Part]:
    if scene.motions is None or scene.time_s is None:
        return {}
    parts = {}
    for group, least_mps in _MOVING_MPS.items():
        m = Matching(scene.primitives, truth, GROUPS[group])
        ours, names = (
            np.linalg.norm(scene.motions.velocity[m.ids], axis=1),
            np.array([f"{name} {k}" for k in m.theirs.track]),
        )
        true = np.array([paths.speed_mps(track, scene.time_s) for track in m.theirs.track])
        moves = true > least_mps
        parts[f"{group}_median_speed_error"] = median(np.abs(ours[moves] / true[moves] - 1)).of(names[moves].tolist())
        if group == "car":
            is_parked = np.array([paths.is_parked(track) for track in m.theirs.track], bool)
            too_fast = (ours[is_parked] > _STANDING_MPS).sum()
            parts["parked_cars_over_1_mps"] = share(too_fast, is_parked.sum(), names[is_parked].tolist())
            parts["car_headings_reversed"] = share((m.heading_errors_deg > 90).sum(), len(ours), names.tolist())
    return parts


def _compared_parts(scenes: dict[str, Scene], frame: Frame, name: str) -> dict[str, Part]:
    """The figures that motion should improve, for scenes of one frame, each under a suffix."""
    parts, camera = {}, next(iter(scenes.values())).camera
    points = frame.points() if frame.points else None
    found = None if points is None else cells_in_view(points, camera)
    for suffix, scene in scenes.items():
        if points is not None:
            errors, _ = relative_depth_errors(scene.depth, points, camera)
            parts[f"depth_abs_rel{suffix}"] = ratio(errors.sum(), len(errors))
        if found and scene.is_metric:
            cells = found[0].parts(found[1].to_ground(scene.obstacles), np.zeros((0, 3)))
            parts |= {key + suffix: cells[key] for key in ("standing_cells_missed", "level_cells_blocked")}
        if frame.objects is not None and frame.has_poses:
            m = Matching(scene.primitives, frame.objects, GROUPS["car"])
            names = [f"{name} {track}" for track in m.theirs.track]
            parts[f"car_median_centre_error_m{suffix}"] = median(m.centre_errors_m).of(names)
    return parts


def _identities(scene: Scene, truth: Annotations) -> tuple[list[tuple[int, int]], int]:
    """The pairs of a true car and our id that overlap, and how many boxes count on both sides together.

    As in KITTI's tracking benchmark, left out are cars that are cut off or mostly hidden, our nodes on those, and
    our unmatched nodes that are small or lie in an unlabelled region. Vans count as cars.
    """
    rows, cars = np.flatnonzero(scene.primitives.label == c.CAR), truth[truth.label == c.CAR]
    ours = scene.primitives.box_2d[rows]
    iou, counts = boxes.ious(cars.box_2d, ours), (cars.truncation < 0.05) & (cars.occlusion <= 2)
    true, node = linear_sum_assignment(iou * (iou >= _MIN_IOU), maximize=True)
    is_match = iou[true, node] >= _MIN_IOU
    unlabelled = boxes.covered(ours, truth.box_2d[truth.label == c.UNLABELLED]).max(axis=1, initial=0)
    keep = (ours[:, 3] - ours[:, 1] > _MIN_HEIGHT_PX) & (unlabelled <= 0.5)
    keep[node[is_match]] = counts[true[is_match]]
    pairs = np.argwhere((iou >= _MIN_IOU) & counts[:, None] & keep)
    return [(int(cars.track[a]), scene.nodes[rows[b]].id) for a, b in pairs], int(counts.sum() + keep.sum())


def idf1_parts(frames: Sequence[tuple[list[tuple[int, int]], int]]) -> list[Part]:
    """IDF1 (Ristani et al.), frame by frame: each true track is given the one id that is on it longest."""
    overlaps = Counter(pair for pairs, _ in frames for pair in pairs)
    (tracks, row), (ids, column) = (np.unique(side, return_inverse=True) for side in np.reshape([*overlaps], (-1, 2)).T)
    table = np.zeros((len(tracks), len(ids)))
    table[row, column] = [*overlaps.values()]
    row, column = linear_sum_assignment(table, maximize=True)
    chosen = set(zip(tracks[row].tolist(), ids[column].tolist(), strict=True))
    return [ratio(2 * len(chosen.intersection(pairs)), count) for pairs, count in frames]


def score_sequence(
    stream: Stream,
    moments: Sequence[Moment],
    name: str,
    scores: Scores,
    odometry: Callable[[Moment], Array | None] | None = true_pose,
    advance: Callable[[], None] = lambda: None,
    in_full: bool = True,
) -> None:
    """Add one drive's frames to `scores`. `odometry` gives the pose that the stream is told, if any.

    Unless `in_full`, only the figures of motion and tracking are counted, which is several times quicker.
    """
    pipeline, paths, identities = stream.pipeline, _TruePaths(moments), []
    last: tuple[Array | None, Array | None] = None, None
    for moment, (frame, rgb, camera) in ((m, read) for m in moments for read in pictured([m.frame], scores)):
        pose = true_pose(moment)
        stamps = [time.perf_counter()]
        seen = pipeline.observe(StampedFrame(rgb, camera, moment.time_ns / 1e9, name, odometry and odometry(moment)))
        stamps.append(time.perf_counter())
        scene = pipeline.describe(stream.update(seen))
        stamps.append(time.perf_counter())
        single = pipeline.describe(seen)
        observing_s, streaming_s, describing_s = np.diff([*stamps, time.perf_counter()])

        parts, badness, reason = frame_parts(scene, frame, CITYSCAPES, name) if in_full else ({}, 0.0, "")
        parts |= _compared_parts({"/single_frames": single} | ({} if in_full else {"": scene}), frame, name)
        parts["time_over_single_frames"] = median(
            np.array([(observing_s + streaming_s) / (observing_s + describing_s)])
        )
        if frame.objects is not None and scene.motions is not None:
            parts |= _speed_parts(scene, frame.objects, paths, name)
            identities.append((parts, _identities(scene, frame.objects)))
        if odometry is None and pose is not None and last[0] is not None:
            is_placed = scene.odom_from_camera is not None and last[1] is not None
            driven_m = _distance(scene.odom_from_camera, last[1]) if is_placed else 0.0
            parts["length_driven_over_true"] = ratio(driven_m, _distance(pose, last[0]))
        if scene.ground and moment is moments[-1]:
            parts["camera_height_m"] = ratio(scene.ground.height, 1)
        last = pose, scene.odom_from_camera
        scores.seconds.append(float(observing_s + streaming_s))
        if in_full:
            scores.add(frame.name, rgb, scene, parts, badness, reason)
        else:
            scores.frames.append(parts)
        advance()
    for (parts, _), part in zip(identities, idf1_parts([counted for _, counted in identities]), strict=True):
        parts["car_idf1"] = part


def _distance(a: Array | None, b: Array | None) -> float:
    assert a is not None and b is not None
    return float(np.linalg.norm(a[:2, 3] - b[:2, 3]))
