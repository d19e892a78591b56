"""The units of length that point clouds declare."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from traffic3d_core.errors import Traffic3DError

Units = tuple[float, float, float]
"""Of x, y and z, in metres."""

_SURVEY_FOOT_M = 1200 / 3937
_UNITS_M = {
    "us_?(survey_?)?f(oo|ee)?t|ft_?us": _SURVEY_FOOT_M,
    "f(oo|ee)?t": 0.3048,
    "in(ch(es)?)?": 0.0254,
    "mm|millimet(er|re)s?": 0.001,
    "cm|centimet(er|re)s?": 0.01,
    "km|kilomet(er|re)s?": 1000.0,
    "m|met(er|re)s?": 1.0,
}
_EPSG_UNITS_M = {9001: 1.0, 9002: 0.3048, 9003: _SURVEY_FOOT_M}
_MODEL_KEY, _GEOGRAPHIC, _LINEAR_UNIT_KEY, _VERTICAL_UNIT_KEY = 1024, 2, 3076, 4099  # of GeoTIFF


def _plain(text: str) -> str:
    return re.sub(r"\W+", "_", text.lower()).strip("_")


def split_unit(name: str) -> tuple[str, float | None]:
    """A column's name without its unit, and that unit: `X (ft)`, `x[mm]` and `x_m` are all x."""
    for spelling, unit_m in _UNITS_M.items():
        if found := re.fullmatch(f"(.+?)_(?:{spelling})", _plain(name)):
            return found[1], unit_m
    return _plain(re.sub(r"[(\[].*", "", name)), None


def stated_units(comments: str) -> Units:
    """By a comment such as `units: mm`, or else metres."""
    stated = (
        unit_m
        for spelling, unit_m in _UNITS_M.items()
        if re.search(f"(^|_)units?_((in|are|is)_)?({spelling})(_|$)", _plain(comments).replace("_in_", "_"))
    )
    return (next(stated, 1.0),) * 3


def las_units(path: Path, header: Any) -> Units:
    """By its coordinate system, as WKT or as GeoTIFF keys. Heights may have a unit of their own."""
    records = [*header.vlrs, *(header.evlrs or ())]
    keys = {key.id: key.value_offset for record in records for key in getattr(record, "geo_keys", ())}
    wkt = next((record.string for record in records if hasattr(record, "string")), "")
    flat, _, upright = (re.split(r"(VERT_?C(?:RS|S))\[", wkt, maxsplit=1) + ["", ""])[:3]
    if ("GEOG" in flat and "PROJ" not in flat) or (not wkt and keys.get(_MODEL_KEY) == _GEOGRAPHIC):
        raise Traffic3DError(f"{path} has latitudes and longitudes: project it to metres, such as UTM")

    def unit_m(text: str, key: int) -> float | None:
        """The system's own comes after those of its datum and projection."""
        found = re.findall(r'UNIT\["(?!deg|rad|grad|unity)[^"]*",\s*([\d.]+(?:e-?\d+)?)', text, re.IGNORECASE)
        return float(found[-1]) if found else _EPSG_UNITS_M.get(keys.get(key, 0))

    across = unit_m(flat, _LINEAR_UNIT_KEY) or 1.0
    return across, across, unit_m(upright, _VERTICAL_UNIT_KEY) or across
