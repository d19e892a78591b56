"""A bag, a video or a folder of images, as frames to learn from."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from traffic3d_core.arrays import Array
from traffic3d_core.datasets.frame import Frame
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.view import View
from traffic3d_core.io.bags.camera import BagCamera, BagImage
from traffic3d_core.io.bags.reader import Bag, is_bag
from traffic3d_core.io.calibration_files import CameraOptions
from traffic3d_core.io.inputs import FileFrame, find_files, read_frames
from traffic3d_core.io.messages.camera import CameraFrame
from traffic3d_core.perception.health import is_blank

_FOCAL_PX = 760  # a little more than any exit's


def _pictures(path: Path, options: CameraOptions) -> Iterator[Callable[[], CameraFrame | FileFrame]]:
    if is_bag(path):
        with Bag(path) as bag:
            yield from (partial(BagImage.decode, image) for image in BagCamera(bag, options))
    else:
        for file in find_files([path]):
            yield from (partial(replace, frame) for frame in read_frames(file, options))


def _undistorted(name: str, rgb: Array, camera: Camera) -> Frame:
    view = View(camera, min(_FOCAL_PX, camera.fy))
    return Frame(name, view.resample(rgb).view, view.camera)


def spread_frames(path: Path, options: CameraOptions, most: int) -> list[Frame]:
    """Up to `most` undistorted frames, evenly spread. The length is unknown, so those kept are thinned on the way."""
    kept: dict[int, Frame] = {}
    every = 1
    for index, decode in enumerate(_pictures(path, options)):
        if index % every == 0:
            with suppress(Traffic3DError):  # as in a run, a bad frame costs only itself
                if not is_blank((frame := _undistorted(f"{index:06d}", (read := decode()).rgb, read.camera)).image()):
                    kept[index] = frame
        if len(kept) > 2 * most:
            every *= 2
            kept = {number: frame for number, frame in kept.items() if number % every == 0}
    if not (frames := list(kept.values())):
        raise Traffic3DError(f"{path} has no usable frame: `traffic3d run` on it will say why")
    return [frames[index * len(frames) // min(most, len(frames))] for index in range(min(most, len(frames)))]
