"""A survey's wireframes as OBJ, JSON, pictures, and markers in a bag."""

from __future__ import annotations

import io
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from traffic3d_core.io.bags.types import new, serialize
from traffic3d_core.io.bags.writer import BagWriter
from traffic3d_core.io.files import check_replaceable, claimed, not_ours, write_whole
from traffic3d_core.io.messages.marker_array import marker_array
from traffic3d_core.io.messages.markers import lines_marker
from traffic3d_core.io.messages.transforms import header_message, transform_message
from traffic3d_core.wireframes.cloud import BuildingCloud
from traffic3d_core.wireframes.surveys.inputs import MARKERS_SUFFIX
from traffic3d_core.wireframes.surveys.picture import draw_building
from traffic3d_core.wireframes.surveys.survey import Survey
from traffic3d_core.wireframes.wireframe import Wireframe

FORMAT_VERSION = 1
_MARK = "Traffic3D roof wireframes"
_TOPIC, _FRAME, _ORANGE = "/traffic3d/wireframes", "wireframes", (255, 170, 40)


@dataclass(frozen=True, eq=False)
class Building:
    """Its points, and its wireframe or the reason why it has none. Both are in the survey's level frame."""

    name: str
    cloud: BuildingCloud
    wireframe: Wireframe | None
    reason: str = ""

    @property
    def summary(self) -> str:
        """One line."""
        if self.wireframe is None:
            return f"{self.name}: no wireframe: {self.reason}"
        return f"{self.name}: {len(self.wireframe.vertices)} vertices, {len(self.wireframe.edges)} edges"


def encode_obj(wireframe: Wireframe) -> bytes:
    """`v` and `l` lines, to a tenth of a millimetre."""
    vertices = (f"v {x:.4f} {y:.4f} {z:.4f}\n" for x, y, z in wireframe.vertices.tolist())
    return "".join([f"# {_MARK}\n", *vertices, *(f"l {a + 1} {b + 1}\n" for a, b in wireframe.edges.tolist())]).encode()


def _record(building: Building, wireframe: Wireframe | None) -> dict[str, Any]:
    own = wireframe or Wireframe.certain(np.zeros((0, 3)), np.zeros((0, 2), np.int64))
    return {
        "name": building.name,
        "points": len(building.cloud),
        "no_wireframe": building.reason or None,
        "vertices": own.vertices.round(4).tolist(),
        "vertex_confidence": own.vertex_confidence.round(3).tolist(),
        "edges": own.edges.tolist(),
        "edge_confidence": own.edge_confidence.round(3).tolist(),
    }


def _png(building: Building) -> bytes:
    (info := PngInfo()).add_text("Software", _MARK)
    picture = Image.fromarray(draw_building(building.cloud, building.wireframe, building.summary))
    picture.save(buffer := io.BytesIO(), "PNG", pnginfo=info, compress_level=1)
    return buffer.getvalue()


def _earlier_files(index: Path) -> list[Path]:
    """Those that the last run on this input wrote, and that are still ours."""
    names = re.findall(r'"name": "([^"/\\]+)"', index.read_text(encoding="utf-8-sig")) if index.exists() else []
    return [index.with_name(name + suffix) for name in names for suffix in (".obj", ".png")]


def write_buildings(out: Path, survey: Survey, buildings: Sequence[Building]) -> None:
    """An earlier result of this name is replaced whole. Nothing else is."""
    restored = [building.wireframe and survey.restored(building.wireframe) for building in buildings]
    records = [_record(*pair) for pair in zip(buildings, restored, strict=True)]
    document = {"kind": _MARK, "format_version": FORMAT_VERSION, "buildings": records}
    files = {out / f"{building.name}.png": _png(building) for building in buildings}
    files |= {out / f"{b.name}.obj": encode_obj(own) for b, own in zip(buildings, restored, strict=True) if own}
    files[index := out / f"{survey.name}.json"] = msgspec.json.format(msgspec.json.encode(document), indent=0) + b"\n"
    with claimed(out / survey.name):
        _replace(files, index, bag := out / f"{survey.name}{MARKERS_SUFFIX}")
        if wireframes := [building.wireframe for building in buildings if building.wireframe]:
            _write_markers(bag, survey, wireframes)


def _replace(files: dict[Path, bytes], index: Path, bag: Path) -> None:
    check_replaceable(index, _MARK.encode())
    earlier = _earlier_files(index)
    for path in (*files, *earlier):
        check_replaceable(path, _MARK.encode())
    if bag.exists():
        is_alone = {path.name for path in bag.iterdir()} <= {"metadata.yaml", f"{bag.name}.mcap"}
        if not (is_alone and all(_TOPIC.encode() in path.read_bytes() for path in bag.glob("metadata.yaml"))):
            raise not_ours(bag)

    for path in earlier:
        path.unlink(missing_ok=True)
    if bag.exists():
        shutil.rmtree(bag)
    for path, data in files.items():
        write_whole(path, data)


def _write_markers(folder: Path, survey: Survey, wireframes: list[Wireframe]) -> None:
    """In a level frame among the buildings, since RViz draws in float32, which is half a metre coarse in UTM."""
    origin = np.concatenate([own.vertices for own in wireframes]).mean(0).round()
    header = header_message(new, 0, _FRAME)
    markers = [
        lines_marker("roofs", number, (own.segments - origin).reshape(-1, 3), _ORANGE, 0.08, 0.9)
        for number, own in enumerate(wireframes, 1)
    ]
    turn = (survey.levelling / np.linalg.norm(survey.levelling, axis=0)).T
    link = transform_message(new, header_message(new, 0, survey.frame_id), _FRAME, turn, turn @ origin)
    with BagWriter(folder) as writer:
        writer.write(0, [("/tf_static", serialize(new("tf2_msgs/TFMessage", transforms=[link])))])
        for second in range(1, 6):  # so that RViz has time to connect while the bag plays
            writer.write(second * 10**9, [(_TOPIC, serialize(marker_array(new, header, markers)))])
