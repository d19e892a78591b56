"""Plain point clouds: PLY, LAS, and columns of text."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import laspy
import numpy as np
from plyfile import PlyData, PlyParseError

from traffic3d_core import classes
from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.ply import PLY_COMMENT
from traffic3d_core.wireframes.cloud import BuildingCloud
from traffic3d_core.wireframes.roof_classes import Origin, Part, Thing
from traffic3d_core.wireframes.surveys.survey import MOST_POINTS, Survey, SurveyOptions

_TEXT_SUFFIXES, _LAS_SUFFIXES = (".xyz", ".txt", ".csv", ".pts", ".asc"), (".las", ".laz")
CLOUD_SUFFIXES = (".ply", *_LAS_SUFFIXES, *_TEXT_SUFFIXES)
_MOST_TEXT_BYTES = 2**30
_LAS_BUILDING, _LAS_UNSORTED = 6, (0, 1, 12)
_NUMBERS = re.compile(r'^[ \t"]*[-+]?(?:\.?\d|nan\b|inf\b)\S*[ \t,;]+\S.*$', re.MULTILINE | re.IGNORECASE)
_EMPTY_ROW = re.compile(r"\n[ \t,;]+(?=\n|$)")

Columns = tuple[list[str], Callable[[list[int]], Iterable[Array]]]
"""The names that the file gives its columns, and a way to get some of them by their places."""


def read_cloud(path: Path, options: SurveyOptions) -> Survey:
    """Only x, y and z are read, and columns that are named as classes."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".ply":
            ply = PlyData.read(path)
            rows = ply["vertex"].data
            _check_count(path, len(rows))
            names = list(rows.dtype.names)
            columns: Columns = names, lambda places: (rows[names[place]] for place in places)
            if PLY_COMMENT in ply.comments:
                return _own_cloud(path, rows, options)
        else:
            columns = _las(path) if suffix in _LAS_SUFFIXES else _text(path)
        return Survey.of(path.stem, _labelled(path, columns, options.roof_classes), options)
    except Traffic3DError:
        raise
    except (PlyParseError, laspy.LaspyException, LookupError, ValueError, RuntimeError, MemoryError) as error:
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
    return names, lambda places: (np.asarray(points[names[place]]) for place in places)


def _text(path: Path) -> Columns:
    """Whatever comes before the first row of numbers is passed over, but for a line that names the columns."""
    if path.stat().st_size > _MOST_TEXT_BYTES:
        raise Traffic3DError(
            f"{path} is over {_MOST_TEXT_BYTES >> 30} GB of text: cut it into tiles, or save it as LAS"
        )
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if not (first := _NUMBERS.search(text)):
        raise Traffic3DError(f"{path} has no rows of numbers: it should be UTF-8 text, with x, y and z on each line")
    row, rows = first[0].partition("#")[0].strip(), _EMPTY_ROW.sub("", text[first.start() :])
    has_spaces = re.search(r'[\d"] +["\d+-]', row)
    delimiter = ";" if ";" in row else None if has_spaces else "\t" if "\t" in row else ","
    headers = (
        [re.sub(r"\W+", "_", re.sub(r"\(.*|\[.*", "", name)).strip("_") for name in line.lstrip("#/ ").split(delimiter)]
        for line in text[: first.start()].lower().splitlines()
    )

    def columns(places: list[int]) -> Array:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of blank lines
            lines = io.BytesIO((rows if delimiter == "," else rows.replace(",", ".")).encode())
            return np.loadtxt(lines, delimiter=delimiter, usecols=places, quotechar='"', ndmin=2, encoding="utf-8").T

    return next((names for names in headers if set("xyz") <= set(names)), []), columns


def _labelled(path: Path, found: Columns, roof_classes: str | None) -> BuildingCloud:
    names, columns = [name.lower().removeprefix("scalar_") for name in found[0]], found[1]
    axes = [names.index(axis) for axis in "xyz"] if set("xyz") <= set(names) else [0, 1, 2]
    wanted = (roof_classes or "roof_class").lower()
    if wanted in names or (wanted.isdecimal() and int(wanted) > 3):
        *xyz, part = columns([*axes, names.index(wanted) if wanted in names else int(wanted) - 1])
        if not np.isin(part, list(Part)).all():
            raise Traffic3DError(f"{path} has roof classes other than 0 to {max(Part):d} in its column {wanted}")
        return BuildingCloud.of(np.column_stack(xyz), part=part)
    if roof_classes:
        raise Traffic3DError(f"{path} has no column {roof_classes} past x, y and z; it names: {', '.join(names)}")
    if "classification" not in names:
        return BuildingCloud.of(np.column_stack([*columns(axes)]))
    *xyz, code = columns([*axes, names.index("classification")])
    kept = code == _LAS_BUILDING if (code == _LAS_BUILDING).any() else np.isin(code, _LAS_UNSORTED)
    return BuildingCloud.of(np.column_stack(xyz)[kept])
