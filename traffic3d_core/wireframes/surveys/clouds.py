"""Plain point clouds: PLY, LAS, and columns of text."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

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
from traffic3d_core.wireframes.surveys.units import Units, las_units, split_unit, stated_units

_TEXT_SUFFIXES, _LAS_SUFFIXES = (".xyz", ".txt", ".csv", ".pts", ".asc"), (".las", ".laz")
CLOUD_SUFFIXES = (".ply", *_LAS_SUFFIXES, *_TEXT_SUFFIXES)
_MOST_TEXT_BYTES = 2**30
_LAS_BUILDING, _LAS_UNSORTED = 6, (0, 1, 12)
_NUMBERS = re.compile(r'^[ \t"]*[-+]?(?:\.?\d|nan\b|inf\b)\S*[ \t,;]+\S.*$', re.MULTILINE | re.IGNORECASE)
_EMPTY_ROW = re.compile(r"\n[ \t,;]+(?=\n|$)")
_AXES = (
    "(pos(ition)?|point|coord|utm)?_?x(_?coord(inate)?)?|e|(utm_?)?east(ing)?|rechtswert",
    "(pos(ition)?|point|coord|utm)?_?y(_?coord(inate)?)?|n|(utm_?)?north(ing)?|hochwert",
    "(pos(ition)?|point|coord|utm)?_?z(_?coord(inate)?)?|h|up|height|elev(ation)?|alt(itude)?|h(ö|oe)he",
)
_DEGREES = "lat(itude)?|lon(g|gitude)?|lng"


class Columns(NamedTuple):
    """What a file holds."""

    names: list[str]
    read: Callable[[list[int]], Iterable[Array]]
    """Gives some of them, by their places."""
    units_m: Units
    """That the file declares for x, y and z, other than in the names."""


def read_cloud(path: Path, options: SurveyOptions) -> Survey:
    """Only x, y and z are read, and columns that are named as classes."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".ply":
            ply = PlyData.read(path)
            rows = ply["vertex"].data
            _check_count(path, len(rows))
            names = list(rows.dtype.names)
            units_m = stated_units("\n".join([*ply.comments, *ply.obj_info]))
            columns = Columns(names, lambda places: (rows[names[place]] for place in places), units_m)
            if PLY_COMMENT in ply.comments:
                return _own_cloud(path, rows, options)
        else:
            columns = _las(path) if suffix in _LAS_SUFFIXES else _text(path)
        axes, units_m = _axes(path, columns)
        cloud = _labelled(path, columns, axes, options.roof_classes)
        scale = np.array(units_m if options.unit_m == 1 else (1, 1, 1))  # the user's word stands
        survey = Survey.of(path.stem, replace(cloud, xyz=cloud.xyz * scale), options)
        return replace(survey, levelling=survey.levelling * scale)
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
    units_m = las_units(path, points.header)
    return Columns(names, lambda places: (np.asarray(points[names[place]]) for place in places), units_m)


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
    preamble = text[: first.start()].lower()
    lines = (re.sub(r"\s+(?=[(\[])", "", line.lstrip("#/ ")) for line in preamble.splitlines())
    headers = [
        [name.strip(' "') for name in re.findall(r'"[^"]*"|\S+', line)] if delimiter is None else line.split(delimiter)
        for line in lines
    ]
    width = len(row.split(delimiter))
    # A title may have such a word too, so a header has all three axes, or else a name for each column.
    named = [names for names in headers if None not in _places(names)] + [n for n in headers if len(n) == width]

    def columns(places: list[int]) -> Array:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of blank lines
            lines = io.BytesIO((rows if delimiter == "," else rows.replace(",", ".")).encode())
            return np.loadtxt(lines, delimiter=delimiter, usecols=places, quotechar='"', ndmin=2, encoding="utf-8").T

    return Columns(named[0] if named else [], columns, stated_units(preamble))


def _places(names: list[str]) -> list[int | None]:
    """Of x, y and z. A column of that very name comes before one of another spelling."""
    plain = [split_unit(name)[0] for name in names]
    return [
        plain.index(axis) if axis in plain else next((i for i, n in enumerate(plain) if re.fullmatch(spelt, n)), None)
        for axis, spelt in zip("xyz", _AXES, strict=True)
    ]


def _axes(path: Path, found: Columns) -> tuple[list[int], Units]:
    """The places of x, y and z, and their units in metres."""
    places = [place for place in _places(found.names) if place is not None]
    if len(places) == 3:
        x, y, z = (split_unit(found.names[at])[1] or unit for at, unit in zip(places, found.units_m, strict=True))
        return places, (x, y, z)
    if any(re.fullmatch(_DEGREES, split_unit(name)[0]) for name in found.names):
        raise Traffic3DError(f"{path} has latitudes and longitudes: project it to metres, such as UTM")
    if any(place not in (None, axis) for axis, place in enumerate(_places(found.names))):
        raise Traffic3DError(f"{path} has the columns {', '.join(found.names)}: name three of them x, y and z")
    return [0, 1, 2], found.units_m


def _labelled(path: Path, found: Columns, axes: list[int], roof_classes: str | None) -> BuildingCloud:
    names, columns = [split_unit(name)[0].removeprefix("scalar_") for name in found.names], found.read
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
