"""From the command's paths to surveys."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.bags.reader import is_bag
from traffic3d_core.io.files import in_natural_order
from traffic3d_core.io.messages.odometry import MountPose
from traffic3d_core.wireframes.surveys.clouds import CLOUD_SUFFIXES, read_cloud
from traffic3d_core.wireframes.surveys.drives import read_drive
from traffic3d_core.wireframes.surveys.survey import Survey, SurveyOptions

MARKERS_SUFFIX = "_markers"


def _colmap_model(root: Path) -> Path | None:
    folders = (root / name for name in (".", "sparse/0", "sparse", "colmap"))
    return next((f for f in folders if (f / "cameras.bin").is_file() or (f / "cameras.txt").is_file()), None)


def _is_input(path: Path) -> bool:
    if path.is_dir():
        return bool(_colmap_model(path)) or (is_bag(path) and not path.name.endswith(MARKERS_SUFFIX))
    return is_bag(path) or path.suffix.lower() in (*CLOUD_SUFFIXES, ".parquet")


def find_inputs(paths: list[Path]) -> list[Path]:
    """A folder that is not itself an input stands for those directly in it."""
    found = []
    for path in paths:
        if not path.exists():
            raise Traffic3DError(f"{path} does not exist")
        inside = path.iterdir() if path.is_dir() and not _is_input(path) else [path]
        if not (own := [each for each in inside if _is_input(each) and (each == path or each.name[0] != ".")]):
            raise Traffic3DError(
                f"{path} is not, and does not hold, a point cloud ({', '.join(CLOUD_SUFFIXES)}), a COLMAP model, "
                "HoHo scenes (.parquet) or a bag"
            )
        found += in_natural_order(own)
    return list(dict.fromkeys(found))


def readers(
    path: Path, options: SurveyOptions, odom_topic: str | None = None, mount_pose: MountPose | None = None
) -> Iterator[Callable[[], Survey]]:
    """One for each survey in an input, so that a bad one need not stop the rest."""
    if path.is_dir() and (model := _colmap_model(path)):
        from traffic3d_core.wireframes.surveys.colmap import read_colmap

        yield partial(read_colmap, path, model, options)
    elif is_bag(path):
        yield partial(read_drive, path, options, odom_topic, mount_pose)
    elif path.suffix.lower() == ".parquet":
        from traffic3d_core.wireframes.surveys.colmap import hoho_rows, read_hoho

        yield from (partial(read_hoho, row, options) for row in hoho_rows(path))
    else:
        yield partial(read_cloud, path, options)
