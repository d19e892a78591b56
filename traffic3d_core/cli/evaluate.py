"""`traffic3d eval`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Literal

import tyro
from rich.table import Table

from traffic3d_core.cli.console import console, progress_bars
from traffic3d_core.cli.jobs import run_jobs
from traffic3d_core.cli.settings import Flat, Settings
from traffic3d_core.datasets import Layout, load_frames
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.evaluation.accuracy import KNOWN_FOVS_DEG, NOMINAL_FOV_DEG, Scores, pooled, score_frames
from traffic3d_core.evaluation.bags import BagScorer, read_scores
from traffic3d_core.evaluation.metrics import Metrics, read_metrics, summarise
from traffic3d_core.evaluation.objects import GROUPS
from traffic3d_core.evaluation.pixels import CITYSCAPES, SCHEMES
from traffic3d_core.evaluation.report import write_report
from traffic3d_core.evaluation.vehicles import fitted_parts
from traffic3d_core.io.calibration_files import CameraOptions
from traffic3d_core.io.inputs import find_bags
from traffic3d_core.offline.fleet import Cluster
from traffic3d_core.offline.results import make_jobs
from traffic3d_core.pipeline import Pipeline


def evaluate(
    dataset: tyro.conf.Positional[Literal[Layout, "bag"]],
    root: tyro.conf.Positional[Path],
    out: Path,
    settings: Settings,
    camera: Flat[CameraOptions],
    scorer: Flat[BagScorer],
    cluster: Flat[Cluster],
    split: str | None = None,
    compare: Path | None = None,
    overwrite: bool = False,
    labelled_keypoints: bool = False,
) -> None:
    """Score the pipeline against whatever ground truth there is, and write metrics.json and report.html.

    Args:
        dataset: Its layout.
        root: Its folder; or a bag, or a folder of bags.
        out: The folder to write to.
        split: By default test for camvid, and val for the others.
        compare: An earlier run's folder, to show alongside.
        overwrite: Replace a bag's earlier result.
        labelled_keypoints: In place of the pipeline, fit our templates to the data set's own keypoints.
    """
    other, failed = read_metrics(compare) if compare else None, False
    settings = replace(settings, meshes=True) if dataset == "apollocar3d" and not labelled_keypoints else settings
    if dataset == "bag":
        if not (jobs := make_jobs(find_bags([root])[0], out, camera, settings, overwrite)):
            raise Traffic3DError(f"{root} is not a bag, and holds none")
        if not (done := run_jobs(scorer, jobs, cluster)):
            raise SystemExit(1)
        source, scores, failed = root.resolve().name, pooled([read_scores(job) for job in done]), len(done) < len(jobs)
    else:
        if (camera, scorer, cluster) != (CameraOptions(fov=camera.fov), BagScorer(), Cluster()):
            raise Traffic3DError("a data set brings its own calibration: but for --fov, those options are for bags")
        split = split or ("test" if dataset == "camvid" else "val")
        frames, source = load_frames(dataset, root, split), f"{root.resolve().name} ({dataset}, {split})"
        with progress_bars() as progress:
            shown, scheme = progress.track(frames, description="frames"), SCHEMES.get(dataset, CITYSCAPES)
            if labelled_keypoints:
                source, scores = f"the labelled keypoints of {source}", Scores([], fitted_parts(shown))
            else:
                fov_deg = camera.fov or KNOWN_FOVS_DEG.get(dataset, NOMINAL_FOV_DEG)
                scores = score_frames(Pipeline(settings), shown, scheme, fov_deg)
    metrics = summarise(source, scores, settings)
    write_report(out, metrics, scores.worst, other)
    console.print(_headlines(metrics), f"the rest is in {out / 'report.html'}")
    if failed:
        raise SystemExit(1)


def _headlines(metrics: Metrics) -> Table:
    table = Table("figure", "value", "95% interval", "frames", box=None)
    rarer = tuple(f"{group}_" for group in GROUPS if group not in ("car", "people"))
    for name, figure in metrics.metrics.items():
        if "/" not in name and not name.startswith(rarer):
            table.add_row(
                name, f"{figure.value:.3f}", "{:.3f} to {:.3f}".format(*figure.interval_95), str(figure.frames)
            )
    return table
