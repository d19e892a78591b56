"""The frames in images, folders and video."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from traffic3d_core.errors import Traffic3DError
from traffic3d_core.frame import StampedFrame
from traffic3d_core.io.bags.reader import is_bag
from traffic3d_core.io.calibration_files import CameraOptions
from traffic3d_core.io.files import in_natural_order
from traffic3d_core.io.images import IMAGE_SUFFIXES, read_image
from traffic3d_core.io.video import VideoFrame, read_video

PICTURE_SUFFIX, VIDEO_SUFFIX = ".overlay.jpg", ".overlay.mp4"
_VIDEO_SUFFIXES = r"\.(mp4|mov|mkv|avi|webm|m4v|mpe?g|m?ts|m2ts|h?26[45]|hevc|3gp|wmv|asf|flv|ogv|mxf|mjpe?g|y4m|dav)"
_NOT_MEDIA = r"\.(json|ply|glb|obj|csv|txt|ya?ml|xml|md|html|ini|log|gpx|nmea|srt|db|py|sh|pdf|bin|pcd|np[yz]|lrv|thm)|"
_LOG = logging.getLogger(__name__)


def is_image(path: Path) -> bool:
    """Anything else is read as video."""
    return path.suffix.lower() in IMAGE_SUFFIXES


def is_media(path: Path) -> bool:
    """An image or a video. Hidden files and our own pictures are not input."""
    return _is_users(path) and (is_image(path) or bool(re.fullmatch(_VIDEO_SUFFIXES, path.suffix.lower())))


def _is_users(path: Path) -> bool:
    return not (path.name.startswith(".") or path.name.endswith((PICTURE_SUFFIX, VIDEO_SUFFIX, "_traffic3d")))


def _holds_media(folder: Path) -> bool:
    inside = (path for path in islice(folder.rglob("*"), 10_000) if _is_users(path) and _is_users(path.parent))
    return any(is_media(path) or is_bag(path) for path in inside)


def _report_left_out(inside: list[Path]) -> None:
    """Of a folder's contents, whatever may be or hold media, and is not read."""
    left_out = [
        path.name + "/" * path.is_dir()
        for path in inside
        if _is_users(path) and not (is_media(path) or is_bag(path))
        if (_holds_media(path) if path.is_dir() else not re.fullmatch(_NOT_MEDIA, path.suffix.lower()))
    ]
    if left_out:
        names = ", ".join(left_out[:5]) + (f" and {len(left_out) - 5} more" if len(left_out) > 5 else "")
        _LOG.warning(
            f"{inside[0].parent}: left out {names}. Name a subfolder, or a file of another type, to have it read"
        )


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
    for given in (path.parent if path.name == "metadata.yaml" else path for path in inputs):
        inside = in_natural_order(given.iterdir()) if given.is_dir() else []
        found = [path for path in inside if is_bag(path) and _is_users(path)]
        if given.exists() and is_bag(given):
            bags.append(given)
            continue
        bags += found
        _report_left_out(inside)
        if not found or any(map(is_media, inside)):
            others.append(given)
    return bags, others


def find_files(inputs: Sequence[Path]) -> list[Path]:
    """The files that these paths name, each once. Two whose outputs would share a name are refused."""
    found: dict[tuple[str, bool], Path] = {}  # a video and its thumbnail do not clash
    for given in inputs:
        if not given.exists():
            raise Traffic3DError(f"{given} does not exist")
        for path in _in_folder(given) if given.is_dir() else [given]:
            if (other := found.setdefault((path.stem, is_image(path)), path)).resolve() != path.resolve():
                raise Traffic3DError(f"{other} and {path} would both write {path.stem}.json: run them apart")
    for path in filter(is_image, found.values()):
        if (frame := re.fullmatch(r"(.*)_\d{6,}", path.stem)) and (video := found.get((frame[1], False))):
            raise Traffic3DError(f"{video} and {path} would both write {path.stem}.json: run them apart")
    return list(found.values())


@dataclass(frozen=True, eq=False, kw_only=True)
class FileFrame(StampedFrame):
    """A still, or a frame of a video with its time from the start. Its `frame_id` is the file's stem."""

    name: str
    number: int


def read_frames(path: Path, options: CameraOptions) -> Iterator[FileFrame]:
    """Each frame of a file."""
    calibration = options.calibration()
    for frame in _still(path) if is_image(path) else read_video(path):
        try:
            camera = replace(frame.camera(calibration), mount_height_m=options.mount_height)
        except Traffic3DError as error:
            raise Traffic3DError(f"{path}: {error}") from error
        name, time_s = (path.stem, None) if is_image(path) else (f"{path.stem}_{frame.number:06d}", frame.time_s)
        yield FileFrame(frame.rgb, camera, time_s, path.stem, name=name, number=frame.number)


def _still(path: Path) -> list[VideoFrame]:
    rgb = read_image(path)
    return [VideoFrame(0, 0, rgb, (rgb.shape[1], rgb.shape[0]))]
