"""`traffic3d benchmark`."""

from __future__ import annotations

from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import tyro
from rich.table import Table

from traffic3d_core.arrays import Array
from traffic3d_core.cli.console import console, errors, needs_extra
from traffic3d_core.cli.settings import Settings
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.evaluation.speed import UNET_SIZE, paper_unet, time_in_turns
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.io.calibration_files import CameraOptions
from traffic3d_core.io.inputs import find_files, read_frames
from traffic3d_core.pipeline import Pipeline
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
    frames = (frame[1:] for path in find_files(inputs) for frame in read_frames(path, CameraOptions(calib, fov)))
    return list(islice(frames, _MAX_FRAMES))


def benchmark(
    settings: Settings,
    inputs: tyro.conf.Positional[tuple[Path, ...]] = (),
    calib: Path | None = None,
    fov: float | None = None,
    seconds: float = 4.0,
) -> None:
    """Time the whole pipeline (array in; graph and cloud out) beside the paper's UNet alone.

    Args:
        inputs: Images or video, of which the first 50 frames are used. By default, simulated 1242x375 streets.
        calib: Their calibration.
        fov: Or their horizontal field of view, in degrees.
        seconds: How long to time each for.
    """
    if not seconds > 0:
        raise Traffic3DError(f"--seconds must be above 0, not {seconds}")
    frames, pipeline = _frames(inputs, calib, fov), Pipeline(settings)
    upcoming, camera = cycle(frames), frames[0][1]
    whole, unet = f"whole pipeline, {camera.width}x{camera.height}", "the paper's UNet alone, {}x{}".format(*UNET_SIZE)
    jobs: dict[str, Callable[[], object]] = {whole: lambda: pipeline(*next(upcoming)).to_dict()}
    try:
        with needs_extra("gpu"):
            jobs[unet] = paper_unet(settings.threads or default_threads())
    except Traffic3DError as error:
        errors.print(f"traffic3d: the UNet is left out, because {error}")
    times = time_in_turns(jobs, seconds)

    table = Table("", "median ms", "99th percentile", "runs", box=None)
    for name, ms in times.items():
        table.add_row(name, f"{np.median(ms):.1f}", f"{np.percentile(ms, 99):.1f}", str(len(ms)))
    console.print(f"{pipeline.networks.backend}; {len(frames)} {'given' if inputs else 'simulated'} frames", table)
    if unet in times:
        console.print(f"the pipeline is {np.median(times[unet]) / np.median(times[whole]):.1f}x faster than the UNet")
