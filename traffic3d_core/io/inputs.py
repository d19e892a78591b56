"""The frames in images, folders and video."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.io.bags.reader import is_bag
from traffic3d_core.io.calibration_files import CameraOptions
from traffic3d_core.io.files import in_natural_order
from traffic3d_core.io.images import IMAGE_SUFFIXES, check_size, read_image

PICTURE_SUFFIX = ".overlay.jpg"
_VIDEO_SUFFIXES = frozenset({".mp4", ".mov", ".mkv", ".avi", ".webm", ".m4v", ".mpg", ".ts", ".h264"})


def is_image(path: Path) -> bool:
    """Anything else is read as video."""
    return path.suffix.lower() in IMAGE_SUFFIXES


def is_media(path: Path) -> bool:
    """An image or a video. Hidden files and our own pictures are not input."""
    is_input = not (path.name.startswith(".") or path.name.endswith(PICTURE_SUFFIX))
    return is_input and path.suffix.lower() in IMAGE_SUFFIXES | _VIDEO_SUFFIXES


def images_in(folder: Path) -> list[Path]:
    """A folder's image files, in order."""
    return in_natural_order(path for path in folder.iterdir() if is_media(path) and is_image(path))


def _in_folder(folder: Path) -> list[Path]:
    if not (files := in_natural_order(filter(is_media, folder.iterdir()))):
        raise Traffic3DError(f"{folder} holds no image, video or bag")
    return files


def find_bags(inputs: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """The bags that these paths name or hold, and the paths that remain to be looked at for images and video."""
    bags, others = [], []
    for given in inputs:
        inside = in_natural_order(given.iterdir()) if given.is_dir() else []
        found = [path for path in inside if is_bag(path) and not path.name.endswith("_traffic3d")]
        if given.exists() and is_bag(given):
            bags.append(given)
            continue
        bags += found
        if not found or any(map(is_media, inside)):
            others.append(given)
    return bags, others


def find_files(inputs: Sequence[Path]) -> list[Path]:
    """The files that these paths name, each once. Two whose outputs would share a name are refused."""
    by_stem: dict[str, Path] = {}
    for given in inputs:
        if not given.exists():
            raise Traffic3DError(f"{given} does not exist")
        for path in _in_folder(given) if given.is_dir() else [given]:
            if by_stem.setdefault(path.stem, path).resolve() != path.resolve():
                raise Traffic3DError(
                    f"{by_stem[path.stem]} and {path} would both write {path.stem}.json: run them apart"
                )
    for path in filter(is_image, by_stem.values()):
        video = by_stem.get(re.sub(r"_\d{6,}$", "", path.stem), path)
        if not is_image(video):
            raise Traffic3DError(f"{video} and {path} would both write {path.stem}.json: run them apart")
    return list(by_stem.values())


class FileFrame(NamedTuple):
    """A still, or a frame of a video."""

    name: str
    rgb: Array
    camera: Camera
    time_s: float | None
    """From the start of its video."""


def read_frames(path: Path, options: CameraOptions) -> Iterator[FileFrame]:
    """Each frame of a file."""
    calibration = options.calibration()
    video = ((f"{path.stem}_{index:06d}", rgb, time_s) for index, (time_s, rgb) in enumerate(read_video(path)))
    for name, rgb, time_s in [(path.stem, read_image(path), None)] if is_image(path) else video:
        try:
            camera = calibration.camera(rgb.shape[1], rgb.shape[0])
        except Traffic3DError as error:
            raise Traffic3DError(f"{path}: {error}") from error
        yield FileFrame(name, rgb, replace(camera, mount_height_m=options.mount_height), time_s)


def read_video(path: Path) -> Iterator[tuple[float, Array]]:
    """The time in seconds and the RGB pixels of each frame, turned as the file says."""
    import av  # a tenth of a second that stills need not wait

    count = 0
    try:
        with av.open(str(path.absolute())) as video:  # absolute, or a name with a colon would be a protocol
            for frame in video.decode(video=0) if video.streams.video else ():
                check_size(frame.width, frame.height)
                rgb = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                yield frame.time or count / float(video.streams.video[0].guessed_rate or 25), np.ascontiguousarray(rgb)
                count += 1
    except av.FFmpegError as error:
        raise Traffic3DError(f"cannot read frame {count} of {path} as video: {error.strerror}") from error
    if not count:
        raise Traffic3DError(f"{path} is not an image, and has no video frames")
