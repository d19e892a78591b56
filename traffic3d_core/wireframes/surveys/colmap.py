"""COLMAP models with segmented views: in a folder, or as the rows of the HoHo data set."""

from __future__ import annotations

import io
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pycolmap
from PIL import Image

from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.images import decode_image
from traffic3d_core.wireframes.surveys.segmentations import general_classes, roof_classes
from traffic3d_core.wireframes.surveys.survey import Survey, SurveyOptions
from traffic3d_core.wireframes.surveys.views import View, semantic_cloud

_MOST_MODEL_BYTES = 2**31
Source = Path | io.BytesIO


def _model(folder: Path, name: object) -> Any:
    try:
        return pycolmap.Reconstruction(folder)
    except (ValueError, RuntimeError, IndexError, MemoryError) as error:
        raise Traffic3DError(f"{name} is not a readable COLMAP model: {str(error).splitlines()[0]}") from error


def _depth(source: Source) -> Array:
    if isinstance(source, Path) and source.suffix == ".npy":
        return np.load(source).squeeze().astype(np.float32)
    with Image.open(source) as picture:
        return np.asarray(picture, np.float32)


def _view(name: str, gestalt: Source | None, ade: Source | None, depth: Source | None) -> View:
    def read(source: Source | None, kind: str, reader: Callable[[Source], Array]) -> Array | None:
        try:
            if (picture := None if source is None else reader(source)) is not None and picture.ndim != 2:
                raise ValueError("it has more than one channel")
        except (Traffic3DError, OSError, ValueError) as error:
            raise Traffic3DError(f"cannot read the {kind} picture of {name}: {error}") from error
        return picture

    return View(
        read(gestalt, "gestalt", lambda source: roof_classes(decode_image(source))),
        read(ade, "ade", lambda source: general_classes(decode_image(source))),
        read(depth, "depth", _depth),
    )


def read_colmap(root: Path, model: Path, options: SurveyOptions) -> Survey:
    """Under `root`, the folders gestalt, ade and depth may each have a file named after an image."""
    reconstruction = _model(model, model)

    def file(kind: str, name: str) -> Path | None:
        stems = (Path(name).with_suffix(""), Path(name))
        paths = (root / kind / f"{stem}{suffix}" for stem in stems for suffix in (".png", ".npy", ".tif", ".tiff"))
        return next(filter(Path.is_file, paths), None)

    kinds, names = ("gestalt", "ade", "depth"), [image.name for image in reconstruction.images.values()]
    for kind in kinds:
        if names and any((root / kind).glob("*")) and not any(file(kind, name) for name in names):
            raise Traffic3DError(f"no file in {root / kind} is named after an image, such as {Path(names[0]).stem}.png")
    cloud, up = semantic_cloud(reconstruction, lambda name: _view(name, *(file(kind, name) for kind in kinds)))
    return Survey.of(root.resolve().name, cloud, options, up)


def hoho_rows(path: Path) -> Iterator[Mapping[str, Any]]:
    """Of a Parquet file, one at a time."""
    from pyarrow import ArrowException, parquet

    try:
        for batch in parquet.ParquetFile(path).iter_batches(1):
            yield from batch.to_pylist()
    except ArrowException as error:
        raise Traffic3DError(f"{path} is not a readable Parquet file: {error}") from error


def read_hoho(row: Mapping[str, Any], options: SurveyOptions) -> Survey:
    """One scene: a zipped COLMAP model, and lists of encoded pictures in the order of `image_ids`."""
    try:
        name = re.sub(r"[^\w-]", "_", str(row["order_id"]))
        with zipfile.ZipFile(io.BytesIO(row.get("colmap") or row["colmap_binary"])) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MOST_MODEL_BYTES:
                raise Traffic3DError(f"the COLMAP model of {name} is over {_MOST_MODEL_BYTES >> 30} GB")
            with tempfile.TemporaryDirectory() as folder:
                archive.extractall(folder)
                model = _model(next(Path(folder).rglob("cameras.*"), Path(folder, "none")).parent, name)
        ids, kinds = row["image_ids"], [row.get(kind) or [] for kind in ("gestalt", "ade", "depth")]
    except (KeyError, TypeError, zipfile.BadZipFile) as error:
        raise Traffic3DError(f"a row is not a HoHo scene, with order_id, image_ids and colmap: {error!r}") from error

    def view_of(image: str) -> View:
        place = max((n for n, own in enumerate(ids) if own in image), key=lambda n: len(ids[n]), default=len(ids))
        found = [pictures[place] if place < len(pictures) else None for pictures in kinds]
        return _view(f"{image} in {name}", *(io.BytesIO(picture["bytes"]) if picture else None for picture in found))

    cloud, up = semantic_cloud(model, view_of)
    return Survey.of(name, cloud, options, up)
