"""The figures of `traffic3d run` on videos: python benchmarks/drives.py collision, or length VIDEO --fov DEGREES."""

from __future__ import annotations

import csv
import os
import subprocess
import sys
import time
from collections.abc import Iterable
from itertools import chain, islice, repeat
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
import tyro

from traffic3d_core import Camera
from traffic3d_core.arrays import Array
from traffic3d_core.io.video import read_video
from traffic3d_core.simulation.approach import approach
from traffic3d_core.simulation.street import SPEED_MPS


def _write(path: Path, images: Iterable[Array], rate_hz: int) -> Path:
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", rate_hz, {"preset": "ultrafast", "crf": "20"})
        for index, rgb in enumerate(images):
            if not index:
                stream.codec_context.height, stream.codec_context.width = rgb.shape[:2]
            file.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, format="rgb24")))
        file.mux(stream.encode())
    return path


def _run(video: Path, fov: float, *more: str) -> tuple[float, float, float]:
    """Seconds, CPU seconds and peak megabytes."""
    start_s, words = time.perf_counter(), ["run", str(video), "--fov", str(fov), "--out", str(video.parent), *more]
    process = subprocess.Popen([sys.executable, "-m", "traffic3d_core", *words], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert not status
    return time.perf_counter() - start_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def collision(streets: int = 6, keep: Path | None = None) -> None:
    """The table's errors on simulated approaches, from 4 s to 1 s before the collision.

    Args:
        streets: How many, closing at 8, 5 and 3 m/s in turn.
        keep: A folder in which the videos stay, for the next time.
    """
    errors: dict[str, list[float]] = {"time_to_collision_s": [], "gap_m": [], "headway_s": []}
    with TemporaryDirectory() as folder:
        for seed in range(streets):
            closing_mps, video = (8, 5, 3)[seed % 3], (keep or Path(folder)) / f"approach{seed}.mp4"
            if not video.exists():
                _write(
                    video, approach(900 + seed, Camera.from_fov(960, 540, 60), closing_mps, 5, np.arange(41) / 10), 10
                )
            _run(video, 60, "--no-frame-files")
            with video.with_suffix(".tracks.csv").open() as file:
                rows = [row for row in csv.DictReader(file) if row["gap_m"] and float(row["time_s"]) >= 1]
            for name, scale in zip(errors, (1, closing_mps, closing_mps / SPEED_MPS), strict=True):
                errors[name] += [float(r[name]) / scale / (5 - float(r["time_s"])) - 1 for r in rows if r[name]]
    for name, found in errors.items():
        median, worst = 100 * np.percentile(np.abs(found or [np.nan]), (50, 90))
        within = np.count_nonzero(np.abs(found) < 0.15)
        print(f"{name}: error {median:.1f}% (90th percentile {worst:.1f}%); within 15% in {within} of {31 * streets}")


def length(video: tyro.conf.Positional[Path], fov: float, frames: int = 150, frame_files: bool = False) -> None:
    """Time and memory on so many frames of a video, played over and over, and on ten times as many."""
    with TemporaryDirectory() as folder:
        for count in (frames, 10 * frames):
            looped = (frame.rgb for frame in chain.from_iterable(map(read_video, repeat(video))))
            path = _write(Path(folder, f"{count}.mp4"), islice(looped, count), 25)
            wall_s, cpu_s, peak_mb = _run(path, fov, *["--no-frame-files"] * (not frame_files))
            print(
                f"{count} frames: {1e3 * wall_s / count:.1f} ms a frame "
                f"({1e3 * cpu_s / count:.1f} of CPU), {peak_mb:.0f} MB"
            )


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"collision": collision, "length": length})
