"""A camera's calibration from a drive with turns, by structure from motion."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import cv2
import numpy as np
import pycolmap

from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.geometry.camera import Camera
from traffic3d_core.inference.networks import default_threads
from traffic3d_core.offline.overlap import in_threads
from traffic3d_core.offline.turns import find_turns

_MOST_TURNS, _MOST_WIDTH_PX = 4, 1280
_LENSES = ("SIMPLE_RADIAL", "SIMPLE_RADIAL_FISHEYE", "RADIAL")
_FISHEYE = _LENSES[1]  # it can pass for a plain lens, and not the other way round, so a model starts with it
_FIRST_FOVS_DEG = (65, 90)  # each turn is solved from each, on frames of its own
_GAIN = 0.97  # of the error, for a later lens to be chosen over an earlier one
_LEAST_FRAMES, _LEAST_TURN_DEG, _MOST_ERROR_PX, _MOST_OFF_CENTRE = 8, 20.0, 0.85, 0.06
_AGREEMENT, _LEAST_DEVIATION = 0.025, 0.015  # shares of the focal length
_FIXED_GREY_LEVELS = 4.0
_ADVICE = "It needs daylight, and a moving camera that turns a corner among buildings or trees"


class Fit(NamedTuple):
    """One solution for one lens model, in the pixels that were solved."""

    focal_px: float
    cx: float
    cy: float
    k1: float
    k2: float
    error_px: float


@dataclass(frozen=True)
class SelfCalibration:
    """A camera, and how far to trust it."""

    camera: Camera
    focal_deviation_px: float
    k1_deviation: float
    solutions: int
    """That agreed."""


def _reconstruct(greys: Sequence[Array], fov_deg: float) -> Any:
    """The largest model of these frames, or None.

    The mapper is the global one. An incremental one fixes the camera while the drive is still straight, and
    then seldom recovers. With one thread, the same frames give the same model.
    """
    height, width = greys[0].shape
    with TemporaryDirectory() as name:
        database, images, mask = (Path(name, part) for part in ("features.db", "images", "mask.png"))
        images.mkdir()
        for index, grey in enumerate(greys):
            cv2.imwrite(str(images / f"{index:03d}.png"), grey)
        # Features on a bonnet or a burnt-in clock would say that the camera stands still.
        changes = np.std(greys, axis=0, dtype=np.float32) > _FIXED_GREY_LEVELS
        cv2.imwrite(str(mask), cv2.erode(255 * changes.view(np.uint8), np.ones((9, 9), np.uint8)))
        guess = f"{Camera.from_fov(width, height, fov_deg).fx},{width / 2},{height / 2},0"
        sift = {"first_octave": 0, "max_num_features": 2000, "upright": True, "peak_threshold": 0.003}
        pycolmap.extract_features(
            database,
            images,
            camera_mode=pycolmap.CameraMode.SINGLE,
            reader_options=pycolmap.ImageReaderOptions(
                camera_model=_FISHEYE, camera_params=guess, camera_mask_path=mask
            ),
            extraction_options=pycolmap.FeatureExtractionOptions({"sift": sift, "num_threads": 1}),
            device=pycolmap.Device.cpu,
        )
        pycolmap.match_sequential(
            database,
            pycolmap.FeatureMatchingOptions(num_threads=1),
            pycolmap.SequentialPairingOptions(overlap=3, quadratic_overlap=False),
            pycolmap.TwoViewGeometryOptions({"ransac": {"random_seed": 0}}),
            device=pycolmap.Device.cpu,
        )
        options = pycolmap.GlobalPipelineOptions(num_threads=1, random_seed=0)
        models = pycolmap.global_mapping(database, images, name, options)
    return max(models.values(), key=lambda model: model.num_reg_images(), default=None)


def _adjusted(model: Any, lens: str) -> Any:
    """A copy of the model, adjusted for this lens and with a free principal point."""
    model = pycolmap.Reconstruction(model)
    (camera,) = model.cameras.values()
    # Start from the same lens near the axis: atan r = r - r³/3 + ...
    k1 = camera.params[3] - (lens != _FISHEYE) / 3
    camera.model = getattr(pycolmap.CameraModelId, lens)
    camera.params = [*camera.params[:3], k1, *[k1 * k1] * (lens == "RADIAL")]
    config = pycolmap.BundleAdjustmentConfig()
    for image in model.reg_image_ids():
        config.add_image(image)
    config.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    options = pycolmap.BundleAdjustmentOptions(refine_principal_point=True, print_summary=False)
    pycolmap.create_default_bundle_adjuster(options, config, model).solve()
    model.update_point_3d_errors()
    return model


def _fit(model: Any) -> Fit:
    (camera,) = model.cameras.values()
    return Fit._make([*camera.params.tolist(), 0.0][:5] + [model.compute_mean_reprojection_error()])


def _turn_deg(model: Any) -> float:
    axes = np.array([model.image(image).viewing_direction() for image in model.reg_image_ids()])
    return float(np.degrees(np.arccos(np.clip((axes @ axes.T).min(), -1, 1))))


def _solve(greys: Sequence[Array], fov_deg: float) -> list[Fit]:
    """A fit for each of the lens models; none if these frames make no good model that turns."""
    if (model := _reconstruct(greys, fov_deg)) is None or model.num_reg_images() < _LEAST_FRAMES:
        return []
    models = [_adjusted(model, each) for each in _LENSES]
    model = min(models, key=lambda each: _fit(each).error_px)
    best, (height, width) = _fit(model), greys[0].shape
    is_centred = np.hypot(best.cx - width / 2, best.cy - height / 2) < _MOST_OFF_CENTRE * max(width, height)
    is_good = is_centred and best.error_px < _MOST_ERROR_PX and _turn_deg(model) > _LEAST_TURN_DEG
    return [_fit(each) for each in models] if is_good else []


def _best_lens(solved: Sequence[Sequence[Fit]]) -> int:
    """A lens model that cannot follow the true lens makes up for it with a wrong focal length."""
    errors = [sum(fits[lens].error_px for fits in solved) for lens in range(len(_LENSES))]
    return int(np.argmin(errors / _GAIN ** np.arange(len(_LENSES))))


def agreed(fits: Sequence[Fit]) -> Array:
    """The fits whose focal lengths are near their median, as rows. They must be two or more, and most of them."""
    table = np.array(fits).reshape(-1, len(Fit._fields))
    if len(table) < 2:
        raise Traffic3DError(f"its turns could not be reconstructed twice over. {_ADVICE}")
    near = table[np.abs(table[:, 0] / np.median(table[:, 0]) - 1) <= _AGREEMENT]
    if len(near) < 2 or 3 * len(near) < 2 * len(table):
        spread = np.ptp(table[:, 0]) / np.median(table[:, 0])
        raise Traffic3DError(f"its {len(table)} solutions differ by {spread:.0%} in focal length. {_ADVICE}")
    return near


def self_calibrate(pictures: Callable[[], Iterable[Array]]) -> SelfCalibration:
    """From a drive's RGB frames, all of one size, which are read twice. Raises if the drive cannot tell."""
    if not (turns := find_turns(pictures(), _MOST_TURNS)):
        raise Traffic3DError(f"the camera never turns, and a straight drive fits any focal length. {_ADVICE}")
    wanted, greys = {number for turn in turns for number in turn}, {}
    for number, rgb in zip(range(max(wanted) + 1), pictures(), strict=False):
        if number in wanted:
            size = rgb.shape[1::-1]
            small = [round(side * min(_MOST_WIDTH_PX / max(size), 1)) for side in size]
            greys[number] = cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), small, interpolation=cv2.INTER_AREA)

    pycolmap.logging.minloglevel = int(pycolmap.logging.FATAL)
    tries = [([greys[n] for n in turn[k::2]], fov_deg) for turn in turns for k, fov_deg in enumerate(_FIRST_FOVS_DEG)]
    solving = in_threads(lambda each: _solve(*each), tries, default_threads())
    solved = [fits for future in solving if (fits := future.result())]
    chosen = _best_lens(solved)
    table = agreed([fits[chosen] for fits in solved])
    mean, deviation = Fit(*table.mean(axis=0).tolist()), Fit(*table.std(axis=0, ddof=1).tolist())
    terms = (mean.k1, mean.k2, 0, 0)
    lens = (terms, "equidistant") if _LENSES[chosen] == _FISHEYE else ((*terms, 0), "plumb_bob")
    # COLMAP puts the first pixel's centre at a half.
    camera = Camera(small[0], small[1], mean.focal_px, mean.focal_px, mean.cx - 0.5, mean.cy - 0.5, *lens)
    camera = camera.resized(*size)
    # Solutions that share a turn share its errors too, so their spread alone would flatter them.
    share = float(np.hypot(deviation.focal_px / mean.focal_px, _LEAST_DEVIATION))
    return SelfCalibration(camera, share * camera.fx, deviation.k1, len(table))
