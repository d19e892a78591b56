"""The ground over time: a vehicle really pitches, but its camera keeps its height."""

from __future__ import annotations

from copy import copy
from dataclasses import replace

import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.perception.ground import GroundEstimate

_TILT_S, _HEIGHT_S, _OFFSET_S = 0.25, 20.0, 10.0  # time constants


class GroundFilter:
    """Smooths the network's ground, and holds it while no road is in view."""

    def __init__(self) -> None:
        self.plane: Ground | None = None
        self._count = 0  # at first the plain mean is the better estimate
        self._offset = np.zeros(3)
        """From the network's normal to the measured one."""

    def preview(self, ground: GroundEstimate, seconds: float) -> GroundEstimate:
        """What `update` would give if nothing were measured."""
        return copy(self).update(ground, seconds)

    def update(
        self, ground: GroundEstimate, seconds: float, step: Array | None = None, normal: Array | None = None
    ) -> GroundEstimate:
        """A measured `step`, previous_from_current, carries the tilt. A measured `normal` corrects it."""
        if not ground.is_seen:
            return replace(ground, plane=self.plane or ground.plane)
        before, self._count = self.plane or ground.plane, self._count + 1
        tilt, rise, learning = np.maximum(
            -np.expm1(-seconds / np.array([_TILT_S, _HEIGHT_S, _OFFSET_S])), 1 / self._count
        )
        if normal is None:
            normal = ground.plane.normal + self._offset
        else:
            self._offset = self._offset + learning * (normal - ground.plane.normal - self._offset)
        carried = before.normal if step is None else before.normal @ step[:3, :3]
        up = carried + tilt * (normal - carried)
        self.plane = Ground(up / np.linalg.norm(up), before.height + rise * (ground.plane.height - before.height))
        return replace(ground, plane=self.plane)
