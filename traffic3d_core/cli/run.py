"""`traffic3d run`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import tyro

from traffic3d_core.cli.console import console, errors, progress_bars
from traffic3d_core.cli.jobs import run_jobs
from traffic3d_core.cli.settings import Flat, Settings
from traffic3d_core.config import PipelineConfig
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.calibration_files import CameraOptions
from traffic3d_core.io.inputs import FileFrame, find_bags, find_files, is_image, read_frames
from traffic3d_core.io.mesh_files import MeshFormat, encode_meshes
from traffic3d_core.io.pictures import draw_overlay
from traffic3d_core.io.results import write_results
from traffic3d_core.offline.bag_to_bag import BagToBag
from traffic3d_core.offline.fleet import Cluster
from traffic3d_core.offline.overlap import OverlappedStream
from traffic3d_core.offline.results import make_jobs
from traffic3d_core.scene import Scene


def run(
    inputs: Annotated[list[Path], tyro.conf.Positional, tyro.conf.arg(metavar="INPUT...")],
    out: Path,
    camera: Flat[CameraOptions],
    settings: Settings,
    cluster: Flat[Cluster],
    sequences: Flat[BagToBag],
    features: bool = False,
    picture: bool = True,
    overwrite: bool = False,
    mesh_format: MeshFormat = "glb",
) -> None:
    """Write a scene graph (JSON), a cloud (PLY) and a picture for each frame; and for each bag, a bag.

    Args:
        inputs: Images, videos, bags, and folders of them.
        out: The folder to write to.
        features: Add the graph network's 64 features to each point of a PLY.
        picture: Draw the overlay beside a bird's-eye view.
        overwrite: Replace a bag's earlier result.
        mesh_format: Of each frame's file of vehicles, with --meshes.
    """
    if not inputs:
        raise Traffic3DError("give at least one image, video, bag or folder")
    bags, others = find_bags(inputs)
    files = find_files(others)
    failed = _run_files(files, out, camera, settings, features, picture, mesh_format) if files else 0
    if bags:
        jobs = make_jobs(bags, out, camera, settings, overwrite)
        failed += len(jobs) - len(run_jobs(sequences, jobs, cluster))
    if failed:
        raise SystemExit(1)


def _run_files(
    files: list[Path],
    out: Path,
    options: CameraOptions,
    config: PipelineConfig,
    features: bool,
    picture: bool,
    mesh_format: MeshFormat,
) -> int:
    """Returns how many could not be processed. One bad file does not cost the others their results."""
    folder = options.calib if options.calib and options.calib.is_dir() else None
    if folder is None:
        options.calibration()
    stream, problems = OverlappedStream(config), []

    def report(problem: str) -> None:
        problems.append(problem)
        errors.print(f"traffic3d: {problem}")

    def frames() -> Iterator[FileFrame]:
        for path in files:
            try:
                yield from read_frames(path, replace(options, calib=folder / f"{path.stem}.txt") if folder else options)
            except Traffic3DError as error:
                report(str(error))

    def write(_: FileFrame, frame: FileFrame, scene: Scene) -> None:
        overlay = draw_overlay(frame.rgb, scene) if picture else None
        meshes = (mesh_format, encode_meshes(scene, mesh_format)) if scene.meshes else None
        write_results(out, frame.name, scene.to_dict(), scene.cloud, overlay, features, meshes)

    with progress_bars() as progress:
        done = stream.run(frames(), lambda frame: frame, write, lambda frame, error: report(f"{frame.name}: {error}"))
        total = len(files) if all(map(is_image, files)) else None
        written = sum(1 for _ in progress.track(done, total, description="frames"))
    if written:
        console.print(f"wrote {written} frame{'s' * (written > 1)} to {out}")
    return len(problems)
