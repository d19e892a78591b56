"""Whether motion ever makes things worse: each hard case through a Stream, against the same frames taken singly.

scripts/with-env python benchmarks/motion.py DATA        # with kitti/tracking and kitti/raw; or --only 'night'
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import tyro

from traffic3d_core import Camera, PipelineConfig, Stream
from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.drives import Moment, raw_moments, tracking_moments
from traffic3d_core.evaluation.accuracy import Scores
from traffic3d_core.evaluation.sequences import score_sequence, true_pose
from traffic3d_core.evaluation.statistics import values
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.geometry.poses import pose_of
from traffic3d_core.simulation.manoeuvres import drive
from traffic3d_core.simulation.street import LANE_M, SPEED_MPS, Street, make_street

Odometry = Callable[[Moment], Array | None]
CAMERA = Camera.from_fov(704, 320, 75)
COLUMNS = {
    "depth_abs_rel": "AbsRel",
    "standing_cells_missed": "standing missed",
    "level_cells_blocked": "level blocked",
    "car_median_centre_error_m": "car error, m",
    "parked_cars_over_1_mps": "parked over 1 m/s",
    "car_median_speed_error": "cars' speed error",
    "people_median_speed_error": "walkers' speed error",
    "car_idf1": "IDF1",
    "length_driven_over_true": "length",
    "camera_height_m": "height, m",
}


def _street(seed: int, lane_mps: float = SPEED_MPS) -> Street:
    """With the traffic in our own lane at this speed."""
    street = make_street(seed)
    is_ahead = [c.IS_VEHICLE[thing.label] and abs(thing.position[1] + LANE_M / 2) < 1 for thing in street.things]
    things = [replace(t, speed_mps=lane_mps) if own else t for t, own in zip(street.things, is_ahead, strict=True)]
    return replace(street, things=things)


def _simulated(
    seed: int, height_m: float = 1.6, hz: float = 10, speed_mps: float = SPEED_MPS, light: float = 1, **more: object
) -> Iterable[Moment]:
    place = more.get("place", lambda t: (speed_mps * t, more.get("yaw", 0.0)))
    ground = Ground.from_mounting(height_m, 0.03 * height_m)
    return drive(_street(seed, speed_mps), CAMERA, ground, np.arange(0, 3, 1 / hz), place, light)


def _jumping(moment: Moment) -> Array | None:
    """By 5 m and 20° every second."""
    jumps = moment.time_ns // 10**9
    return pose_of(jumps * np.array([5, 0, 0, 0, 0, 0.35])) @ true_pose(moment)


def cases(data: Path, seed: int = 0) -> dict[str, Callable[[], Iterable[Moment]]]:
    """The frames of each case."""

    def kitti() -> list[Moment]:
        return list(islice(tracking_moments(data / "kitti/tracking", "0001"), 31))

    def late() -> list[Moment]:
        moments = kitti()
        return [replace(moment, motion=moments[max(index - 2, 0)].motion) for index, moment in enumerate(moments)]

    return {
        "KITTI": kitti,
        "KITTI at 5 Hz": lambda: kitti()[::2],
        "KITTI, a third of the frames dropped": lambda: [m for m in kitti() if hash((m.time_ns, 1)) % 3],
        "KITTI, odometry jumps": kitti,
        "KITTI, odometry 0.2 s late": late,
        "KITTI, a queue beside a lorry": lambda: raw_moments(next(data.glob("kitti/raw/*/*0052_sync"))),
        "simulated": lambda: _simulated(seed + 3),
        "simulated at 30 Hz": lambda: _simulated(seed + 3, hz=30),
        "simulated standing start": lambda: _simulated(seed + 4, place=lambda t: (1.5 * max(t - 1, 0) ** 2, 0)),
        "simulated queue": lambda: _simulated(seed + 5, speed_mps=1.5),
        "simulated turn on the spot": lambda: _simulated(seed + 6, place=lambda t: (0, 0.4 * t)),
        "simulated night": lambda: _simulated(seed + 7, light=0.15),
        "simulated side camera": lambda: _simulated(seed + 8, yaw=np.pi / 2, speed_mps=5),
        "simulated rear camera": lambda: _simulated(seed + 8, yaw=np.pi),
        "simulated mount of 0.4 m": lambda: _simulated(seed + 9, 0.4, speed_mps=2),
        "simulated mount of 0.8 m": lambda: _simulated(seed + 10, 0.8, speed_mps=4),
        "simulated mount of 3 m": lambda: _simulated(seed + 11, 3.0),
    }


def row(name: str, moments: list[Moment], odometry: Odometry | None, stream: Stream) -> str:
    """Each figure, with that of single frames in brackets."""
    score_sequence(stream, moments, f"{name} {odometry}", scores := Scores([]), odometry, in_full=False)
    found = values(scores.frames)
    cells = [
        " ".join(
            form.format(found[key])
            for form, key in (("{:.3f}", own), ("({:.3f})", f"{own}/single_frames"))
            if key in found
        )
        for own in COLUMNS
    ]
    return f"| {name} | {'yes' if odometry else 'no'} | {' | '.join(cells)} |"


def main(data: Path, /, only: str = "", model: Path | None = None, seed: int = 0) -> None:
    """Print a table of the cases whose names match `only`, with odometry and without. `seed` picks the streets."""
    stream = Stream(PipelineConfig(model=model))
    print(f"| case | odometry | {' | '.join(COLUMNS.values())} |\n|---|---|{'---|' * len(COLUMNS)}")
    for name, make in cases(data, seed).items():
        if re.search(only, name):
            moments = list(make())
            given = [_jumping if "jumps" in name else true_pose] * (moments[0].motion is not None)
            for odometry in given + [None] * ("odometry" not in name):
                print(row(name, moments, odometry, stream), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
