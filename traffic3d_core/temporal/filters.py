"""Constant-velocity Kalman filters on the ground plane, one for each row. A state is x, y and their rates."""

from __future__ import annotations

import numpy as np

from traffic3d_core.arrays import Array

POSITION, VELOCITY = slice(0, 2), slice(2, 4)


def predict(state: Array, covariance: Array, seconds: float, acceleration: Array | float) -> tuple[Array, Array]:
    """N×4 and N×4×4, so much later. `acceleration` is the deviation of what a second adds to each one's rates."""
    step, shared = np.eye(4) + seconds * np.eye(4, k=2), seconds**2 / 2 * np.eye(4, k=2)
    noise = np.diag([seconds**3 / 3] * 2 + [seconds] * 2) + shared + shared.T
    return state @ step.T, step @ covariance @ step.T + np.multiply.outer(np.square(acceleration), noise)


def determinants(matrices: Array) -> Array:
    """Of …×2×2 symmetric matrices."""
    return matrices[..., 0, 0] * matrices[..., 1, 1] - matrices[..., 0, 1] ** 2


def squared_distances(offset: Array, covariance: Array) -> Array:
    """Mahalanobis's, for …×2 and …×2×2."""
    x, y, a, b, d = offset[..., 0], offset[..., 1], covariance[..., 0, 0], covariance[..., 0, 1], covariance[..., 1, 1]
    return (d * x * x - 2 * b * x * y + a * y * y) / (a * d - b * b)


def outer(vectors: Array) -> Array:
    """Each of N×2 with itself."""
    return vectors[:, :, None] * vectors[:, None]


def correct(state: Array, covariance: Array, part: slice, value: Array, noise: Array) -> tuple[Array, Array]:
    """With a measured N×2 POSITION or VELOCITY, and its N×2×2 covariance."""
    gain = covariance[:, :, part] @ np.linalg.inv(covariance[:, part, part] + noise)
    corrected = covariance - gain @ covariance[:, part]
    return state + (gain @ (value - state[:, part])[..., None])[..., 0], (corrected + corrected.transpose(0, 2, 1)) / 2
