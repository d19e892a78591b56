"""Scoring frames against whatever ground truth they have."""

from __future__ import annotations

import heapq
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

import numpy as np
from msgspec import Struct

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Annotations, Frame
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.evaluation import objects, pixels
from traffic3d_core.evaluation.clouds import cloud_distances
from traffic3d_core.evaluation.planner import cell_parts, thing_parts
from traffic3d_core.evaluation.statistics import Part, average_precision, mean_iou, median, ratio, share
from traffic3d_core.evaluation.vehicles import vehicle_parts
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.io.images import encode_image
from traffic3d_core.io.pictures import beside_birds_eye, draw_overlay
from traffic3d_core.pipeline import Pipeline
from traffic3d_core.scene import Scene

NOMINAL_FOV_DEG = 60.0
KNOWN_FOVS_DEG = {"kitti-semantics": 81.4}
"""Of layouts that have no calibration files, but a well-known camera."""
RANGE_BANDS_M = {f"{near}_to_{far}_m": (near, far) for near, far in pairwise((0, 10, 20, 30, 40, 50, 80))}
WORST_FRAMES = 6
_F_SCORE_M = 0.5


class Picture(Struct, order=True):
    """A frame that went badly."""

    badness: float
    name: str
    reason: str
    jpeg: bytes


class Scores(Struct):
    """All that is kept of the frames of a data set or a bag. Those of several add up."""

    classes: list[str]
    frames: list[dict[str, Part]] = []
    seconds: list[float] = []
    worst: list[Picture] = []
    nominal_fov_deg: float | None = None
    """What frames with no calibration were given, if there were any."""
    skipped: list[str] = []
    """Why each frame that could not be read was left out."""

    def add(self, name: str, rgb: Array, scene: Scene, parts: dict[str, Part], badness: float, reason: str) -> None:
        """One frame's parts, and its picture if it is among the worst."""
        self.frames.append(parts)
        if len(self.worst) < WORST_FRAMES or badness > self.worst[-1].badness:
            jpeg = encode_image(beside_birds_eye(draw_overlay(rgb, scene), scene.to_dict(), scene.cloud), ".jpg")
            self.worst = heapq.nlargest(WORST_FRAMES, [*self.worst, Picture(badness, name, reason, jpeg)])


def _names(sequence: str, objects: Annotations) -> list[str]:
    return [f"{sequence} {track}" for track in objects.track]


def _placing_parts(name: str, m: objects.Matching, sequence: str) -> dict[str, Part]:
    errors_m, ranges_m = m.centre_errors_m, objects.ground_distances(m.theirs.center)
    of_matches = {
        "median_centre_error_m": median(errors_m),
        "median_error_share_of_range": median(errors_m / ranges_m),
        "median_heading_error_deg": median(m.heading_errors_deg),
        "inside_90_percent_ellipse": share(m.is_in_ellipse.sum(), len(errors_m)),
        "aligned_iou_3d": ratio(objects.aligned_ious(m.ours, m.theirs).sum(), len(errors_m)),
        "centroid_error_m": ratio(m.centroid_distances_m.sum(), len(m.centroid_distances_m)),
    }
    matched, wanted = _names(sequence, m.theirs), _names(sequence, m.truth[m.counts])
    parts = {key: part.of(matched) for key, part in of_matches.items()}
    for least_iou in (0.7, 0.5) if name.endswith("car") else (0.5, 0.25):
        parts[f"ap3d_at_{least_iou}"] = average_precision(*m.ranked(least_iou), m.wanted).of(wanted)
    true_ranges_m = objects.ground_distances(m.truth.center)
    for band, (near, far) in RANGE_BANDS_M.items():
        counts = m.counts & (true_ranges_m >= near) & (true_ranges_m < far)
        parts[f"recall/{band}"] = share((m.is_found & counts).sum(), counts.sum(), _names(sequence, m.truth[counts]))
        is_in = (ranges_m >= near) & (ranges_m < far)
        parts[f"median_centre_error_m/{band}"] = median(errors_m[is_in]).of(_names(sequence, m.theirs[is_in]))
    return parts


def _object_parts(scene: Scene, truth: Annotations, frame: str, sequence: str) -> tuple[dict[str, Part], float, str]:
    if (truth.label == c.OBSTACLE).any():  # such a set labels no road users
        parts = thing_parts(scene, truth, sequence)
        (marked, things), cleared = parts["things_marked"].rows[0], parts["things_cleared"].rows[0][0]
        return parts, things - marked + cleared, f"{things - marked:.0f} things not marked, {cleared:.0f} cleared"
    matchings = {name: objects.Matching(scene.primitives, truth, group) for name, group in objects.GROUPS.items()}
    parts = {}
    main = [matchings["car"], matchings["people"]]
    is_placed = np.isfinite(truth.center[c.IS_OBJECT[truth.label]]).all()
    for name, m in matchings.items():
        given = _names(sequence, m.truth[m.is_found]) + [f"{frame} invented {index}" for index in range(m.invented)]
        own = {
            "recall": share(m.found, m.wanted, _names(sequence, m.truth[m.counts])),
            "precision": share(m.found, len(given), given),
        }
        own |= _placing_parts(name, m, sequence) if is_placed else {}
        parts |= {f"{name}_{key}": part for key, part in own.items()}
    misses = objects.near_misses(scene.primitives, truth)
    parts["near_miss_rate"] = share(misses.sum(), len(misses), _names(sequence, objects.near_vehicles(truth)))
    for name, among in (("edge_f1", main), ("car_edge_f1", main[:1])):
        right, ours, wanted = objects.edge_counts(scene.relations, among)
        parts[name] = ratio(2 * right, ours + wanted).of([n for m in among for n in _names(sequence, m.theirs)])
    missed, invented = sum(m.wanted - m.found for m in main), sum(m.invented for m in main)
    reason = f"{missed} missed, {invented} invented, {misses.sum()} vehicles within 12 m not found"
    return parts, 3 * misses.sum() + missed + invented, reason


