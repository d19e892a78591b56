"""Made-up things of no known class on the ground, and flat marks that are no such thing."""

from __future__ import annotations

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.training.augmentation.canvas import Canvas
from traffic3d_core.training.augmentation.cut_outs import CutOuts
from traffic3d_core.training.augmentation.weather import brightness
from traffic3d_core.training.model_labels import SHOWS_GROUND

_SIDE = 64  # things are drawn at this size, and then scaled
_HEIGHTS_PX, _TALLEST_M = (6, 110), 1.6
_USUAL_COLOURS = np.array(
    [(175, 135, 90), (25, 25, 28), (235, 235, 230), (245, 100, 25), (140, 138, 132), (95, 70, 45), (70, 100, 50)]
)  # cardboard, rubber, plastic, a cone, concrete, wood and leaves
_LEAST_CONTRAST = 15


def _corners(rng: np.random.Generator, count: int, roughness: float) -> Array:
    angle = np.sort(rng.uniform(0, 2 * np.pi, count)) if roughness else np.linspace(0, 2 * np.pi, count)
    return 0.5 + np.column_stack([np.cos(angle), np.sin(angle)]) * (1 - roughness * rng.random((count, 1))) / 2


def _filled(*outlines: Array) -> Array:
    mask = np.zeros((_SIDE, _SIDE), np.uint8)
    for outline in outlines:
        cv2.fillPoly(mask, [np.rint(outline * (_SIDE - 1)).astype(np.int32)], 255, cv2.LINE_AA)
    return mask


def _noise(rng: np.random.Generator, rows: int, columns: int) -> Array:
    return cv2.resize(rng.normal(size=(rows, columns)).astype(np.float32), (_SIDE, _SIDE))


def _shape(rng: np.random.Generator) -> tuple[Array, Array, float]:
    """A silhouette, its shading, and its width over its height."""
    shading = 1 + rng.uniform(0, 0.25) * _noise(rng, 2, 3)
    kind, aspect = rng.integers(8), float(np.exp(rng.normal(0.25, 0.5)))
    if kind < 2:  # a box, with a top and two sides
        edge, top, slant = rng.uniform(0.1, 0.9), rng.uniform(0.05, 0.35), rng.uniform(0, 0.12)
        faces = [
            np.array([(0, top / 2), (1 - edge, 0), (1, top / 2), (edge, top)]),
            np.array([(0, top / 2), (edge, top), (edge, 1), (0, 1 - slant)]),
            np.array([(1, top / 2), (edge, top), (edge, 1), (1, 1 - slant)]),
        ]
        for face in faces:
            shading[_filled(face) > 127] *= rng.uniform(0.6, 1.25)
        return _filled(*faces), shading, aspect
    if kind == 2:  # a ball, or a tyre with its hole
        shading[
            _filled((_corners(rng, 20, 0) - 0.5) * rng.uniform(0, 0.7, 2) + (0.5, rng.uniform(0.25, 0.5))) > 127
        ] *= 0.4
        return _filled(_corners(rng, 24, 0)), shading, rng.uniform(0.8, 3)
    if kind == 3:  # a cone, a barrel or a post, with bands
        narrow = rng.choice([0.42, 0.05, rng.uniform(0, 0.4)])
        shading *= cv2.resize(
            rng.uniform(0.6, 1.5, (rng.integers(1, 7), 1)), (_SIDE, _SIDE), interpolation=cv2.INTER_NEAREST
        )
        return _filled(np.array([(narrow, 0), (1 - narrow, 0), (1, 1), (0, 1)])), shading, rng.uniform(0.15, 0.8)
    if kind == 4:  # something on legs
        legs = [np.array([(x, 0.4), (x + 0.12, 0.4), (x + 0.09, 1), (x + 0.02, 1)]) for x in rng.uniform(0, 0.88, 4)]
        return _filled(_corners(rng, 14, 0.25) * (1, 0.7), *legs), shading, rng.uniform(0.7, 2)
    lumps = [_corners(rng, int(rng.integers(5, 22)), rng.uniform(0.05, 0.6)) for _ in range(rng.integers(1, 3))]
    return _filled(*(np.minimum(lump * (1, 1.2), 1) for lump in lumps)), shading, aspect


