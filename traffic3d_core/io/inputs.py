"""The frames in images, folders and video."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.images import IMAGE_SUFFIXES, check_size, read_image

PICTURE_SUFFIX = ".overlay.jpg"
_VIDEO_SUFFIXES = frozenset({".mp4", ".mov", ".mkv", ".avi", ".webm", ".m4v", ".mpg", ".ts", ".h264"})


def is_image(path: Path) -> bool:
    """Anything else is read as video."""
    return path.suffix.lower() in IMAGE_SUFFIXES


def _in_folder(folder: Path) -> list[Path]:
    """Images and videos, with frame2 before frame10. Hidden files and our own pictures are not input."""
    files = [
        path
        for path in folder.iterdir()
        if path.suffix.lower() in IMAGE_SUFFIXES | _VIDEO_SUFFIXES
        and not (path.name.startswith(".") or path.name.endswith(PICTURE_SUFFIX))
    ]
    if not files:
        raise Traffic3DError(f"{folder} holds no image or video")
    return sorted(files, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name))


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


def read_frames(path: Path) -> Iterator[tuple[str, Array]]:
    """The name and RGB pixels of each frame of a file."""
    if is_image(path):
        yield path.stem, read_image(path)
        return
    import av  # a tenth of a second that stills need not wait

    count = 0
    try:
        with av.open(str(path.absolute())) as video:  # absolute, or a name with a colon would be a protocol
            for frame in video.decode(video=0) if video.streams.video else ():
                check_size(frame.width, frame.height)
                rgb = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                yield f"{path.stem}_{count:06d}", np.ascontiguousarray(rgb)
                count += 1
    except av.FFmpegError as error:
        raise Traffic3DError(f"cannot read frame {count} of {path} as video: {error.strerror}") from error
    if not count:
        raise Traffic3DError(f"{path} is not an image, and has no video frames")
