"""Made-up bonnets, since no training set labels the camera's own vehicle."""

from __future__ import annotations

import cv2
import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.geometry.view import halve


def paint_bonnet(rgb: Array, rng: np.random.Generator, tallest: float = 0.27) -> tuple[Array, Array]:
    """The picture with a glossy bonnet or a dashboard along its bottom, at most `tallest` of its height, and the
    mask of what that hides.
    """
    painted, alpha = (cv2.resize(a, rgb.shape[1::-1]) for a in _bonnet(halve(rgb), rng, tallest))
    return cv2.blendLinear(painted, rgb, alpha, 1 - alpha), alpha > 0.5


def _bonnet(rgb: Array, rng: np.random.Generator, tallest: float) -> tuple[Array, Array]:
    """Its colours and its opacity, over a picture."""
    height, width = rgb.shape[:2]
    across = np.linspace(-1, 1, width) + rng.normal(0, 0.15)
    rise = rng.uniform(0.05, tallest) * height
    sag = rng.uniform(0.05, 1.2) * np.abs(across) ** rng.uniform(2, 4) + rng.normal(0, 0.06) * across
    first_row = int(max(0.92 - tallest, 0) * height)
    inward = (np.arange(first_row, height)[:, None] - (height - rise * (1 - sag))) / rise  # 0 at the rim
    ripple = 0.04 * np.sin(across * rng.uniform(2, 12) + rng.uniform(0, 6))

    mirrored_row = (rng.uniform(0.4, 0.65) - (inward + ripple) * rng.uniform(0.3, 1.2)) * height
    mirrored_column = (across * (1 + inward * rng.uniform(0, 1)) + 1) * width / 2
    maps = mirrored_column.astype(np.float32), mirrored_row.astype(np.float32)
    reflection = cv2.remap(rgb, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    reflection = cv2.blur(reflection, (int(rng.integers(1, 15)), int(rng.integers(1, 4))))
    colour = rng.choice([15, 40, 110, 190, 235]) * np.exp(rng.normal(0, rng.choice([0.03, 0.35]), 3))
    gloss = rng.uniform(0.05, 0.7)
    paint = (1 - gloss) * colour + gloss * reflection
    paint *= (1 + rng.normal(0, 0.25) * inward + rng.normal(0, 0.12) * across + 2 * ripple)[..., None]
    for _ in range(rng.integers(5)):  # seams, trim and highlights
        band = np.abs(inward - rng.uniform(0, 1) - rng.normal(0, 0.4) * across**2) < rng.uniform(0.01, 0.15)
        band &= np.abs(across - rng.normal(0, 0.4)) < rng.uniform(0.2, 2)
        paint *= 1 + cv2.blur(band.astype(np.float32), (3, 3))[..., None] * rng.uniform(-0.8, 1)
    if rng.random() < 0.35:  # the dark scuttle or dashboard, with its vents
        vents = 1 + rng.uniform(0, 0.6) * np.sign(np.sin(across * rng.uniform(30, 150))) * (np.sin(inward * 14) > 0.5)
        dark = rng.uniform(5, 50) * vents[..., None] + rng.uniform(0, 0.12) * reflection
        paint = np.where((inward > rng.uniform(0, 0.7))[..., None], dark, paint)

    painted, alpha = rgb.copy(), np.zeros((height, width), np.float32)
    painted[first_row:], alpha[first_row:] = np.clip(paint, 0, 255), np.clip(inward * rise / rng.uniform(0.5, 2), 0, 1)
    return painted, alpha
