"""Whether a frame follows the one before."""

from __future__ import annotations

import math

from traffic3d_core.perception.observation import Observation

_MIN_GAP_S, _MAX_GAP_S = 1e-4, 2.0


class Clock:
    """A sequence starts afresh when time does not advance, or jumps, or the camera changes."""

    def __init__(self) -> None:
        self._time_s, self._camera = -math.inf, object()

    def tick(self, seen: Observation) -> float:
        """The seconds since the last frame, or 0 at the start of a sequence."""
        time_s, camera = seen.frame.time_s or 0.0, seen.view.source
        seconds = time_s - self._time_s if camera == self._camera else 0.0
        self._time_s, self._camera = time_s, camera
        return seconds if _MIN_GAP_S < seconds <= _MAX_GAP_S else 0.0
