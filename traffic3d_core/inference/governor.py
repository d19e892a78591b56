"""`operating_point: auto`: the most accurate exit that fits a latency budget, as the machine's load changes."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Mapping
from statistics import median

_WINDOW = 7  # frames; their median passes over a hiccup, and over a session's slow first frame
_HEADROOM = 0.85  # the next exit up must be expected to need no more than this share of the budget
_FIRST_WAIT_S, _LONGEST_WAIT_S = 2.0, 120.0
_PROBATION_S = 20.0


class Governor:
    """Steps down as soon as the budget is missed, and up only after a quiet wait.

    A step up that has to be taken back within its probation quadruples the wait, so a load that hovers at the
    threshold cannot make it flap.
    """

    def __init__(self, costs: Mapping[str, float]) -> None:
        """`costs` has each operating point's relative time, cheapest first."""
        self._names, self._costs = list(costs), list(costs.values())
        self._level = self._names.index("balanced")
        self._recent: deque[float] = deque(maxlen=_WINDOW)
        self._wait_s = _FIRST_WAIT_S
        self._headroom_since_s: float | None = None
        self._raised_at_s: float | None = None
        self._lock = threading.Lock()

    @property
    def operating_point(self) -> str:
        """The one to use for the next frame."""
        return self._names[self._level]

    def record(self, operating_point: str, share: float, now_s: float) -> None:
        """A frame took this share of the budget at that operating point, and ended at `now_s` on a steady clock."""
        with self._lock:
            if operating_point == self.operating_point:
                self._recent.append(share)
                if len(self._recent) == _WINDOW:
                    self._decide(median(self._recent), now_s)

    def _decide(self, median_share: float, now_s: float) -> None:
        if self._raised_at_s is not None and now_s - self._raised_at_s > _PROBATION_S:
            self._raised_at_s, self._wait_s = None, _FIRST_WAIT_S
        level, costs = self._level, self._costs
        if median_share > 1 and level > 0:
            if self._raised_at_s is not None:
                self._raised_at_s, self._wait_s = None, min(4 * self._wait_s, _LONGEST_WAIT_S)
            self._move(-1)
        elif level + 1 == len(costs) or median_share * costs[level + 1] / costs[level] > _HEADROOM:
            self._headroom_since_s = None
        elif self._headroom_since_s is None:
            self._headroom_since_s = now_s
        elif now_s - self._headroom_since_s >= self._wait_s:
            self._raised_at_s = now_s
            self._move(+1)

    def _move(self, step: int) -> None:
        self._level += step
        self._recent.clear()
        self._headroom_since_s = None
