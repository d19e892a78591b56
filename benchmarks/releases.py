"""This checkout's time for a frame against another's, such as a release's. They take turns, frame by frame.

scripts/with-env python benchmarks/releases.py OTHER_CHECKOUT IMAGES --fov 81.4
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tyro

_HERE = Path(__file__).resolve().parents[1]
# It runs in either checkout, so it uses only what both have. Each line in is a case and a frame's number.
_WORKER = """
import json, sys, time
import cv2
import traffic3d_core as core
from traffic3d_core.io.images import read_image
from traffic3d_core.memory import keep_freed_memory

keep_freed_memory()
fov, threads, paths = json.loads(sys.argv[1])
if threads == 1:
    cv2.setNumThreads(1)
images, runs, marks = [read_image(path) for path in paths], {}, []
camera = core.Camera.from_fov(images[0].shape[1], images[0].shape[0], fov)
clock = time.process_time if threads == 1 else time.perf_counter
for point in ("fast", "balanced"):
    pipeline = core.Pipeline(config := core.PipelineConfig(operating_point=point, device="cpu", threads=threads))
    pipeline.after_stage = lambda name: marks.append((name, clock()))
    runs[point] = lambda index, pipeline=pipeline: pipeline(images[index], camera)
runs["stream"] = runs["balanced"]
if hasattr(core, "Stream"):
    runs["stream"] = lambda index, stream=core.Stream(config): stream(images[index], camera, index / 10)
for line in sys.stdin:
    case, index = line.split()
    marks[:] = [("", clock())]
    runs[case](int(index))
    network = sum(end - start for (_, start), (name, end) in zip(marks, marks[1:]) if "image network" in name)
    print(json.dumps([clock() - marks[0][1], network]), flush=True)
"""


def _worker(checkout: Path, *arguments: object) -> subprocess.Popen[str]:
    words, pipe = [sys.executable, "-c", _WORKER, json.dumps(arguments)], subprocess.PIPE
    environment = os.environ | {"PYTHONPATH": str(checkout), "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.Popen(words, cwd=checkout, env=environment, stdin=pipe, stdout=pipe, text=True)


def _ask(worker: subprocess.Popen[str], case: str, index: int) -> list[float]:
    assert worker.stdin and worker.stdout
    print(case, index, file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


def _bag_to_bag(bag: Path) -> None:
    from traffic3d_core import Stream
    from traffic3d_core.cli.main import main
    from traffic3d_core.io.bags.camera import BagCamera
    from traffic3d_core.io.bags.reader import Bag
    from traffic3d_core.io.calibration_files import CameraOptions

    with Bag(bag) as opened:
        images = BagCamera(opened, CameraOptions(), with_odometry=True)
        frames = [images.ego.locate(image.decode(), None) for image in images]
    for more in ([], ["--no-picture"]):
        start_s, stream = time.perf_counter(), Stream()
        for frame in frames:
            stream.process(frame)
        stream_s, start_s = time.perf_counter() - start_s, time.perf_counter()
        with TemporaryDirectory() as out:
            main(["run", str(bag), "--out", out, *more])
            bag_s = time.perf_counter() - start_s
        print(
            f"bag to bag {' '.join(more)}: {len(frames) / bag_s:.1f} frames a second, "
            f"{stream_s / bag_s:.0%} of Stream's"
        )


def compare(
    other: tyro.conf.Positional[Path],
    images: tyro.conf.Positional[Path],
    fov: float,
    frames: int = 100,
    threads: int = 0,
    bag: Path | None = None,
) -> None:
    """Print median milliseconds. A checkout that has no Stream is timed on single frames in its place.

    Args:
        other: The checkout to compare with.
        images: A folder of a drive's frames, at 10 Hz.
        fov: Their horizontal field of view, in degrees.
        frames: At most so many.
        threads: 1 counts CPU time, which suits a busy machine. Otherwise it is wall time.
        bag: Also time `traffic3d run` on this bag, against Stream on its frames.
    """
    paths = [str(path.resolve()) for path in sorted(images.iterdir())[:frames]]
    with _worker(other.resolve(), fov, threads, paths) as theirs, _worker(_HERE, fov, threads, paths) as ours:
        for case in ("fast", "balanced", "stream"):
            found = np.array([[_ask(each, case, index) for each in (theirs, ours)] for index in range(len(paths))])
            total, network = 1000 * found[3:].T
            line = "{}: {:.1f} ms there, {:.1f} ms here".format(case, *np.median(total, axis=1))
            line += f", a ratio of {np.median(total[1] / total[0]):.2f}"
            outside = "; outside the image network {:.0%} there, {:.0%} here".format(*np.median(1 - network / total, 1))
            print(line + outside * (case != "stream"))
    if bag:
        _bag_to_bag(bag)


if __name__ == "__main__":
    tyro.cli(compare)
