"""Tracking on a KITTI sequence: IDF1 by motmetrics (install it first), jitter, and the speed of parked cars.

scripts/with-env python benchmarks/tracking.py KITTI_TRACKING_ROOT 0001
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import motmetrics
import numpy as np
import tyro
from scipy.optimize import linear_sum_assignment
from scipy.spatial.transform import Rotation

from traffic3d_core import Pipeline, Scene, Tracker
from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.drives import Moment, tracking_moments
from traffic3d_core.datasets.frame import Annotations
from traffic3d_core.evaluation.objects import GROUPS, Matching
from traffic3d_core.geometry import boxes
from traffic3d_core.io.messages.transforms import matrix
from traffic3d_core.perception.observation import Observation

_PARKED_MPS = 0.5


def _pose(moment: Moment) -> Array | None:
    motion = moment.motion
    return motion and matrix(Rotation.from_quat(motion.orientation_xyzw), motion.position) @ motion.base_from_camera


def _counted(scene: Scene, truth: Annotations) -> tuple[Array, Array, Array]:
    """True ids, our ids and their IoU distances, after leaving out what KITTI's tracking benchmark does.

    Vans count as cars here. Left out are cars that are cut off or mostly hidden, our nodes on those, and our
    unmatched nodes that are 25 px tall or less, or lie in DontCare.
    """
    rows = np.flatnonzero(scene.primitives.label == c.CAR)
    ours, ids, cars = (
        scene.primitives.box_2d[rows],
        np.array([scene.nodes[row].id for row in rows]),
        truth[truth.label == c.CAR],
    )
    iou, counts = boxes.ious(cars.box_2d, ours), (cars.truncation < 0.05) & (cars.occlusion <= 2)
    true, node = linear_sum_assignment(iou * (iou >= 0.5), maximize=True)
    true, node = true[iou[true, node] >= 0.5], node[iou[true, node] >= 0.5]
    keep = (ours[:, 3] - ours[:, 1] > 25) & (
        boxes.covered(ours, truth.box_2d[truth.label == c.UNLABELLED]).max(axis=1, initial=0) <= 0.5
    )
    keep[node] = counts[true]
    return cars.track[counts], ids[keep], np.where(iou >= 0.5, 1 - iou, np.nan)[counts][:, keep]


def _errors(scene: Scene, truth: Annotations) -> dict[int, tuple[Array, int]]:
    """By true track: the error on the ground plane, and our row."""
    m = Matching(scene.primitives, truth, GROUPS["car"])
    return dict(zip(m.theirs.track, zip((m.ours.center - m.theirs.center)[:, ::2], m.ids, strict=True), strict=True))


def _parked(moments: list[Moment]) -> set[int]:
    seen = defaultdict(list)
    for moment in moments:
        if (pose := _pose(moment)) is not None:
            for track, center in zip(moment.frame.objects.track, moment.frame.objects.center, strict=True):
                seen[track].append((moment.time_ns / 1e9, (pose @ (*center, 1))[:2]))
    return {
        track
        for track, ((t0, p0), *_, (t1, p1)) in ((k, v) for k, v in seen.items() if len(v) > 1)
        if np.linalg.norm(p1 - p0) < _PARKED_MPS * (t1 - t0)
    }


def figures(
    pipeline: Pipeline, moments: list[Moment], sights: Iterable[Observation], odometry: bool
) -> Iterator[tuple[str, float]]:
    """Of the same sights, tracked and untracked."""
    tracker, counts, parked = (
        Tracker(),
        motmetrics.MOTAccumulator(auto_id=True),
        _parked(moments) if odometry else set(),
    )
    errors, speeds = {"untracked": [], "tracked": []}, []
    for moment, sight in zip(moments, sights, strict=True):
        truth, scene = (
            moment.frame.objects,
            pipeline.describe(tracker.update(sight, moment.time_ns / 1e9, _pose(moment) if odometry else None)),
        )
        counts.update(*_counted(scene, truth))
        errors["untracked"].append(_errors(pipeline.describe(sight), truth))
        errors["tracked"].append(found := _errors(scene, truth))
        speeds += [np.linalg.norm(scene.nodes[row].velocity) for track, (_, row) in found.items() if track in parked]
    yield from (
        motmetrics.metrics.create().compute(counts, metrics=["idf1", "num_switches"], return_dataframe=False).items()
    )
    for name, frames in errors.items():
        changes = [
            np.linalg.norm(b[track][0] - a[track][0]) for a, b in pairwise(frames) for track in a.keys() & b.keys()
        ]
        yield (
            f"{name}: median error, m",
            np.median([np.linalg.norm(error) for frame in frames for error, _ in frame.values()]),
        )
        yield f"{name}: median change in error, m", np.median(changes)
        yield f"{name}: mean change in error, m", np.mean(changes)
    if speeds:
        yield f"median speed of parked cars ({len(speeds)} sightings), m/s", np.median(speeds)


def main(root: Path, sequence: str, /, odometry: bool = True) -> None:
    """Print the figures. Odometry is used where the sequence has it."""
    pipeline, moments = Pipeline(), list(tracking_moments(root, sequence))
    sights = (pipeline.look(moment.frame.image(), moment.frame.camera) for moment in moments)
    for name, value in figures(pipeline, moments, sights, odometry):
        print(f"{name}: {value:.3f}")


if __name__ == "__main__":
    tyro.cli(main)
