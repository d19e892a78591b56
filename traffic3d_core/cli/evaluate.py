"""`traffic3d eval`."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import tyro
from rich.table import Table

from traffic3d_core.cli.console import console, errors, progress_bars
from traffic3d_core.cli.jobs import run_jobs
from traffic3d_core.cli.settings import Flat, Settings
from traffic3d_core.config import PipelineConfig
from traffic3d_core.datasets import Layout, load_frames
from traffic3d_core.datasets.frame import Frame
from traffic3d_core.datasets.sequences import SEQUENCES, load_drives, sequence_of
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.evaluation.accuracy import (
    KNOWN_FOVS_DEG,
    NOMINAL_FOV_DEG,
    RANGE_BANDS_M,
    Scores,
    pictured,
    pooled,
    score_frames,
)
from traffic3d_core.evaluation.bags import BagScorer, read_scores
from traffic3d_core.evaluation.harms import TRIALS
from traffic3d_core.evaluation.metrics import Metrics, read_metrics, summarise
from traffic3d_core.evaluation.mounts import STREETS, mount_parts, streets_behind_a_car
from traffic3d_core.evaluation.pixels import CITYSCAPES, SCHEMES
from traffic3d_core.evaluation.report import check_report_replaceable, count_text, interval_text, write_report
from traffic3d_core.evaluation.sequences import score_sequence, true_pose
from traffic3d_core.evaluation.titles import group_of, title
from traffic3d_core.evaluation.vehicles import fitted_parts
from traffic3d_core.io.calibration_files import CameraOptions
from traffic3d_core.io.inputs import find_bags
from traffic3d_core.offline.fleet import Cluster
from traffic3d_core.offline.results import make_jobs
from traffic3d_core.pipeline import Pipeline
from traffic3d_core.stream import Stream

_OF_RARER_GROUPS = re.compile("large_.*_(recall|precision)|rider_median_heading_error_deg")


@dataclass(frozen=True)
class Choice:
    """Which of a data set's frames to score, and how."""

    split: str | None = None
    """By default test for camvid, and val for the others."""
    sequence: str | None = None
    """Only this drive of the split, in kitti-tracking, kitti-raw or kitti-odometry."""
    odometry: bool = True
    """Tell the stream a drive's true poses. Without them, it measures its own motion."""
    half: Literal["first", "second"] | None = None
    """Only this half of the frames, by name: choose settings on one, and report the other."""
    trial: Literal["harms", "low-horizon"] | None = None
    """In place of the usual figures: which frames still clear ground when they are blurred, turned, covered or
    filled by a near surface; or the recall of cars when the bottom of the picture is cut off."""
    labelled_keypoints: bool = False
    """In place of the pipeline, fit our templates to the data set's own keypoints."""


