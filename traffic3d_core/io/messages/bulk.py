"""Long lists in a message, written straight to CDR. As Point objects, ten meshes would outlast the whole pipeline."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from traffic3d_core.arrays import Array
from traffic3d_core.io.messages import New
from traffic3d_core.io.messages.transforms import vector

_STAND_IN = (-1.2345e300, 6.789e-300, -9.8765e299)
_SERIALISED = struct.pack("=I3d", 1, *_STAND_IN)  # in a Marker, no padding falls between the count and the points


def stand_in(new: New) -> list[Any]:
    """For a Marker's `points`."""
    return [vector(new, _STAND_IN, "Point")]


class Bulk(NamedTuple):
    """A message with stand-ins, and the function from its CDR to that of the whole message."""

    message: Any
    expand: Callable[[bytes], bytes]


def with_points(message: Any, points: list[Array]) -> Bulk:
    """The N×3 points for each of its stand-ins, in order. Points are 24 bytes, so what follows stays aligned."""

    def expand(serialised: bytes) -> bytes:
        first, *rests = serialised.split(_SERIALISED)
        parts = [first]
        for xyz, rest in zip(points, rests, strict=True):
            parts += [struct.pack("=I", len(xyz)), xyz.astype("=f8", copy=False).tobytes(), rest]
        return b"".join(parts)

    return Bulk(message, expand)
