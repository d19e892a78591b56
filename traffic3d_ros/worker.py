"""A thread that always takes the newest item."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any


class NewestFirstWorker:
    """Runs `work` on what is offered. An item that is still waiting when the next one comes is dropped."""

    def __init__(self, work: Callable[[Any], None]) -> None:
        self.dropped = 0
        self._work = work
        self._changed = threading.Condition()
        self._waiting: Any = None
        self._is_ready = self._is_stopping = False
        self._thread: threading.Thread | None = None

    @property
    def is_ready(self) -> bool:
        """While it is not, the newest item waits."""
        return self._is_ready

    @is_ready.setter
    def is_ready(self, value: bool) -> None:
        with self._changed:
            self._is_ready = value
            self._changed.notify()

    def start(self) -> None:
        """Begin, with nothing waiting."""
        self._waiting, self._is_stopping = None, False
        self._thread = threading.Thread(target=self._run, name="traffic3d-worker", daemon=True)
        self._thread.start()

    def offer(self, item: Any) -> None:
        """Hand over an item, without waiting."""
        with self._changed:
            self.dropped += self._waiting is not None
            self._waiting = item
            self._changed.notify()

    def stop(self) -> None:
        """Finish the item in hand, and end."""
        with self._changed:
            self._is_stopping = True
            self._changed.notify()
        if self._thread:
            self._thread.join()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: (self._waiting is not None and self._is_ready) or self._is_stopping)
                if self._is_stopping:
                    return
                item, self._waiting = self._waiting, None
            self._work(item)
