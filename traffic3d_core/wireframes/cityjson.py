"""The roofs of a CityJSON city model, at level of detail 2."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from traffic3d_core.errors import Traffic3DError
from traffic3d_core.wireframes.roof import Face, Roof, merged_roof


def read_roofs(path: Path) -> list[Roof]:
    """One for each building, its parts merged, with the middle of its base at the origin."""
    try:
        city = msgspec.json.decode(path.read_text(encoding="utf-8-sig"))
        vertices = np.array(city["vertices"], float) * city.get("transform", {}).get("scale", 1)
        objects, roofs = city["CityObjects"], []
        for building in (found for found in objects.values() if found["type"] == "Building"):
            parts = [building, *(objects[name] for name in building.get("children", ()))]
            surfaces = [surface for part in parts for surface in _surfaces(part)]
            if any(kind == "RoofSurface" for kind, _ in surfaces):
                corners = vertices[np.concatenate([rings[0] for _, rings in surfaces])]
                origin = np.r_[corners[:, :2].mean(0), corners[:, 2].min()]
                faces = [
                    Face.through([vertices[ring] - origin for ring in rings if len(ring) > 2])
                    for kind, rings in surfaces
                    if kind == "RoofSurface" and len(rings[0]) > 2
                ]
                roofs.append(merged_roof(faces))
    except (msgspec.DecodeError, UnicodeDecodeError, KeyError, IndexError, TypeError) as error:
        raise Traffic3DError(f"{path} is not CityJSON: {error!r}") from error
    if not roofs:
        raise Traffic3DError(f"{path} has no building with a RoofSurface at level of detail 2")
    return roofs


def _surfaces(part: dict[str, Any]) -> Iterator[tuple[str, list[list[int]]]]:
    """The kind and the rings of each surface of the part's finest geometry at level 2."""
    found = [g for g in part.get("geometry", ()) if "semantics" in g and str(g.get("lod")).startswith("2")]
    for geometry in sorted(found, key=lambda g: float(g["lod"]))[-1:]:
        surfaces, kinds = geometry["boundaries"], geometry["semantics"]["values"]
        if geometry["type"] == "Solid":
            surfaces, kinds = surfaces[0], kinds[0]
        for rings, kind in zip(surfaces, kinds, strict=True):
            yield "" if kind is None else geometry["semantics"]["surfaces"][kind]["type"], rings