def _patch(rgb: Array, rng: np.random.Generator) -> Array:
    """Part of the upper two thirds of a picture."""
    side = int(rng.integers(6, max(7, min(len(rgb) // 3, 128))))
    top, left = rng.integers(max(len(rgb) * 2 // 3 - side, 1)), rng.integers(max(rgb.shape[1] - side, 1))
    return cv2.resize(rgb[top : top + side, left : left + side], (_SIDE, _SIDE)).astype(np.float32)


def _thing(other: Array, cut_outs: CutOuts, rng: np.random.Generator) -> tuple[Array, Array, float]:
    """Its colours in daylight, its silhouette, and its width over its height."""
    alpha, shading, aspect = _shape(rng)
    texture = _patch(other, rng)
    if cut_outs and rng.random() < 0.35:  # a road user that lies or is upside down is none, but has real detail
        rgba = np.rot90(cut_outs.choose(rng).rgba, int(rng.integers(1, 4)))
        texture, own = np.split(cv2.resize(rgba, (_SIDE, _SIDE)), [3], axis=2)
        if rng.random() < 0.5:
            alpha, aspect = np.ascontiguousarray(own[..., 0]), rgba.shape[1] / len(rgba)
        return texture * np.float32(110 / max(texture.mean(), 30)), alpha, aspect
    texture *= min(np.exp(rng.normal(4.7, 0.4)) / max(texture.mean(), 1), 3)
    if rng.random() < 0.5:
        colour = _USUAL_COLOURS[rng.integers(len(_USUAL_COLOURS))] if rng.random() < 0.65 else rng.uniform(10, 245, 3)
        detail = 1 + rng.uniform(0.2, 1) * (texture / max(texture.mean(), 1) - 1)
        texture = detail * (colour * np.exp(rng.normal(0, 0.1, 3))).astype(np.float32)
    grain = 1 + rng.exponential(0.05) * _noise(rng, *rng.integers(4, 40, 2))
    return texture * (shading * grain)[..., None], alpha, aspect


def paste_obstacles(canvas: Canvas, other: Array, cut_outs: CutOuts, box_2d: Array, rng: np.random.Generator) -> None:
    """A few things that stand on the ground, with their textures from an `other` picture. None covers these boxes."""
    light = np.clip(brightness(canvas.rgb) / 105, 0.25, 1.2)
    spots = [canvas.spot(rng, np.exp(rng.uniform(-5.5, -2.6))) or canvas.spot(rng) for _ in range(rng.integers(1, 4))]
    for x, foot, pixel_m in sorted(filter(None, spots), key=lambda spot: spot[1]):
        rgb, alpha, aspect = _thing(other, cut_outs, rng)
        tallest_px = np.clip(_TALLEST_M / pixel_m, _HEIGHTS_PX[0] + 1, _HEIGHTS_PX[1])
        height = round(
            np.exp(rng.uniform(*np.log([max(_HEIGHTS_PX[0], 0.08 / pixel_m), max(tallest_px, 0.1 / pixel_m)])))
        )
        size = (int(np.clip(height * aspect, 5, 220)), min(height, 160))
        left, top = x - size[0] // 2, foot - size[1]
        if ((box_2d[:, :2] < (left + size[0], foot)) & (box_2d[:, 2:] > (left, top))).all(axis=1).any():
            continue
        rgb = cv2.convertScaleAbs(np.maximum(rgb, 0), alpha=light * np.exp(rng.normal(0, 0.25)))
        rgba = cv2.resize(np.dstack([rgb, alpha]), size, interpolation=cv2.INTER_AREA)
        rgba = cv2.GaussianBlur(
            cv2.copyMakeBorder(rgba, 1, 1, 1, 1, cv2.BORDER_REPLICATE), (3, 3), rng.uniform(0.2, 0.9)
        )
        rgba[[0, -1], :, 3] //= 3
        rgba[:, [0, -1], 3] //= 3
        behind = cv2.mean(canvas.rgb[max(top, 0) : foot + 1, max(left, 0) : left + size[0]])[:3]
        if np.abs(rgb[16:48:2, 16:48:2] - behind).mean() > _LEAST_CONTRAST:
            canvas.shade(x, foot, size[0] / 2, rng)
            canvas.mark(canvas.blend(rgba[..., :3], rgba[..., 3], left - 1, top - 1), c.OBSTACLE, np.log(pixel_m))


def _paint(rng: np.random.Generator) -> Array:
    mask = np.zeros((_SIDE, _SIDE), np.uint8)
    if rng.random() < 0.5:
        cv2.putText(mask, "".join(map(chr, rng.integers(48, 91, rng.integers(1, 4)))), (0, 20), 0, 0.9, 255, 3)
        return cv2.resize(mask[:24], (_SIDE, _SIDE))
    cv2.polylines(
        mask, [rng.integers(_SIDE, size=(rng.integers(2, 5), 2), dtype=np.int32)], False, 255, int(rng.integers(2, 12))
    )
    return mask


def paint_marks(canvas: Canvas, rng: np.random.Generator) -> None:
    """A few shadows, patches, paint marks, manholes, puddles and glares, foreshortened as the ground is."""
    is_ground = cv2.resize(SHOWS_GROUND[canvas.labels].view(np.uint8) * 255, canvas.rgb.shape[1::-1])
    for x, y, pixel_m in filter(None, (canvas.spot(rng) for _ in range(rng.integers(1, 4)))):
        kind, slope = rng.integers(6), abs(float(canvas.camera.rays(np.array([x, y])) @ canvas.ground.normal))
        width = int(np.clip((0.7 if kind == 0 else np.exp(rng.normal(0.3, 0.6))) / pixel_m, 8, 260))
        height = max(2, round(width * np.clip(slope, 0.06, 0.8) * (1 if kind == 0 else rng.uniform(0.7, 2))))
        left, top = max(x - width // 2, 0), max(y - height // 2, 0)
        behind = canvas.rgb[top : top + height, left : left + width]
        size, rgb = behind.shape[1::-1], behind.astype(np.float32)
        mask = _filled(_corners(rng, int(rng.integers(4, 30)), rng.uniform(0.1, 0.7)))
        if kind == 0:  # a manhole
            mask, pattern = _filled(_corners(rng, 24, 0)), cv2.resize(_noise(rng, 12, 12), size)
            rgb *= (rng.uniform(0.45, 1.15) + 0.1 * pattern)[..., None]
        elif kind == 1:  # worn paint
            mask = cv2.convertScaleAbs(_paint(rng) * np.clip(1 + 0.25 * _noise(rng, 20, 20), 0, 1))
            rgb[:] = min(rgb.mean() * rng.uniform(1.5, 3) + 20, 245)
            rgb *= (1, 1, 1) if rng.random() < 0.7 else (1, 0.85, 0.3)
        elif kind == 2:  # a puddle, which mirrors what is above it
            above = canvas.rgb[: max(top - int(rng.integers(30, 120)), 8), left : left + width][::-1]
            rgb += rng.uniform(0.3, 0.8) * (cv2.blur(cv2.resize(above[: 2 * height], size), (3, 3)) - rgb)
        elif kind == 3:  # glare
            mask, rgb = cv2.blur(_filled(0.2 + 0.6 * _corners(rng, 9, 0.4)), (21, 21)), rgb + rng.uniform(30, 160)
        else:  # a shadow, or a patch of newer asphalt
            if kind == 4:
                mask = cv2.bitwise_and(mask, 255 * (_noise(rng, *rng.integers(3, 16, 2)) > -0.4).view(np.uint8))
            mask, rgb = (
                cv2.blur(mask, (int(rng.integers(1, 8)),) * 2),
                rgb * rng.uniform(0.25, 0.8) * np.array((0.95, 1, 1.08), np.float32),
            )
        alpha = np.minimum(
            cv2.resize(mask, size, interpolation=cv2.INTER_AREA), is_ground[top : top + height, left : left + width]
        )
        canvas.blend(cv2.convertScaleAbs(np.maximum(rgb, 0)), alpha, left, top)