def evaluate(
    dataset: tyro.conf.Positional[Literal[Layout, "bag", "mounts"]],
    out: Path,
    settings: Settings,
    camera: Flat[CameraOptions],
    choice: Flat[Choice],
    scorer: Flat[BagScorer],
    cluster: Flat[Cluster],
    root: tyro.conf.Positional[Path | None] = None,
    compare: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Score the pipeline against whatever ground truth there is, and write metrics.json and report.html.

    Args:
        dataset: Its layout. mounts needs no folder: it is simulated streets, seen from 0.4 to 6 m up.
        root: Its folder; or a bag, or a folder of bags.
        out: The folder to write to.
        compare: An earlier run's folder, to show alongside.
        overwrite: Replace a bag's earlier result.
    """
    check_report_replaceable(out)  # before the work, and not after it
    other, failed = read_metrics(compare) if compare else None, False
    if dataset == "apollocar3d" and not choice.labelled_keypoints:
        settings = replace(settings, meshes=True)
    if dataset != "bag" and (camera, scorer, cluster) != (CameraOptions(fov=camera.fov), BagScorer(), Cluster()):
        raise Traffic3DError("a data set brings its own calibration: but for --fov, those options are for bags")
    if dataset in ("bag", "mounts") and choice != Choice():
        raise Traffic3DError(f"options such as --split, --half and --trial are for data sets, not for {dataset}")
    if dataset == "mounts":
        source, scores = "simulated mounts, with their heights given", _score_mounts(Pipeline(settings))
    elif root is None:
        raise Traffic3DError(f"say where the data is: traffic3d eval {dataset} ROOT --out {out}")
    elif dataset == "bag":
        if not (jobs := make_jobs(find_bags([root])[0], out, camera, settings, overwrite)):
            raise Traffic3DError(f"{root} is not a bag, and holds none")
        if not (done := run_jobs(scorer, jobs, cluster)):
            raise SystemExit(1)
        source, scores, failed = root.resolve().name, pooled([read_scores(job) for job in done]), len(done) < len(jobs)
    else:
        fov_deg = camera.fov or KNOWN_FOVS_DEG.get(dataset, NOMINAL_FOV_DEG)
        source, scores = _score_data_set(dataset, root, choice, settings, fov_deg)
    metrics = summarise(source, scores, settings)
    write_report(out, metrics, scores.worst, other)
    if scores.skipped:
        errors.print(f"frames left out: {len(scores.skipped)}, the first being {scores.skipped[0]}")
    console.print(_headlines(metrics), f"the rest is in {out / 'report.html'}")
    if failed:
        raise SystemExit(1)


def _score_mounts(pipeline: Pipeline) -> Scores:
    with progress_bars() as progress:
        streets = progress.track(streets_behind_a_car(STREETS), description="streets")
        return Scores([], [mount_parts(pipeline, street, ahead) for street, ahead in streets])


def _chosen(layout: Layout, root: Path, split: str, choice: Choice) -> list[Frame]:
    if layout not in SEQUENCES and (choice.sequence or not choice.odometry):
        raise Traffic3DError(f"--sequence and --no-odometry are for {', '.join(SEQUENCES)}, not for {layout}")
    frames = load_frames(layout, root, split)
    if choice.sequence:
        if choice.sequence not in (known := sorted(set(map(sequence_of, frames)))):
            raise Traffic3DError(f"the {split} split has no sequence {choice.sequence}, only {', '.join(known)}")
        frames = [frame for frame in frames if sequence_of(frame) == choice.sequence]
    if choice.half:
        frames, middle = sorted(frames, key=lambda frame: frame.name), (len(frames) + 1) // 2
        frames = frames[:middle] if choice.half == "first" else frames[middle:]
    return frames


def _score_data_set(
    layout: Layout, root: Path, choice: Choice, settings: PipelineConfig, fov_deg: float
) -> tuple[str, Scores]:
    split = choice.split or ("test" if layout == "camvid" else "val")
    frames, half = _chosen(layout, root, split, choice), choice.half and f"{choice.half} half"
    notes = (layout, split, choice.sequence, half, choice.trial, None if choice.odometry else "no odometry")
    source = f"{root.resolve().name} ({', '.join(filter(None, notes))})"
    with progress_bars() as progress:
        shown = progress.track(frames, description="frames")
        if choice.labelled_keypoints:
            return f"the labelled keypoints of {source}", Scores([], fitted_parts(shown))
        pipeline, scores = Pipeline(settings), Scores([])
        if choice.trial:
            scores.frames += [TRIALS[choice.trial](pipeline, *each) for each in pictured(shown, scores, fov_deg)]
        elif layout not in SEQUENCES:
            scores = score_frames(pipeline, shown, SCHEMES.get(layout, CITYSCAPES), fov_deg)
        elif not settings.tracking:
            scores = score_frames(pipeline, shown, CITYSCAPES, sequence_of=sequence_of)
        else:
            advance = partial(progress.advance, progress.add_task("frames", total=len(frames)))
            for name, moments in load_drives(layout, root, frames).items():
                stream = Stream(settings, pipeline.networks)
                score_sequence(stream, moments, name, scores, true_pose if choice.odometry else None, advance)
    return source, scores


def _headlines(metrics: Metrics) -> Table:
    table = Table("figure", "value", "95% interval", "from", box=None)
    for name, figure in metrics.metrics.items():
        is_detail = name.startswith("iou/") or name.partition("/")[2] in RANGE_BANDS_M
        if not is_detail and (group_of(name) in (None, "car", "people") or _OF_RARER_GROUPS.fullmatch(name)):
            table.add_row(title(name), f"{figure.value:.3f}", interval_text(figure), count_text(figure))
    return table
