"""Made-up ways in which a camera cannot see. Each gives the mask of the pixels that it spoils."""

from __future__ import annotations

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.training.augmentation.canvas import Canvas
from traffic3d_core.training.augmentation.weather import DARK, brightness
from traffic3d_core.training.model_labels import SHOWS_VEHICLE

_IS_SURFACE = SHOWS_VEHICLE | c.any_of(c.BUILDING, c.WALL, c.FENCE, c.VEGETATION)
_BLURS_PX = (2.8, 24.0)  # deviations; less leaves enough to see by
_NEAR_M = 1.0


def _noise(rng: np.random.Generator, cells: tuple[int, int], size: tuple[int, int]) -> Array:
    return cv2.resize(rng.normal(size=cells).astype(np.float32), size, interpolation=cv2.INTER_CUBIC)


def _region(rgb: Array, rng: np.random.Generator) -> Array:
    """The opacity of something over all of a picture, or part of it. In the dark, a part could not be told."""
    size = rgb.shape[1::-1]
    if rng.random() < 0.45 or brightness(rgb) < DARK:
        return np.ones(size[::-1], np.float32)
    field = _noise(rng, (int(rng.integers(1, 4)), int(rng.integers(2, 5))), size)
    if rng.random() < 0.5:  # with a straight edge
        across, down = rng.permutation([rng.choice((-1, 1)), rng.normal(0, 0.3) * rng.integers(2)])
        field = np.add.outer(down * np.linspace(-1, 1, size[1]), across * np.linspace(-1, 1, size[0])).astype(
            np.float32
        )
    edge = np.quantile(field[::8, ::8], rng.uniform(0.05, 0.75))
    return np.clip(0.5 + (field - edge) * np.exp(rng.uniform(1.5, 6)), 0, 1).astype(np.float32)


def _draw(canvas: Canvas, rgb: Array, opacity: Array) -> Array:
    canvas.rgb[:] = cv2.blendLinear(rgb, canvas.rgb, opacity, 1 - opacity)
    return opacity[:: canvas.cell_px, :: canvas.cell_px] > 0.5


def _blurred(rgb: Array, deviation_px: float) -> Array:
    step = max(1, int(deviation_px / 2))
    small = cv2.resize(rgb, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.GaussianBlur(small, None, deviation_px / step), rgb.shape[1::-1])


def cover(canvas: Canvas, rng: np.random.Generator) -> Array:
    """A cap, tape, mud, snow, a finger or glare."""
    size = canvas.rgb.shape[1::-1]
    level = rng.choice([0, rng.uniform(0, 14), rng.uniform(5, 40), rng.uniform(30, 230), rng.uniform(225, 270)])
    colour = level * np.exp(rng.normal(0, rng.choice([0.01, 0.1, 0.4]), 3))
    shading = 1 + rng.choice([0, 0.08, 0.25]) * _noise(rng, tuple(rng.integers(2, 9, 2)), size)
    rgb = cv2.merge([cv2.convertScaleAbs(np.maximum(shading, 0), alpha=each) for each in colour])
    if rng.random() < 0.3:  # some light gets through
        rgb = cv2.addWeighted(rgb, 1, _blurred(canvas.rgb, 20), rng.uniform(0, 0.25), 0)
    return _draw(canvas, rgb, _region(canvas.rgb, rng))


def blur(canvas: Canvas, rng: np.random.Generator) -> Array:
    """A lens that is out of focus, fogged or shaken."""
    deviation_px = float(np.exp(rng.uniform(*np.log(_BLURS_PX))))
    if rng.random() < 0.25:
        rgb = cv2.blur(
            canvas.rgb,
            tuple(np.rint(3.5 * deviation_px * rng.permutation([1.5, rng.uniform(0.4, 1)])).astype(int).tolist()),
        )
    else:
        rgb = _blurred(canvas.rgb, deviation_px)
    return _draw(canvas, rgb, _region(canvas.rgb, rng))


def _wall(rng: np.random.Generator, size: tuple[int, int]) -> Array:
    """Plaster, concrete, bricks or panels, seen square on."""
    shading = 1 + sum(rng.exponential(0.04) * _noise(rng, (size[1] // px, size[0] // px), size) for px in (2, 7, 40))
    if rng.random() < 0.6:
        tall, joint = int(rng.integers(12, 110)), int(rng.integers(1, 7))
        wide, (y, x) = int(tall * rng.uniform(1, 6)), np.ogrid[: size[1], : size[0]]
        shading *= np.where(
            (y % tall < joint) | ((x + y // tall * (wide // 2)) % wide < joint), rng.uniform(0.4, 1.6), 1
        )
    colour = rng.uniform(50, 210) * np.exp(rng.normal(0, rng.choice([0.02, 0.25]), 3))
    return cv2.merge([cv2.convertScaleAbs(np.maximum(shading, 0), alpha=each) for each in colour])


def fill_with_surface(canvas: Canvas, rng: np.random.Generator) -> Array:
    """A wall or a vehicle at arm's length: one from the picture, enlarged, or else a made-up wall."""
    size, step = canvas.rgb.shape[1::-1], canvas.cell_px
    is_surface = SHOWS_VEHICLE[canvas.labels] if rng.random() < 0.4 else _IS_SURFACE[canvas.labels]
    room = cv2.distanceTransform(np.pad(is_surface, 1).view(np.uint8), cv2.DIST_C, 3)[1:-1, 1:-1] * step
    row, column = np.unravel_index((room * rng.uniform(0.7, 1, room.shape)).argmax(), room.shape)
    if room[row, column] < 20 or rng.random() < 0.25 or brightness(canvas.rgb) < DARK:
        canvas.rgb[:], label = _wall(rng, size), c.WALL
    else:
        half = min(room[row, column] * rng.uniform(0.7, 1.2), size[0] / 5)
        part = cv2.getRectSubPix(
            canvas.rgb, (int(2 * half), int(2 * half * size[1] / size[0])), (float(step * column), float(step * row))
        )
        grain = 1 + rng.exponential(0.02) * _noise(rng, (size[1] // 2, size[0] // 2), size)
        canvas.rgb[:] = np.clip(cv2.resize(part, size, interpolation=cv2.INTER_CUBIC) * grain[..., None], 0, 255)
        label = int(canvas.labels[row, column])
    canvas.mark(np.ones(canvas.labels.shape, bool), label, np.log(_NEAR_M / canvas.camera.fy))
    return np.ones(canvas.labels.shape, bool)


def write_clock(rgb: Array, rng: np.random.Generator) -> None:
    """A dashcam's line of text, at the top or the bottom. It says nothing of whether the camera can see."""
    text = "{:04d}/{:02d}/{:02d} {:02d}:{:02d}:{:02d} {}km/h".format(*rng.integers(1, (2100, 13, 29, 24, 60, 60, 130)))
    y = int(rng.integers(14, 40)) if rng.random() < 0.3 else len(rgb) - int(rng.integers(4, 30))
    at, colour = (int(rng.integers(-50, rgb.shape[1] - 60)), y), (255, 255, 255 if rng.random() < 0.7 else 0)
    cv2.putText(rgb, text, at, int(rng.integers(3)), rng.uniform(0.35, 1), colour, int(rng.integers(1, 3)), cv2.LINE_AA)
