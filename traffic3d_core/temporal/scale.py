"""The camera's height, and with it the scale of all motion, when neither odometry nor the user gives it."""

from __future__ import annotations

import math

import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.perception.ground import GroundEstimate
from traffic3d_core.perception.maps import Maps
from traffic3d_core.temporal.parallax import Parallax

_IS_UPRIGHT = c.any_of(*range(c.SKY)) & ~c.IS_GROUND
_NEAR_M, _CELL_ERROR, _MIN_CELLS = 30.0, 0.1, 10
_UPRIGHT_ERROR = 0.07  # of the scale, which lasts
_GROUND_ERROR = 4.0  # the lasting error of the network's height, over its mean change from frame to frame
_MEMORY_S = 20.0


class _Mean:
    """Of all values at first, and later of the recent ones."""

    def __init__(self) -> None:
        self.value, self.count = 0.0, 0

    def add(self, value: float, seconds: float) -> None:
        self.count += 1
        self.value += max(1 / self.count, -math.expm1(-seconds / _MEMORY_S)) * (value - self.value)


class GuessedHeight:
    """Weighs the network's ground against the height at which parallax agrees with the network's upright scenery.

    The network's ground is the better by far on a familiar road and mount, and much the worse elsewhere. A camera
    keeps its height, so how much the network's changes from frame to frame tells which is the case.
    """

    def __init__(self) -> None:
        self._jitter, self._log_height, self._log_height_squared = _Mean(), _Mean(), _Mean()
        self._last_m: float | None = None
        self._change: float | None = None

    def watch(self, network: GroundEstimate) -> None:
        """Each frame's own ground."""
        before_m, self._last_m = self._last_m, network.plane.height if network.is_seen else None
        self._change = abs(math.log(self._last_m / before_m)) if before_m and self._last_m else None

    def measure(self, road_m: float, parallax: Parallax, maps: Maps, seconds: float) -> None:
        """One step's parallax, and the height over the road at the scale of that parallax."""
        if self._change is not None and (ratio := _upright_ratio(parallax, maps)):
            self._jitter.add(self._change, seconds)
            self._log_height.add(log_height := math.log(road_m * ratio), seconds)
            self._log_height_squared.add(log_height**2, seconds)

    def height_m(self, ground: GroundEstimate) -> float:
        """`ground` is the network's, smoothed. A height that the user gave is kept."""
        upright_variance = _UPRIGHT_ERROR**2 + self._log_height_squared.value - self._log_height.value**2
        # Squared, since the ground tends to be either right or far off.
        odds = 0.0 if ground.is_measured else ((_GROUND_ERROR * self._jitter.value) ** 2 / upright_variance) ** 2
        share = odds / (1 + odds)
        return float(ground.plane.height ** (1 - share) * math.exp(share * self._log_height.value))


def _upright_ratio(parallax: Parallax, maps: Maps) -> float | None:
    """The median of the network's depth over the parallax's, on the near scenery that stands."""
    labels, depth_m, inverse_depth, information = (
        values[::3, ::3] for values in (maps.labels, maps.depth_m, parallax.inverse_depth, parallax.information)
    )
    ratio = depth_m * inverse_depth
    is_used = _IS_UPRIGHT.take(labels) & (depth_m < _NEAR_M) & (ratio > 0)
    ratio, weight = ratio[is_used], 1 / (1 + (depth_m[is_used] / _CELL_ERROR) ** 2 / information[is_used])
    if weight.sum() < _MIN_CELLS:
        return None
    order = ratio.argsort()
    return float(ratio[order[np.searchsorted(weight[order].cumsum(), weight.sum() / 2)]])
