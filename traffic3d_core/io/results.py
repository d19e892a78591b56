"""A frame's files: the graph, the cloud, the picture and the meshes."""

from __future__ import annotations

import glob
from pathlib import Path
from typing import Any

import msgspec

from traffic3d_core.arrays import Array
from traffic3d_core.io.files import check_replaceable, is_marked, write_whole
from traffic3d_core.io.images import encode_image
from traffic3d_core.io.inputs import PICTURE_SUFFIX
from traffic3d_core.io.mesh_files import MARK, MeshFormat
from traffic3d_core.io.ply import PLY_COMMENT, encode_ply
from traffic3d_core.scene import Cloud

_PICTURE_MARK = b"Traffic3D overlay"
_MARKS = {
    ".json": rb'\A\{"format_version":\d+,"metric":(true|false),"ground":',
    ".ply": PLY_COMMENT.encode(),
    PICTURE_SUFFIX: _PICTURE_MARK,
    ".glb": MARK.encode(),
    ".obj": MARK.encode(),
}


def _earlier(folder: Path, stem: str) -> list[Path]:
    """The files that a run left for a frame. Pictures once had no mark, and are then known by their graph."""
    ours = [suffix for suffix, mark in _MARKS.items() if is_marked(folder / f"{stem}{suffix}", mark)]
    is_old = (
        ".json" in ours and PICTURE_SUFFIX not in ours and b'"health"' not in (folder / f"{stem}.json").read_bytes()
    )
    return [folder / f"{stem}{suffix}" for suffix in ours + [PICTURE_SUFFIX] * is_old]


def clear_frames(folder: Path, video_stem: str, is_room_needed: bool) -> None:
    """Remove what a run on a video left for its frames. If a user's file is in the way, nothing is removed."""
    paths = sorted(folder.glob(f"{glob.escape(video_stem)}_{'[0-9]' * 6}.*"))
    length, ours = len(video_stem) + 7, set[Path]()
    for stem in {path.name[:length] for path in paths}:
        earlier = _earlier(folder, stem)
        graph = earlier[0].read_bytes() if earlier and earlier[0].suffix == ".json" else b""
        if b'"health"' not in graph or b'"time_s"' in graph:  # or it is of a still with such a name
            ours.update(earlier)
    for path in paths if is_room_needed else ():
        if path not in ours and path.name[length:] in (".json", ".ply", PICTURE_SUFFIX):
            check_replaceable(path, _MARKS[path.name[length:]])
    for path in ours:
        path.unlink(missing_ok=True)


def write_results(
    folder: Path,
    stem: str,
    graph: dict[str, Any],
    cloud: Cloud,
    picture: Array | None,
    features: bool = False,
    meshes: tuple[MeshFormat, bytes] | None = None,
) -> list[Path]:
    """Write `<stem>.json`, `<stem>.ply` and, where given, the picture and the meshes. Returns their paths.

    An earlier result of this name is replaced whole. Nothing else is.
    """
    contents = {".json": msgspec.json.encode(graph) + b"\n", ".ply": encode_ply(cloud, features)}
    if meshes:
        contents[f".{meshes[0]}"] = meshes[1]
    if picture is not None:  # the mark is a comment, after the 20 bytes of the JFIF header
        comment = b"\xff\xfe" + (len(_PICTURE_MARK) + 2).to_bytes(2, "big") + _PICTURE_MARK
        jpeg = encode_image(picture, ".jpg")
        contents[PICTURE_SUFFIX] = jpeg[:20] + comment + jpeg[20:]
    files, earlier = {folder / f"{stem}{suffix}": data for suffix, data in contents.items()}, _earlier(folder, stem)
    for path, suffix in zip(files, contents, strict=True):
        if path not in earlier:
            check_replaceable(path, _MARKS[suffix])
    folder.mkdir(parents=True, exist_ok=True)
    for path, data in files.items():
        write_whole(path, data)
    for path in set(earlier) - set(files):
        path.unlink(missing_ok=True)
    return list(files)
