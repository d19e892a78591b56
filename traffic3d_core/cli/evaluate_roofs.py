"""`traffic3d eval-roofs`."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

import msgspec
import tyro
from rich.table import Table

from traffic3d_core.cli.console import console, progress_bars
from traffic3d_core.cli.settings import Flat
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.evaluation.statistics import figures
from traffic3d_core.io.files import check_replaceable, write_whole
from traffic3d_core.wireframes import Reconstructor, WireframeConfig
from traffic3d_core.wireframes.cityjson import read_roofs
from traffic3d_core.wireframes.evaluation.roofs import RoofScorer, captured, scored_roofs

_MARK = "Traffic3D roof scores under simulated capture"


def evaluate_roofs(
    out: Path,
    config: Flat[WireframeConfig],
    cityjson: tyro.conf.Positional[Path | None] = None,
    capture: Literal["scored", "street", "air", "air-unlabelled", "air-clean", "drive-by"] = "scored",
    buildings: int = 300,
) -> None:
    """Score the wireframe model on known roofs under simulated capture, and write roof_metrics.json.

    Args:
        cityjson: A city model with the roofs. Without one, they are procedural.
        out: The folder to write to.
        capture: scored is two buildings from the street to one from the air, with roof labels.
        buildings: At most so many.
    """
    check_replaceable(path := out / "roof_metrics.json", _MARK.encode())
    scorer = RoofScorer(Reconstructor(config))
    if not (roofs := scored_roofs(read_roofs(cityjson) if cityjson else None, max(buildings, 0))):
        raise Traffic3DError("there is no roof with 6 to 64 vertices to score")
    with progress_bars() as progress:
        found = figures(scorer(*own) for own in captured(progress.track(roofs, description="buildings"), capture))
    source = cityjson.name if cityjson else "procedural"
    document = {"kind": _MARK, "format_version": 1, "source": source, "capture": capture, "metrics": found}
    out.mkdir(parents=True, exist_ok=True)
    write_whole(path, msgspec.json.format(msgspec.json.encode(document)))
    columns = ("vertex_f1", "edge_iou", "no_wireframe", "seconds")
    table = Table("method", "HSS", "95% interval", *columns, box=None)
    for method in dict.fromkeys(name.partition("/")[0] for name in found):
        hss, others = found[f"{method}/hss"], (f"{found[f'{method}/{name}'].value:.3f}" for name in columns)
        table.add_row(method, f"{hss.value:.3f}", "{:.3f} to {:.3f}".format(*hss.interval_95), *others)
    console.print(table, f"{len(roofs)} buildings, under simulated capture")
