"""Plain point clouds: PLY, LAS, and columns of text."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Callable
from pathlib import Path

import laspy
import numpy as np
from plyfile import PlyData, PlyParseError

from traffic3d_core import classes
from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.ply import PLY_COMMENT
from traffic3d_core.io.surveys.survey import MOST_POINTS, Survey, SurveyOptions
from traffic3d_core.roof_classes import Origin, Part, Thing
from traffic3d_core.wireframes.cloud import BuildingCloud

_TEXT_SUFFIXES, _LAS_SUFFIXES = (".xyz", ".txt", ".csv", ".pts", ".asc"), (".las", ".laz")
CLOUD_SUFFIXES = (".ply", *_LAS_SUFFIXES, *_TEXT_SUFFIXES)
_MOST_TEXT_BYTES = 2**30
_LAS_BUILDING, _LAS_UNSORTED = 6, (0, 1, 12)
_NUMBERS = re.compile(r"^[ \t]*[-+]?(?:\.?\d|nan|inf)\S*[ \t,;]+\S.*$", re.MULTILINE | re.IGNORECASE)
_DECIMAL_COMMAS = re.compile(r"\d,\d+[ \t]*[ \t;][ \t]*[-+]?\d")

Columns = tuple[list[str], Callable[[int], Array]]
"""The names that the file gives its columns, and each column by its place."""


def read_cloud(path: Path, options: SurveyOptions) -> Survey:
    """Only x, y and z are read, and columns that are named as classes."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".ply":
            ply = PlyData.read(path)
            rows = ply["vertex"].data
            _check_count(path, len(rows))
            names, column = list(rows.dtype.names), lambda place: rows[rows.dtype.names[place]]
            if PLY_COMMENT in ply.comments:
                return _own_cloud(path, rows, options)
        else:
            names, column = _las(path) if suffix in _LAS_SUFFIXES else _text(path)
        return Survey.of(path.stem, _labelled(path, (names, column), options.roof_classes), options)
    except Traffic3DError:
        raise
    except (PlyParseError, laspy.LaspyException, KeyError, ValueError, RuntimeError, MemoryError) as error:
        raise Traffic3DError(f"{path} is not a readable point cloud: {error}") from error


def _check_count(path: Path, count: int) -> None:
    if count > MOST_POINTS:
        raise Traffic3DError(f"{path} has {count:,} points, and the limit is {MOST_POINTS:,}: cut it into tiles")


def _own_cloud(path: Path, rows: Array, options: SurveyOptions) -> Survey:
    rows = rows[rows["label"] == classes.BUILDING]
    cloud = BuildingCloud.of(np.c_[rows["x"], rows["y"], rows["z"]], Origin.DEPTH, thing=Thing.BUILDING)
    return Survey.of(path.stem, cloud, options, up=np.array([0.0, -1, 0]))


def _las(path: Path) -> Columns:
    with laspy.open(path) as reader:
        _check_count(path, promised := reader.header.point_count)
        points = reader.read()
    if len(points) < promised:
        raise Traffic3DError(f"{path} is cut off: it has {len(points):,} of its {promised:,} points")
    names = ["x", "y", "z", *list(points.point_format.dimension_names)[3:]]
    return names, lambda place: np.asarray(points[names[place]])


def _text(path: Path) -> Columns:
    """Whatever comes before the first row of numbers is passed over, but for a line that names the columns."""
    if path.stat().st_size > _MOST_TEXT_BYTES:
        raise Traffic3DError(
            f"{path} is over {_MOST_TEXT_BYTES >> 30} GB of text: cut it into tiles, or save it as LAS"
        )
    text = path.read_text(encoding="utf-8-sig", errors="replace").replace('"', "")
    if not (first := _NUMBERS.search(text)):
        raise Traffic3DError(f"{path} has no rows of numbers: it should be UTF-8 text, with x, y and z on each line")
    names = re.findall(r"[^\s,;#/]+", re.sub(r"\(.*?\)|\[.*?\]", "", text[: first.start()].strip().rpartition("\n")[2]))
    has_decimal_commas = _DECIMAL_COMMAS.search(text, first.start(), first.start() + 4000)
    rows = text[first.start() :].replace(",", "." if has_decimal_commas else " ").replace(";", " ").encode()

    def column(place: int) -> Array:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of blank lines
            return np.loadtxt(io.BytesIO(rows), usecols=place, comments="#", ndmin=1, encoding="utf-8")

    return names, column


def _labelled(path: Path, columns: Columns, roof_classes: str | None) -> BuildingCloud:
    names, column = [name.lower().removeprefix("scalar_") for name in columns[0]], columns[1]
    axes = [names.index(axis) for axis in "xyz"] if set("xyz") <= set(names) else [0, 1, 2]
    xyz, wanted = np.column_stack([column(axis) for axis in axes]), (roof_classes or "roof_class").lower()
    if wanted in names or (wanted.isdecimal() and int(wanted) > 3):
        part = column(names.index(wanted) if wanted in names else int(wanted) - 1)
        if not np.isin(part, list(Part)).all():
            raise Traffic3DError(f"{path} has roof classes other than 0 to {max(Part):d} in its column {wanted}")
        return BuildingCloud.of(xyz, part=part)
    if roof_classes:
        raise Traffic3DError(f"{path} has no column {roof_classes} past x, y and z; it names: {', '.join(names)}")
    if "classification" in names:
        code = column(names.index("classification"))
        xyz = xyz[code == _LAS_BUILDING] if (code == _LAS_BUILDING).any() else xyz[np.isin(code, _LAS_UNSORTED)]
    return BuildingCloud.of(xyz)
