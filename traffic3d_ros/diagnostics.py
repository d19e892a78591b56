"""/diagnostics: why nothing comes out, or else how well it goes."""

from __future__ import annotations

import re
import time
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from rclpy.node import Node

from traffic3d_ros.messages import message_type, new

OK, WARN, ERROR = range(3)
_PERIOD_S, _LOG_AGAIN_S = 1.0, 30.0
_WINDOW_S = 5.0
_STOPPED_S = 0.5


class Problem(NamedTuple):
    """Something that a person should know."""

    level: int
    text: str


class Rate:
    """How often something happens, on the steady clock."""

    def __init__(self) -> None:
        self.count = 0
        self._times_s: deque[float] = deque(maxlen=100)

    def tick(self) -> float:
        """It happened now, which is returned."""
        self._times_s.append(now_s := time.monotonic())
        self.count += 1
        return now_s

    @property
    def silence_s(self) -> float:
        """Since the last time."""
        return time.monotonic() - self._times_s[-1] if self._times_s else float("inf")

    @property
    def period_s(self) -> float:
        """The usual gap; 0 if there has been none."""
        return median([b - a for a, b in pairwise(tuple(self._times_s))] or [0.0])

    @property
    def hz(self) -> float:
        """Over the last few seconds."""
        now_s = time.monotonic()
        recent = [then_s for then_s in tuple(self._times_s) if now_s - then_s < _WINDOW_S]
        return (len(recent) - 1) / max(now_s - recent[0], 1e-3) if recent else 0.0


class Diagnostics:
    """Publishes a status each second, and at once when the problems change. A new problem is also logged."""

    def __init__(self, node: Node, part: str) -> None:
        self._node, self._part, self._has_erred = node, part, False
        self._publisher = node.create_publisher(message_type("diagnostic_msgs/DiagnosticArray"), "/diagnostics", 10)
        self._last: list[tuple[int, str]] = []
        self._published_s = 0.0
        self._logged_s: dict[tuple[int, str], float] = {}
        self._clock_ns, self._ticked_s, self._unset_s = 0, 0.0, 0.0

    def excusing_stopped_time(self, problems: Iterable[Problem]) -> list[Problem]:
        """Silent input is no error before a bag begins or after it ends. To be called several times a second."""
        problems, now_s = list(problems), time.monotonic()
        if (clock_ns := self._node.get_clock().now().nanoseconds) != self._clock_ns:
            self._clock_ns, self._ticked_s = clock_ns, now_s
        self._unset_s = self._unset_s if clock_ns else now_s
        if now_s - self._unset_s < _STOPPED_S and any(each.text.startswith("no image") for each in problems):
            return [Problem(WARN, "waiting for /clock"), *(Problem(WARN, each.text) for each in problems)]
        if not clock_ns or now_s - self._ticked_s < _STOPPED_S:
            return problems
        stopped = Problem(WARN, "simulated time stands still: the bag has ended or is paused")
        return list(dict.fromkeys(stopped if each.text.startswith("stale input") else each for each in problems))

    def is_due(self, problems: Sequence[Problem]) -> bool:
        """Whether to `publish` now."""
        return time.monotonic() - self._published_s >= _PERIOD_S or list(map(_kind, problems)) != self._last

    def publish(self, problems: Sequence[Problem], summary: str, hardware: str, values: Mapping[str, object]) -> None:
        """`summary` is the message when there are no problems."""
        self._published_s, self._last = time.monotonic(), list(map(_kind, problems))
        self._logged_s = {
            kind: then_s for kind, then_s in self._logged_s.items() if self._published_s - then_s < _LOG_AGAIN_S
        }
        for problem in problems:
            if (
                problem.level == ERROR
                and self._logged_s.setdefault(_kind(problem), self._published_s) == self._published_s
            ):
                self._node.get_logger().error(problem.text)
                self._has_erred = True
        if self._has_erred and not problems:
            self._node.get_logger().info(f"{summary}: the last error is over")
            self._has_erred = False
        worst_first = sorted(problems, key=lambda problem: -problem.level)
        status = new(
            "diagnostic_msgs/DiagnosticStatus",
            level=bytes([worst_first[0].level if problems else OK]),
            name=f"{self._node.get_fully_qualified_name().lstrip('/')}: {self._part}",
            message="; ".join(problem.text for problem in worst_first) or summary,
            hardware_id=hardware,
            values=[new("diagnostic_msgs/KeyValue", key=key, value=str(value)) for key, value in values.items()],
        )
        header = new("std_msgs/Header", stamp=self._node.get_clock().now().to_msg())
        self._publisher.publish(new("diagnostic_msgs/DiagnosticArray", header=header, status=[status]))


def _kind(problem: Problem) -> tuple[int, str]:
    """A problem is the same one while only its numbers change."""
    return problem.level, re.sub(r"[\d.]+", "", problem.text)
