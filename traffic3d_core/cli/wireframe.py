"""`traffic3d wireframe`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import tyro

from traffic3d_core.cli.console import console, errors, needs_extra
from traffic3d_core.cli.settings import Flat
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.inference.networks import default_threads
from traffic3d_core.io.messages.odometry import MountPose
from traffic3d_core.offline.overlap import in_threads
from traffic3d_core.wireframes import BuildingCloud, NoWireframe, Reconstructor, WireframeConfig
from traffic3d_core.wireframes.splitting import split_into_buildings
from traffic3d_core.wireframes.surveys.inputs import find_inputs, readers
from traffic3d_core.wireframes.surveys.outputs import Building, write_buildings
from traffic3d_core.wireframes.surveys.survey import Survey, SurveyOptions


def wireframe(
    inputs: Annotated[list[Path], tyro.conf.Positional, tyro.conf.arg(metavar="INPUT")],
    out: Path,
    config: Flat[WireframeConfig],
    options: Flat[SurveyOptions],
    odom_topic: str | None = None,
    mount_pose: MountPose | None = None,
) -> None:
    """Reconstruct the roofs of buildings as wireframes, and write OBJ, JSON, pictures and a bag of markers.

    Args:
        inputs: Point clouds, COLMAP folders, HoHo scenes in Parquet, bags of our points, or folders of these.
        out: The folder to write to.
        odom_topic: In a bag with several Odometry topics.
        mount_pose: The camera's x and y in metres and its yaw in degrees, for a bag whose /tf_static lacks it.
    """
    if not (paths := find_inputs(inputs)):
        raise Traffic3DError("give at least one input")
    reconstructor, taken, failures, made = Reconstructor(config, threads=1), set[str](), [], 0

    @contextmanager
    def going_on() -> Iterator[None]:
        try:
            with needs_extra("colmap"):
                yield
        except (Traffic3DError, OSError) as error:
            failures.append(error)
            errors.print(f"traffic3d: {error}")

    def reconstruct(survey: Survey, named: tuple[str, BuildingCloud]) -> Building:
        try:
            return Building(*named, survey.check_clear(reconstructor(named[1])))
        except NoWireframe as reason:
            return Building(*named, None, str(reason))

    def buildings_of(survey: Survey, path: Path) -> Iterator[Building]:
        clouds = split_into_buildings(survey.cloud, survey.longest_m) if options.split else [survey.cloud]
        names = [f"{survey.name}_{number + 1}" for number in range(len(clouds))] if len(clouds) > 1 else [survey.name]
        if clash := taken & {survey.name, *names}:
            raise Traffic3DError(f"{path} and an earlier input would both write {min(clash)}: rename one of them")
        taken.update(names, [survey.name])
        for future in in_threads(partial(reconstruct, survey), zip(names, clouds, strict=True), default_threads()):
            console.print((building := future.result()).summary)
            yield building

    for path in paths:
        with going_on():
            for read in readers(path, options, odom_topic, mount_pose):
                with going_on():
                    write_buildings(out, survey := read(), buildings := list(buildings_of(survey, path)))
                    made += sum(building.wireframe is not None for building in buildings)
    console.print(f"wrote {made} wireframe{'s' * (made != 1)} to {out}")
    if failures or not made:
        raise SystemExit(1)