def _point_parts(scene: Scene, points: Array) -> tuple[dict[str, Part], float, str]:
    errors, true_m = pixels.relative_depth_errors(scene.depth, points, scene.camera)
    parts = {"depth_abs_rel": ratio(errors.sum(), len(errors))}
    for band, (near, far) in RANGE_BANDS_M.items():
        in_band = errors[(true_m >= near) & (true_m < far)]
        parts[f"depth_abs_rel/{band}"] = ratio(in_band.sum(), len(in_band))
    usual = errors[(true_m >= 2) & (true_m <= 40)]
    parts["depth_abs_rel_2_to_40_m"] = ratio(usual.sum(), len(usual))
    parts |= cell_parts(scene, points) if scene.is_metric else {}
    parts["cloud_f_score"] = ratio(0, 1)
    if distances := cloud_distances(scene, points):
        precision, recall = ((one_way < _F_SCORE_M).mean() for one_way in distances)
        parts["cloud_f_score"] = ratio(2 * precision * recall / max(precision + recall, 1e-9), 1)
        parts["cloud_chamfer_m"] = ratio(sum(one_way.mean() for one_way in distances) / 2, 1)
        parts["cloud_chamfer_squared_m2"] = ratio(sum((one_way**2).mean() for one_way in distances), 1)
    abs_rel = errors.sum() / max(len(errors), 1)
    return parts, 10 * abs_rel, f"depth AbsRel {abs_rel:.2f}"


def _label_parts(scene: Scene, truth: Array, scheme: pixels.LabelScheme) -> tuple[dict[str, Part], float, str]:
    if truth.shape != scene.labels.shape:
        raise Traffic3DError(f"its labels have the shape {truth.shape}, and its image {scene.labels.shape}")
    confusion, border = scheme.confusion(scene.labels, truth), scheme.borders(truth)
    parts = {
        "miou": mean_iou(confusion),
        "boundary_iou": mean_iou(scheme.confusion(scene.labels[border], truth[border])),
    }
    for index, name in enumerate(scheme.names):
        right = confusion[index, index]
        parts[f"iou/{name}"] = ratio(right, confusion[index].sum() + confusion[:, index].sum() - right)
    wrong = 1 - np.trace(confusion) / max(confusion.sum(), 1)
    return parts, 10 * wrong, f"{wrong:.0%} of pixels mislabelled"


def with_camera(frame: Frame, fov_deg: float = NOMINAL_FOV_DEG) -> tuple[Array, Camera]:
    """A frame's picture, and its own camera or a nominal one."""
    rgb = frame.image()
    return rgb, frame.camera or Camera.from_fov(rgb.shape[1], rgb.shape[0], fov_deg)


def frame_parts(
    scene: Scene, frame: Frame, scheme: pixels.LabelScheme, sequence: str | None = None
) -> tuple[dict[str, Part], float, str]:
    """What one frame adds to each figure; how badly it went; and in what way.

    Objects with one track in frames of one `sequence` are counted as one.
    """
    try:
        points = frame.points() if frame.points else np.zeros((0, 3))
        truth = frame.objects
        results = [] if truth is None else [_object_parts(scene, truth, frame.name, sequence or frame.name)]
        results += [_point_parts(scene, points)] if frame.points else []
        results += [_label_parts(scene, frame.labels(), scheme)] if frame.labels else []
    except Traffic3DError as error:
        raise Traffic3DError(f"frame {frame.name}: {error}") from error
    parts = {name: part for found, _, _ in results for name, part in found.items()}
    if scene.meshes is not None and frame.objects is not None and frame.has_poses:
        parts |= vehicle_parts(scene, frame.objects, points)
    return parts, float(sum(result[1] for result in results)), "; ".join(result[2] for result in results)


def pictured(
    frames: Iterable[Frame], scores: Scores, fov_deg: float = NOMINAL_FOV_DEG
) -> Iterator[tuple[Frame, Array, Camera]]:
    """Each frame with its picture and camera. One that cannot be read is noted in `scores`, and costs only itself."""
    for frame in frames:
        try:
            rgb, camera = with_camera(frame, fov_deg)
        except (Traffic3DError, OSError) as error:
            scores.skipped.append(f"frame {frame.name}: {error}")
            continue
        if frame.camera is None:
            scores.nominal_fov_deg = fov_deg
        yield frame, rgb, camera


def score_frames(
    pipeline: Pipeline,
    frames: Iterable[Frame],
    scheme: pixels.LabelScheme,
    fov_deg: float = NOMINAL_FOV_DEG,
    sequence_of: Callable[[Frame], str | None] = lambda _: None,
) -> Scores:
    """Run the pipeline on each frame that has any ground truth."""
    scores = Scores(scheme.names)
    labelled = (frame for frame in frames if frame.objects is not None or frame.points or frame.labels)
    for frame, rgb, camera in pictured(labelled, scores, fov_deg):
        started = time.perf_counter()
        scene = pipeline(rgb, camera)
        scores.seconds.append(time.perf_counter() - started)
        scores.add(frame.name, rgb, scene, *frame_parts(scene, frame, scheme, sequence_of(frame)))
    return scores


def pooled(all_scores: list[Scores]) -> Scores:
    """The frames of several bags, as one set."""
    return Scores(
        all_scores[0].classes,
        [frame for scores in all_scores for frame in scores.frames],
        [seconds for scores in all_scores for seconds in scores.seconds],
        heapq.nlargest(WORST_FRAMES, (picture for scores in all_scores for picture in scores.worst)),
    )
