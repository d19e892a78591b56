"""`traffic3d eval`."""

from __future__ import annotations

import json
from pathlib import Path

import tyro
from rich.table import Table

from traffic3d_core.cli.console import console, progress_bars
from traffic3d_core.cli.settings import Settings
from traffic3d_core.datasets import Layout, load_frames
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.evaluation.accuracy import NOMINAL_FOV_DEG, measure
from traffic3d_core.evaluation.pixels import CAMVID, CITYSCAPES
from traffic3d_core.io.files import write_whole
from traffic3d_core.pipeline import Pipeline


def evaluate(
    dataset: tyro.conf.Positional[Layout],
    root: tyro.conf.Positional[Path],
    out: Path,
    settings: Settings,
    split: str | None = None,
) -> None:
    """Score the pipeline against whatever ground truth a data set has, and write metrics.json.

    Args:
        dataset: Its layout.
        root: Its folder.
        out: The folder to write to.
        split: By default test for camvid, and val for the others.
    """
    split = split or ("test" if dataset == "camvid" else "val")
    frames = load_frames(dataset, root, split)
    if not any(frame.objects is not None or frame.labels or frame.points for frame in frames):
        raise Traffic3DError(f"{root} has no ground truth to score against")
    pipeline = Pipeline(settings)
    out.mkdir(parents=True, exist_ok=True)
    with progress_bars() as progress:
        figures = measure(
            pipeline, progress.track(frames, description="frames"), CAMVID if dataset == "camvid" else CITYSCAPES
        )
    fov = None if all(frame.camera for frame in frames) else NOMINAL_FOV_DEG
    report = {
        "dataset": dataset,
        "split": split,
        "nominal_fov_deg": fov,
        "settings": vars(settings),
        "metrics": figures,
    }
    write_whole(out / "metrics.json", json.dumps(report, indent=2, default=str).encode() + b"\n")

    table = Table("figure", "value", "95% interval", "frames", box=None)
    for name, figure in figures.items():
        table.add_row(
            name, f"{figure['value']:.3f}", "{:.3f} to {:.3f}".format(*figure["interval_95"]), str(figure["frames"])
        )
    console.print(table)
