"""Simulated streets as a data set, each through a camera of its own."""

from __future__ import annotations

import zlib
from collections.abc import Iterator

import numpy as np

from traffic3d_core.datasets.frame import Frame
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.simulation.render import render
from traffic3d_core.simulation.street import make_street


def _frame(seed: int) -> Frame:
    rng = np.random.default_rng(seed)
    camera = Camera.from_fov(704, 384, rng.uniform(55, 85))
    ground = Ground.from_mounting(rng.uniform(0.7, 2.8), rng.normal(0.02, 0.07), rng.normal(0, 0.02))
    shot = render(make_street(seed, length_m=90), camera, ground)
    points = (camera.pixel_rays() * np.minimum(shot.depth_m, 1e3)[..., None])[::3, ::3]
    points = points[points[..., 2] < 90]
    return Frame(str(seed), lambda: shot.rgb, camera, shot.objects, lambda: shot.labels, lambda: points, ground)


def simulated_frames(split: str, count: int) -> Iterator[Frame]:
    """The same frames each time, and other ones for each name of a split."""
    first_seed = zlib.crc32(split.encode())
    return map(_frame, range(first_seed, first_seed + count))
