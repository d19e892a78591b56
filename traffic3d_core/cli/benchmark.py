"""`traffic3d benchmark`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import tyro
from rich.table import Table

from traffic3d_core.arrays import Array
from traffic3d_core.classes import IS_VEHICLE
from traffic3d_core.cli.console import console, errors, needs_extra
from traffic3d_core.cli.settings import Settings
from traffic3d_core.config import PipelineConfig
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.evaluation.speed import TimedPipeline, time_in_turns
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.inference.manifest import read_manifest
from traffic3d_core.inference.networks import OnnxNetwork, default_threads, onnx_networks
from traffic3d_core.io.calibration_files import CameraOptions
from traffic3d_core.io.inputs import find_files, read_frames
from traffic3d_core.pipeline import Pipeline

_MAX_FRAMES = 50
_UNET, _PAIR = "the paper's UNet alone", "SegFormer-B0 + Depth Anything V2-S, int8"
_SHORT = {_UNET: "the UNet", _PAIR: "the pair"}
_KITTI_LIKE = Camera(1242, 375, 721.5, 721.5, 609.6, 172.9)


def _frames(inputs: tuple[Path, ...], calib: Path | None, fov: float | None) -> list[tuple[Array, Camera]]:
    if not inputs:
        from traffic3d_core.simulation.render import render
        from traffic3d_core.simulation.street import make_street

        return [
            (render(make_street(seed), _KITTI_LIKE, Ground.from_mounting(1.65)).rgb, _KITTI_LIKE) for seed in range(4)
        ]
    frames = (
        (frame.rgb, frame.camera)
        for path in find_files(inputs)
        for frame in read_frames(path, CameraOptions(calib, fov))
    )
    return list(islice(frames, _MAX_FRAMES))


def _peers(threads: int, frame: tuple[Array, Camera]) -> dict[str, Callable[[], object]]:
    found = {}
    try:
        with needs_extra("train"):
            from traffic3d_core.evaluation.peers import paper_unet, segformer_and_depth_anything

            found[_UNET] = paper_unet(threads)
            found[_PAIR] = segformer_and_depth_anything(threads, *frame)
    except Traffic3DError as error:
        errors.print(f"traffic3d: {'the pair is' if found else 'the peers are'} left out, because {error}")
    return found


def _in_float32(settings: PipelineConfig) -> Pipeline:
    """`balanced` in the UNet's precision."""
    from traffic3d_core.inference.torch_model import load_model
    from traffic3d_core.models.export import export_image_network

    proto = export_image_network(load_model(settings.model_folder).image, "balanced")
    network = OnnxNetwork(proto.SerializeToString(), settings.threads or default_threads())
    networks = replace(
        onnx_networks(settings.model_folder, settings.threads), image=lambda _: network, takes="channels"
    )
    return Pipeline(replace(settings, operating_point="balanced"), networks)


def benchmark(
    settings: Settings,
    inputs: tyro.conf.Positional[tuple[Path, ...]] = (),
    calib: Path | None = None,
    fov: float | None = None,
    seconds: float = 4.0,
    peers: bool = True,
) -> None:
    """Time the pipeline (array in; graph and cloud out) and its stages at each operating point, beside its peers.

    Args:
        inputs: Images or video, of which the first 50 frames are used. By default, simulated 1242x375 streets.
        calib: Their calibration.
        fov: Or their horizontal field of view, in degrees.
        seconds: How long to time each for.
        peers: Time the paper's UNet, and SegFormer-B0 with Depth Anything V2-Small. Building them takes a minute.
    """
    if not seconds > 0:
        raise Traffic3DError(f"--seconds must be above 0, not {seconds}")
    frames, exits = _frames(inputs, calib, fov), read_manifest(settings.model_folder).architecture.exits_by_name
    pipelines = {name: Pipeline(replace(settings, operating_point=point.name)) for name, point in exits.items()}
    if exits["balanced"].vertices and not settings.meshes and settings.geometry != "paper":
        pipelines["balanced, with meshes"] = Pipeline(replace(settings, operating_point="balanced", meshes=True))
    others = _peers(settings.threads or default_threads(), frames[0]) if peers else {}
    if others and pipelines["balanced"].networks.takes == "pixels":
        pipelines["balanced, in float32"] = _in_float32(settings)
    camera, balanced = frames[0][1], pipelines["balanced"]
    vehicles = np.mean([IS_VEHICLE[balanced(*frame).primitives.label].sum() for frame in frames])
    jobs = {name: TimedPipeline(pipeline, frames) for name, pipeline in pipelines.items()}
    times = time_in_turns(jobs | others, seconds)

    table = Table("", "median ms", "99th percentile", "runs", *(f"against {_SHORT[name]}" for name in others), box=None)
    for name, ms in times.items():
        ratios = (f"{np.median(times[other]) / np.median(ms):.1f}x faster" for other in others if name in jobs)
        table.add_row(name, f"{np.median(ms):.1f}", f"{np.percentile(ms, 99):.1f}", str(len(ms)), *ratios)
    stages = Table("median (99th percentile) ms", *jobs, box=None)
    for stage in max((job.stage_ms for job in jobs.values()), key=len):
        each = (job.stage_ms.get(stage) for job in jobs.values())
        stages.add_row(stage, *("{:.2f} ({:.1f})".format(*np.percentile(ms, (50, 99))) if ms else "" for ms in each))
    stages.add_row("outside the networks", *(f"{job.share_outside_networks:.0%}" for job in jobs.values()))
    console.print(
        f"the whole pipeline, with {balanced.networks.backend}; "
        f"{len(frames)} {'given' if inputs else 'simulated'} frames of {camera.width}x{camera.height}, "
        f"with {vehicles:.1f} vehicles on average",
        table,
        "The UNet is in float32. The peers see about 256x832, with untrained weights.\n" * bool(others),
        stages,
    )
