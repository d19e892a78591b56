"""The page beside `metrics.json`."""

from __future__ import annotations

import base64
from pathlib import Path
from typing import Any

import msgspec

from traffic3d_core.evaluation.accuracy import RANGE_BANDS_M, Picture
from traffic3d_core.evaluation.metrics import Metrics
from traffic3d_core.evaluation.statistics import Figure
from traffic3d_core.evaluation.titles import group_of, group_title, title
from traffic3d_core.io.files import check_replaceable, claimed, write_whole

_CHARTS = ("car_median_centre_error_m", "car_recall", "people_recall", "depth_abs_rel")
_LEAST_TO_RESAMPLE = 6  # with fewer, even the least and greatest value are no 95% interval for a median


def _section(name: str) -> str:
    if name.partition("/")[2] in RANGE_BANDS_M:
        return "By range"
    if name.startswith("iou/"):
        return "IoU by class"
    if "_cells_" in name or name.startswith(("things_", "frames_that_clear_ground")):
        return "What a planner is told"
    return group_title(group).capitalize() if (group := group_of(name)) else "Whole scene"


def interval_text(figure: Figure) -> str:
    """Resampling a few objects or frames gives back the same few values, which would pass for certainty."""
    low, high = figure.interval_95
    if figure.is_resampled and (figure.objects or figure.frames) < _LEAST_TO_RESAMPLE:
        return "too few to tell"
    return f"{low:.3f} to {high:.3f}"


def count_text(figure: Figure) -> str:
    """What a figure rests on."""
    number, noun = (figure.objects, "object") if figure.objects else (figure.frames, "frame")
    return f"{number} {noun}{'s' * (number != 1)}"


def _charts(runs: list[Metrics]) -> list[dict[str, Any]]:
    """For each chart, its top value and each run's points: the middle of a band, and the figure there."""
    charts = []
    for name in _CHARTS:
        lines = [
            [
                (sum(band) / 2, figure)
                for key, band in RANGE_BANDS_M.items()
                if (figure := run.metrics.get(f"{name}/{key}"))
            ]
            for run in runs
        ]
        if tops := [figure.interval_95[1] for line in lines for _, figure in line]:
            charts.append({"name": name, "top": max(tops) or 1, "lines": lines})
    return charts


def check_report_replaceable(folder: Path) -> None:
    """Only an earlier report may be in the way."""
    check_replaceable(folder / "metrics.json", rb'(?s)\A\{\s*"source": ".*"settings": \{\s*"operating_point"')
    check_replaceable(folder / "report.html", b"<title>Traffic3D: ")


def write_report(folder: Path, metrics: Metrics, worst: list[Picture], other: Metrics | None = None) -> None:
    """Write `metrics.json` and `report.html`, which shows `other` alongside."""
    import jinja2  # only this command needs it

    runs = [metrics, other] if other else [metrics]
    sections: dict[str, list[str]] = {"Whole scene": []}
    for name in dict.fromkeys(name for run in runs for name in run.metrics):
        sections.setdefault(_section(name), []).append(name)
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(
        Path(__file__).with_name("report.html").read_text("utf-8")
    )
    pictures = [(picture, base64.b64encode(picture.jpeg).decode()) for picture in worst]
    words = {"plain": title, "interval_text": interval_text, "count_text": count_text}
    page = template.render(runs=runs, sections=sections, charts=_charts(runs), pictures=pictures, **words)
    with claimed(folder / "report"):
        check_report_replaceable(folder)
        write_whole(folder / "metrics.json", msgspec.json.format(msgspec.json.encode(metrics)) + b"\n")
        write_whole(folder / "report.html", page.encode())
