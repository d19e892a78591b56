"""`traffic3d ablate`."""

from __future__ import annotations

import hashlib
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import tyro

from traffic3d_core.cli.console import console, needs_extra, progress_bars
from traffic3d_core.cli.train import Device, torch_device
from traffic3d_core.datasets import Layout
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.inference.manifest import SHIPPED_MODEL, WEIGHTS, read_manifest
from traffic3d_core.io.files import claimed
from traffic3d_core.memory import keep_freed_memory


def ablate(
    recipe: tyro.conf.Positional[Path],
    out: Path,
    data: Path | None = None,
    studies: tuple[Literal["labels", "graph", "points", "keypoints"], ...] = ("labels", "graph", "points", "keypoints"),
    steps: int = 300,
    seeds: int = 2,
    model: Path | None = None,
    labels: tuple[Layout, Path] = ("camvid", Path("camvid")),
    objects: tuple[Layout, Path] = ("kitti", Path("kitti/object")),
    device: Device = "auto",
) -> None:
    """Run short studies that each change one thing, and write their tables. Run the same command again to resume.

    Args:
        recipe: Whose data sets and settings the runs start from.
        out: The folder to write ablations.md and ablations.json to.
        data: The folder that the data sets are under. Without it, simulated frames are scored.
        studies: labels has the boundary weight, Sobel against Canny, no edges, and the UNet.
        steps: Of each run in labels. Runs in keypoints take twice as many, and in graph ten times.
        seeds: How many runs of each variant.
        model: The trained model for graph, points and keypoints. By default, the shipped one.
        labels: The layout and folder of the data set whose val split scores labels.
        objects: Likewise, with 3D boxes and LiDAR.
        device: auto is CUDA where torch finds it.
    """
    with needs_extra("train"):
        from traffic3d_core.ablation.results import Results
        from traffic3d_core.ablation.runs import Bench, Validation
        from traffic3d_core.ablation.studies import STUDIES, UNSEEDED
        from traffic3d_core.training.recipe import read_recipe

    if steps < 1 or seeds < 1:
        raise Traffic3DError(f"--steps and --seeds must be 1 or more, not {steps} and {seeds}")
    model, settings = model or SHIPPED_MODEL, read_recipe(recipe)
    read_manifest(model)
    digests = (
        hashlib.sha256(content).hexdigest() for content in (repr(settings).encode(), (model / WEIGHTS).read_bytes())
    )
    conditions = dict(zip(("recipe", "weights"), digests, strict=True))
    results = Results.open(
        out, conditions | {"steps": str(steps), "validation data": f"{labels} {objects}" if data else "simulated"}
    )
    validation = [
        Validation.read(layout if data else None, (data or Path()) / root) for layout, root in (labels, objects)
    ]
    keep_freed_memory(without_limit=True)
    with claimed(out / "ablations"), progress_bars() as progress, TemporaryDirectory(dir=out) as scratch:
        bench = Bench(settings, data, model, validation[0], validation[1], steps, torch_device(device), Path(scratch))
        for study in studies:
            for variant, run in progress.track(STUDIES[study](bench).items(), description=study):
                runs = results.studies.setdefault(study, {}).setdefault(variant, [])
                for seed in range(len(runs), 1 if study in UNSEEDED else seeds):
                    runs.append(run(seed))
                    results.save(out)
    console.print(results.markdown(), f"wrote {out / 'ablations.md'}", sep="\n")
