"""`traffic3d run`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import tyro

from traffic3d_core.cli.console import console, errors, progress_bars
from traffic3d_core.cli.settings import Settings
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.calibration_files import choose_calibration
from traffic3d_core.io.inputs import find_files, is_image, read_frames
from traffic3d_core.io.pictures import draw_overlay
from traffic3d_core.io.results import write_results
from traffic3d_core.pipeline import Pipeline


def run(
    inputs: Annotated[list[Path], tyro.conf.Positional, tyro.conf.arg(metavar="INPUT...")],
    out: Path,
    settings: Settings,
    calib: Path | None = None,
    fov: float | None = None,
    rectified: bool = False,
    mount_height: float | None = None,
    features: bool = False,
    picture: bool = True,
) -> None:
    """Write a scene graph (JSON), a cloud (PLY) and a picture for each frame.

    Args:
        inputs: Images, videos, and folders of them.
        out: The folder to write to.
        calib: ROS or OpenCV YAML, or a KITTI file; or a folder with a KITTI file for each image.
        fov: The horizontal field of view in degrees, if there is no calibration.
        rectified: The images are already undistorted, so the file's projection matrix describes them.
        mount_height: Of the camera above the road, in metres. Without it, scale comes from the scene.
        features: Add the graph network's 64 features to each point.
        picture: Draw the overlay beside a bird's-eye view.
    """
    if not inputs:
        raise Traffic3DError("give at least one image, video or folder")
    files = find_files(inputs)
    is_per_file = calib is not None and calib.is_dir()
    shared = None if is_per_file else choose_calibration(calib, fov, rectified)
    pipeline = Pipeline(settings)

    def process(path: Path) -> Iterator[None]:
        calibration = shared or choose_calibration(calib and calib / f"{path.stem}.txt", fov)
        for stem, rgb in read_frames(path):
            try:
                camera = calibration.camera(rgb.shape[1], rgb.shape[0])
            except Traffic3DError as error:
                raise Traffic3DError(f"{path}: {error}") from error
            scene = pipeline(rgb, replace(camera, mount_height_m=mount_height))
            write_results(
                out, stem, scene.to_dict(), scene.cloud, draw_overlay(rgb, scene) if picture else None, features
            )
            yield

    written = failed = 0
    with progress_bars() as progress:
        task = progress.add_task("frames", total=len(files) if all(map(is_image, files)) else None)
        for path in files:
            try:
                for _ in process(path):
                    written += 1
                    progress.advance(task)
            except Traffic3DError as error:  # one bad file does not cost the others their results
                errors.print(f"traffic3d: {error}")
                failed += 1
    if written:
        console.print(f"wrote {written} frame{'s' * (written > 1)} to {out}")
    if failed:
        raise SystemExit(1)
