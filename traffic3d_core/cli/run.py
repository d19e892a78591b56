"""`traffic3d run`."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import tyro

from traffic3d_core.cli.console import console, errors, progress_bars
from traffic3d_core.cli.jobs import run_jobs
from traffic3d_core.cli.settings import Flat, Settings
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.calibration_files import CameraOptions
from traffic3d_core.io.inputs import find_bags, find_files, is_image
from traffic3d_core.offline.bag_to_bag import BagToBag
from traffic3d_core.offline.files_to_files import FileOutputs, FilesToFiles
from traffic3d_core.offline.fleet import Cluster
from traffic3d_core.offline.results import make_jobs
from traffic3d_core.offline.rig import RigToBag, video_to_map


def run(
    inputs: Annotated[list[Path], tyro.conf.Positional, tyro.conf.arg(metavar="INPUT...")],
    out: Path,
    camera: Flat[CameraOptions],
    settings: Settings,
    cluster: Flat[Cluster],
    sequences: Flat[BagToBag],
    kinds: Flat[FileOutputs],
    overwrite: bool = False,
    rig: bool = False,
) -> None:
    """Write a scene graph (JSON), a cloud (PLY) and a picture for each frame; and for each bag, a bag.

    Each video or bag also gets a table of its road users (CSV) and a video to watch (MP4).

    Args:
        inputs: Images, videos, bags, and folders of them.
        out: The folder to write to.
        overwrite: Replace a bag's earlier result.
        rig: Fuse all of a bag's cameras into one world, and write its map (PLY). A video gives only the map.
    """
    if not inputs:
        raise Traffic3DError("give at least one image, video, bag or folder")
    bags, others = find_bags(inputs)
    files, problems = find_files(others), []

    def report(problem: str) -> None:
        problems.append(problem)
        errors.print(f"traffic3d: {problem}")

    if rig:
        for path in files:
            try:
                with progress_bars() as progress:
                    count = sum(
                        1 for _ in progress.track(video_to_map(path, out, camera, settings), description="frames")
                    )
                console.print(f"{path}: the map of {count} frames to {out}")
            except Traffic3DError as error:
                report(str(error))
    elif files:
        frames = FilesToFiles(out, camera, settings, kinds, report)(files)
        with progress_bars() as progress, closing(frames):
            total = len(files) if all(map(is_image, files)) else None
            written = sum(1 for _ in progress.track(frames, total, description="frames"))
        if written:
            console.print(f"wrote {written} frame{'s' * (written > 1)} to {out}")
    jobs = make_jobs(bags, out, camera, settings, overwrite)
    task = replace(sequences, with_video=kinds.picture)
    rigs = RigToBag(() if sequences.topics == BagToBag.topics else sequences.topics)
    done = run_jobs(rigs if rig else task, jobs, cluster) if jobs else []
    if problems or len(done) < len(jobs):
        raise SystemExit(1)
