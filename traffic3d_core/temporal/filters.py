"""Constant-velocity Kalman filters on the ground plane, one for each row. A state is x, y and their rates."""

from __future__ import annotations

import numpy as np

from traffic3d_core.arrays import Array


def predict(state: Array, covariance: Array, seconds: float, acceleration: float) -> tuple[Array, Array]:
    """N×4 and N×4×4, so much later. `acceleration` is the deviation of what a second adds to a rate."""
    step = np.kron([[1, seconds], [0, 1]], np.eye(2))
    noise = acceleration**2 * np.kron([[seconds**3 / 3, seconds**2 / 2], [seconds**2 / 2, seconds]], np.eye(2))
    return state @ step.T, step @ covariance @ step.T + noise


def squared_distances(offset: Array, covariance: Array) -> Array:
    """Mahalanobis's, for …×2 and …×2×2."""
    (x, y), a, b, d = np.moveaxis(offset, -1, 0), covariance[..., 0, 0], covariance[..., 0, 1], covariance[..., 1, 1]
    return (d * x * x - 2 * b * x * y + a * y * y) / (a * d - b * b)


def correct(state: Array, covariance: Array, position: Array, noise: Array) -> tuple[Array, Array]:
    """With a measured N×2 position, and its N×2×2 covariance."""
    gain = covariance[:, :, :2] @ np.linalg.inv(covariance[:, :2, :2] + noise)
    corrected = covariance - gain @ covariance[:, :2]
    return state + (gain @ (position - state[:, :2])[..., None])[..., 0], (corrected + corrected.transpose(0, 2, 1)) / 2
