"""A frame's files: the graph, the cloud, the picture and the meshes."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import msgspec

from traffic3d_core.arrays import Array
from traffic3d_core.io.files import check_replaceable, write_whole
from traffic3d_core.io.images import encode_image
from traffic3d_core.io.inputs import PICTURE_SUFFIX
from traffic3d_core.io.mesh_files import MARK, MeshFormat
from traffic3d_core.io.pictures import beside_birds_eye
from traffic3d_core.io.ply import PLY_COMMENT, encode_ply
from traffic3d_core.scene import Cloud


def write_results(
    folder: Path,
    stem: str,
    graph: dict[str, Any],
    cloud: Cloud,
    overlay: Array | None,
    features: bool = False,
    meshes: tuple[MeshFormat, bytes] | None = None,
) -> list[Path]:
    """Write `<stem>.json`, `<stem>.ply` and, where given, the picture and the meshes. Returns their paths."""
    files = {
        folder / f"{stem}.json": msgspec.json.encode(graph) + b"\n",
        folder / f"{stem}.ply": encode_ply(cloud, features),
    }
    for path, mark in zip(files, (b'"format_version"', PLY_COMMENT.encode()), strict=True):
        check_replaceable(path, mark)
    if meshes:
        check_replaceable(path := folder / f"{stem}.{meshes[0]}", MARK.encode())
        files[path] = meshes[1]
    if overlay is not None:
        files[folder / f"{stem}{PICTURE_SUFFIX}"] = encode_image(beside_birds_eye(overlay, graph, cloud), ".jpg")
    folder.mkdir(parents=True, exist_ok=True)
    for path, data in files.items():
        write_whole(path, data)
    return list(files)
