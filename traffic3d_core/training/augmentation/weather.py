"""Other light, weather and optics for a crop."""

from __future__ import annotations

import cv2
import numpy as np

from traffic3d_core.arrays import Array

_NIGHT_SHARE, _RAIN_SHARE, _BLUR_SHARE, _MOTION_SHARE, _NOISE_SHARE = 0.04, 0.04, 0.15, 0.05, 0.15
_GREY_SHARE = 0.04
DARK = 45


def brightness(rgb: Array) -> float:
    """The mean grey level."""
    return float(rgb[::16, ::16].mean())


def _relight(rgb: Array, rng: np.random.Generator, is_night: bool, is_dark: bool) -> Array:
    """Another exposure, white balance and saturation. Night leaves little but the highlights."""
    saturation = np.exp(rng.normal(0, 0.3)) * (rng.random() > _GREY_SHARE)
    mixing = saturation * np.eye(3) + (1 - saturation) / 3
    gain = np.exp(rng.laplace(-0.7 * is_night, 0.19) + rng.normal(0, 0.07 + 0.1 * is_night, 3))
    gamma, offset = np.exp(rng.normal(0.35 * is_night, 0.25)), rng.normal(0, 8)
    if is_dark:  # little is left to lose
        gamma, offset = min(gamma, 1.05), abs(offset) / 2
    curve = 255 * gain * np.linspace(0, 1, 256)[:, None] ** gamma + offset
    return cv2.LUT(cv2.transform(rgb, mixing), np.clip(curve, 0, 255).astype(np.uint8)[None])


def _spots(rgb: Array, rng: np.random.Generator, count: int, largest_px: int, blur_px: int) -> Array:
    """A soft mask of random discs."""
    mask = np.zeros(rgb.shape[:2], np.float32)
    for x, y, radius in rng.integers((0, 0, 2), (*rgb.shape[1::-1], largest_px), (count, 3)).tolist():
        cv2.circle(mask, (x, y), radius, 1.0, -1)
    return cv2.blur(mask, (blur_px, blur_px))


def weathered(rgb: Array, rng: np.random.Generator, is_fair: bool = False) -> Array:
    """The picture as another camera might take it on another day."""
    is_dark = brightness(rgb) < DARK
    is_night = rng.random() < _NIGHT_SHARE and not is_fair and not is_dark
    rgb = _relight(rgb, rng, is_night, is_dark)
    if is_night:
        glare = _spots(rgb, rng, int(rng.integers(6)), 12, 17)
        rgb = cv2.blendLinear(
            rgb, np.full_like(rgb, (255, rng.integers(120, 255), rng.integers(80, 255))), 1 - glare, glare
        )
    if rng.random() < _RAIN_SHARE and not is_fair:
        drops = _spots(rgb, rng, int(rng.integers(5, 40)), 12, 5)
        rgb = cv2.convertScaleAbs(cv2.blendLinear(rgb, cv2.blur(rgb, (21, 21)), 1 - drops, drops), alpha=0.75, beta=25)
    if rng.random() < _BLUR_SHARE:
        rgb = cv2.GaussianBlur(rgb, (5, 5), rng.uniform(0.4, 1.2))
    elif rng.random() < _MOTION_SHARE:
        rgb = cv2.blur(rgb, (int(rng.choice([3, 5, 7])), 1))
    if is_night or rng.random() < _NOISE_SHARE:
        noise, level = np.frombuffer(rng.bytes(rgb.size), np.uint8).reshape(rgb.shape), rng.uniform(0.02, 0.08)
        rgb = cv2.addWeighted(rgb, 1, noise, level, -128 * level)
    return rgb
