"""One depth map from the network's and the parallax of all frames so far, each by its uncertainty."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.geometry.view import halve
from traffic3d_core.perception.maps import Maps
from traffic3d_core.temporal.ego_motion import Step
from traffic3d_core.temporal.flow import cell_slopes, rotated_rays
from traffic3d_core.temporal.parallax import Parallax

_DRIFT, _STANDING_DRIFT = 0.25, 0.05  # what a second of carrying a depth adds to its relative error
_BEST_ERROR = 0.03
_LOCAL_SHARE = 0.55  # of the network's error; the rest is a smooth bias
_OUTLIER, _BIAS_OUTLIER = 12.0, 2.5  # squared distances at which a measurement counts half
_SPREAD = 2.0  # of the blur on the local bias, in blocks of 4×4 cells
_LOCAL_PULL, _GLOBAL_PULL = 0.05, 3.0  # the weights of the priors on the local and the overall bias
_BIAS_ERROR, _BIAS_S = 0.1, 0.15  # how well one cell tells the bias at best, and how long it is remembered
_NEAR_M = 25.0  # the network draws all that is far too near, which says nothing of the rest
_MAX_PUSH = 2.5  # something near that moves with us, under the wrong label, must not vanish into the distance
_MAX_TILT = 0.3  # of an inverse depth: far ground need not lie in the near road's plane
_WEAK_ERROR = 0.22  # a weaker measurement is worse than its flow's noise alone would make it
_IS_WALL, _FOOT = c.any_of(c.BUILDING, c.WALL, c.FENCE).view(np.uint8), np.ones((8, 3), np.uint8)
_SURFACE = np.where(c.IS_GROUND, 0, np.where(c.IS_OBJECT | c.any_of(c.SKY, c.UNLABELLED), 2, 1)).astype(np.uint8)
"""The ground and what stands on it have different biases. Road users and the sky are given none."""


def move_ground(maps: Maps, old: Ground, new: Ground) -> Maps:
    """With only the ground's depth taken to another plane. A network that misjudges the mount knows a car's size."""
    (x, y), (nx, ny, nz) = cell_slopes(maps.cells), ((old.normal - new.normal) / old.height).tolist()
    tilt = np.clip(cv2.addWeighted(x, nx, y, ny, nz) * maps.depth_m, -_MAX_TILT, _MAX_TILT)
    moved = maps.depth_m * (new.height / old.height) / (1 + tilt)
    return replace(maps, depth_m=np.where(cv2.LUT(maps.labels, c.IS_GROUND.view(np.uint8)), moved, maps.depth_m))


class DepthFusion:
    """Carries the parallax from frame to frame. The network's errors last, so its depth is counted only once."""

    def __init__(self) -> None:
        self.parallax: Parallax | None = None
        """All that has been gathered, in the last frame's cells."""
        self._usual = np.ones(3, np.float32)
        """The factor on the network's inverse depth, for each kind of surface."""

    @property
    def upright_bias(self) -> float:
        """How many times further the network puts what stands than the parallax does."""
        return float(self._usual[1])

    def prior(self, maps: Maps) -> Array:
        """The network's inverse depth, less the bias that was last measured."""
        factors = self._usual[_SURFACE]
        factors[c.SKY] = 0.05
        return cv2.LUT(maps.labels, factors) / maps.depth_m

    def update(self, maps: Maps, step: Step, is_static: Array, seconds: float) -> Maps:
        """The maps with the fused depth and its error. Cells that are not static keep the network's."""
        self._usual[:2] += -np.expm1(-seconds / _BIAS_S) * (1 - self._usual[:2])
        self.parallax = self._gathered(step, is_static, seconds)
        surface = cv2.LUT(maps.labels, _SURFACE)
        surface[surface > is_static] = 2  # a piece of a moving lorry may be labelled as a wall
        usual = self._usual.take(surface)
        if self.parallax is None:
            return replace(maps, depth_m=maps.depth_m / usual)
        # All is in factors on the network's inverse depth, in which the flow's noise is Gaussian.
        ratio = np.clip(self.parallax.inverse_depth * maps.depth_m / usual, 0.1, 4)
        variance = (maps.depth_m / usual) ** 2 / self.parallax.information
        variance = variance * (1 + variance / _WEAK_ERROR**2) + _BEST_ERROR**2
        spread = variance + maps.depth_error**2
        weight = _BIAS_ERROR**2 / spread / (1 + (ratio - 1) ** 2 / ratio / spread / _BIAS_OUTLIER)
        expected = np.ones_like(ratio)
        is_near = _blocks(1 / (1 + (maps.depth_m / (usual * ratio * _NEAR_M)) ** 4))
        for kind in (0, 1):
            is_kind = (surface == kind).view(np.uint8)
            local, overall = _smooth_mean(ratio, weight * is_kind, is_near)
            cv2.copyTo(local, is_kind, expected)
            self._usual[kind] *= overall
        is_parked = cv2.LUT(maps.labels, c.IS_OBJECT.view(np.uint8)) & is_static
        cv2.copyTo(_smooth_mean(ratio, weight * is_parked, 0 * is_near)[0], is_parked, expected)
        own = (_LOCAL_SHARE * maps.depth_error * expected) ** 2
        variance *= 1 + (ratio - expected) ** 2 / ratio / (variance + own) / _OUTLIER
        gain = own / (own + variance)
        fused = usual * (expected + gain * (ratio - expected))
        fused = np.maximum(fused, (maps.depth_m < _NEAR_M) / np.float32(_MAX_PUSH))
        # The ground at the foot of a measured wall is no further than the wall, or it would be cleared through it.
        inverse_depth = fused / maps.depth_m
        walls = cv2.dilate(inverse_depth * cv2.LUT(maps.labels, _IS_WALL) * (gain > 0.5), _FOOT, anchor=(1, 7))
        inverse_depth = np.maximum(inverse_depth, walls * (surface == 0))
        return replace(maps, depth_m=1 / inverse_depth, depth_error=maps.depth_error * np.sqrt(1 - gain))

    def _gathered(self, step: Step, is_static: Array, seconds: float) -> Parallax | None:
        """The earlier parallax, brought along the flow into this frame, and this frame's."""
        old, new, flow = self.parallax, step.parallax, step.flow
        if flow is None or step.pose is None:
            return None
        if old is not None and old.inverse_depth.shape == flow.x.shape:
            weight = flow.carried(old.information) + 1e-6
            before = flow.carried(old.inverse_depth * old.information) / weight
            (ray_z,), forward_m = rotated_rays(flow.cells, step.pose[2:3, :3]), float(step.pose[2, 3])
            closer = ray_z / np.maximum(1 - before * forward_m, 0.3)
            drift = (_DRIFT if new else _STANDING_DRIFT) ** 2 * seconds
            carried, variance = before * closer, (closer * closer) ** 2 / weight + drift * before**2
            new = _combined(new, carried, variance) if new else Parallax(carried, 1 / variance)
        return new and Parallax(new.inverse_depth, new.information * is_static + np.float32(1e-6))


def _combined(new: Parallax, carried: Array, variance: Array) -> Parallax:
    """Where the two disagree, an edge has moved over the cell, and the carried depth was another surface's."""
    weight = 1 / variance / (1 + ((carried - new.inverse_depth) ** 2 / (variance + 1 / new.information) / 4) ** 2)
    information = new.information + weight
    return Parallax((new.inverse_depth * new.information + carried * weight) / information, information)


def _blocks(values: Array) -> Array:
    return halve(halve(values))


def _smooth_mean(ratio: Array, weight: Array, share: Array) -> tuple[Array, float]:
    """The weighted mean around each cell, which tends to the overall one where there is little to go by; and that."""
    total, count = _blocks(ratio * weight), _blocks(weight)
    overall = float((np.vdot(total, share) + _GLOBAL_PULL) / (np.vdot(count, share) + _GLOBAL_PULL))
    total, count = (cv2.GaussianBlur(values, (0, 0), _SPREAD) for values in (total, count))
    return cv2.resize((total + _LOCAL_PULL * overall) / (count + _LOCAL_PULL), ratio.shape[::-1]), overall
