"""Each feature's median milliseconds, on small and large frames, and on an empty road and a full car park.

scripts/with-env python benchmarks/features.py VIDEO CALIBRATION
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tyro
from rclpy.serialization import serialize_message

from traffic3d_core import Camera, Pipeline, PipelineConfig, Stream
from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.io.bags import types as bags
from traffic3d_core.io.calibration_files import CameraOptions
from traffic3d_core.io.inputs import read_frames
from traffic3d_core.io.messages.outputs import OUTPUTS, Result
from traffic3d_core.io.messages.transforms import header_message
from traffic3d_core.memory import keep_freed_memory
from traffic3d_core.simulation.render import render
from traffic3d_core.simulation.street import make_street
from traffic3d_ros.messages import new
from traffic3d_ros.outputs import publishable

Frames = list[tuple[Array, Camera]]


def _cases(video: Path, calibration: Path) -> dict[str, Frames]:
    real = [(frame.rgb, frame.camera) for frame in islice(read_frames(video, CameraOptions(calibration)), 8)]
    cases = {
        f"{width}×{height}": [(cv2.resize(rgb, (width, height)), camera.resized(width, height)) for rgb, camera in real]
        for width, height in ((320, 240), (1920, 1080), (3840, 2160))
    }
    street, camera = make_street(5, length_m=400), Camera.from_fov(1920, 1080, 90)
    cars = [thing for thing in street.things if thing.label == c.CAR]
    places = [(x, y) for x in np.arange(14, 70, 5.6) for y in np.arange(-0.95 * x, 0.95 * x, 2.9)]
    parked = [replace(cars[n % len(cars)], position=np.array([*at, 0]), yaw=0) for n, at in enumerate(places)]
    for name, things, mounting in (("empty road", [], (1.6, 0)), ("car park", parked, (9, 0.2))):
        shot = render(
            replace(street, things=things, kerb_m=60 if things else 5), camera, Ground.from_mounting(*mounting)
        )
        cases[name] = [(shot.rgb, camera)] * 8
    return cases


def _times(frames: Frames, config: PipelineConfig) -> dict[str, float]:
    plain, meshing, stream = Pipeline(config), Pipeline(replace(config, meshes=True)), Stream(config)
    header = header_message(bags.new, 0, "camera")
    found: dict[str, list[float]] = defaultdict(list)

    def timed(name: str, work: Callable[..., Any], *arguments: Any) -> Any:
        start_s, result = time.perf_counter(), work(*arguments)
        found[name].append(1000 * (time.perf_counter() - start_s))
        return result

    def for_node(topic: str, result: Result) -> None:
        message = publishable(OUTPUTS[topic], replace(result, new=new, image_header=header_message(new, 0, "camera")))
        if not isinstance(message, bytes | None):
            serialize_message(message)

    def for_bag(topic: str, result: Result) -> None:
        if (message := OUTPUTS[topic].build(result)) is not None:
            bags.serialize(message)

    for index, (rgb, camera) in enumerate(frames):
        scene = timed("scene", plain, rgb, camera)
        found["road users (a count)"].append(scene.road_users)
        timed("to_dict", scene.to_dict)
        timed("scene with meshes", meshing, rgb, camera)
        followed = timed("scene through a `Stream`", stream, rgb, camera, index / 10)
        for name, way in (("node", for_node), ("bag", for_bag)):
            scene, with_meshes = plain(rgb, camera), meshing(rgb, camera)
            for topic in OUTPUTS:
                own = {"meshes": with_meshes, "camera_pose": followed, "evidence": followed}.get(topic, scene)
                result = Result(bags.new, header, rgb, own, (0, 0, 0))
                timed(f"{topic} ({name})", way, topic, result)
    return {name: float(np.median(ms[1:])) for name, ms in found.items()}


def main(video: Path, calibration: Path, /) -> None:
    """The video's first frames are scaled to each size. The empty road and the car park are simulated, at 1080p."""
    keep_freed_memory()
    cases, doubting_nothing = _cases(video, calibration), PipelineConfig(min_score=0.05)
    times = {
        name: _times(own, doubting_nothing if name == "car park" else PipelineConfig()) for name, own in cases.items()
    }
    print(f"| | {' | '.join(times)} |\n|---|{'---|' * len(times)}")
    for feature in next(iter(times.values())):
        print(f"| {feature} | {' | '.join(f'{own[feature]:.1f}' for own in times.values())} |")


if __name__ == "__main__":
    tyro.cli(main)
