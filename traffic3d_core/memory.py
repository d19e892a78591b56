"""Tuning the C library's allocator, for processes that are our own."""

from __future__ import annotations

import ctypes
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4


def keep_freed_memory(without_limit: bool = False) -> None:
    """By default glibc hands large blocks back, and each frame or step then faults its memory in again.

    Unless `without_limit`, a block over 32 MB still goes back, so that one huge image does not cost a node for good.
    """
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.mallopt(*((_M_MMAP_MAX, 0) if without_limit else (_M_MMAP_THRESHOLD, 2**25)))
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1 if without_limit else 2**28)
