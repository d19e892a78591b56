"""Messages whose long lists are written straight to CDR, since an object for each item would be slow."""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple


class Bulk(NamedTuple):
    """A message with stand-ins, and the function from its CDR to that of the whole message."""

    message: Any
    expand: Callable[[bytes], bytes]


@lru_cache(maxsize=256)
def cdr_text(text: str) -> bytes:
    """A string, padded to a multiple of four bytes."""
    encoded = text.encode()
    return struct.pack(f"=I{len(encoded) // 4 * 4 + 4}s", len(encoded) + 1, encoded)
