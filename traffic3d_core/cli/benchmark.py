"""`traffic3d benchmark`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import tyro
from rich.table import Table

from traffic3d_core.arrays import Array
from traffic3d_core.classes import IS_VEHICLE
from traffic3d_core.cli.console import console, errors, needs_extra
from traffic3d_core.cli.settings import Settings
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.evaluation.speed import UNET_SIZE, paper_unet, time_in_turns
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.io.calibration_files import CameraOptions
from traffic3d_core.io.inputs import find_files, read_frames
from traffic3d_core.pipeline import Pipeline
from traffic3d_core.runtime.manifest import read_manifest
from traffic3d_core.runtime.networks import default_threads

_MAX_FRAMES = 50
_KITTI_LIKE = Camera(1242, 375, 721.5, 721.5, 609.6, 172.9)


def _frames(inputs: tuple[Path, ...], calib: Path | None, fov: float | None) -> list[tuple[Array, Camera]]:
    if not inputs:
        from traffic3d_core.simulation.render import render
        from traffic3d_core.simulation.street import make_street

        return [
            (render(make_street(seed), _KITTI_LIKE, Ground.from_mounting(1.65)).rgb, _KITTI_LIKE) for seed in range(4)
        ]
    frames = (
        (frame.rgb, frame.camera)
        for path in find_files(inputs)
        for frame in read_frames(path, CameraOptions(calib, fov))
    )
    return list(islice(frames, _MAX_FRAMES))


def _job(pipeline: Pipeline, frames: list[tuple[Array, Camera]]) -> Callable[[], object]:
    upcoming = cycle(frames)
    return lambda: pipeline(*next(upcoming)).to_dict()


def benchmark(
    settings: Settings,
    inputs: tyro.conf.Positional[tuple[Path, ...]] = (),
    calib: Path | None = None,
    fov: float | None = None,
    seconds: float = 4.0,
) -> None:
    """Time the whole pipeline (array in; graph and cloud out) at each operating point, beside the paper's UNet alone.

    Args:
        inputs: Images or video, of which the first 50 frames are used. By default, simulated 1242x375 streets.
        calib: Their calibration.
        fov: Or their horizontal field of view, in degrees.
        seconds: How long to time each for.
    """
    if not seconds > 0:
        raise Traffic3DError(f"--seconds must be above 0, not {seconds}")
    frames, points = _frames(inputs, calib, fov), read_manifest(settings.model_folder).architecture.points
    pipelines = {name: Pipeline(replace(settings, operating_point=point.name)) for name, point in points.items()}
    if points["balanced"].vertices and not settings.meshes and pipelines["balanced"].is_metric:
        pipelines["balanced, with meshes"] = Pipeline(replace(settings, operating_point="balanced", meshes=True))
    camera, unet = frames[0][1], "the paper's UNet alone, {}x{}".format(*UNET_SIZE)
    jobs = {name: _job(pipeline, frames) for name, pipeline in pipelines.items()}
    try:
        with needs_extra("gpu"):
            jobs[unet] = paper_unet(settings.threads or default_threads())
    except Traffic3DError as error:
        errors.print(f"traffic3d: the UNet is left out, because {error}")
    times = time_in_turns(jobs, seconds)

    table = Table("", "median ms", "99th percentile", "runs", "against the UNet", box=None)
    for name, ms in times.items():
        ratio = f"{np.median(times[unet]) / np.median(ms):.1f}x faster" if unet in times and name != unet else ""
        table.add_row(name, f"{np.median(ms):.1f}", f"{np.percentile(ms, 99):.1f}", str(len(ms)), ratio)
    vehicles = np.mean([IS_VEHICLE[pipelines["balanced"](*frame).primitives.label].sum() for frame in frames])
    console.print(
        f"the whole pipeline, with {pipelines['balanced'].networks.backend}; "
        f"{len(frames)} {'given' if inputs else 'simulated'} frames of {camera.width}x{camera.height}, "
        f"with {vehicles:.1f} vehicles on average",
        table,
    )
