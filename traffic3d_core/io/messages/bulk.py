"""A Marker's points, written from an array. As Point objects, ten meshes would take longer than the whole pipeline."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Any

from traffic3d_core.arrays import Array
from traffic3d_core.io.messages import New
from traffic3d_core.io.messages.transforms import vector

_STAND_IN = (-1.2345e300, 6.789e-300, -9.8765e299)
_SERIALISED = struct.pack("=I3d", 1, *_STAND_IN)  # in a Marker, no padding falls between the count and the points


def stand_in(new: New) -> list[Any]:
    """For a Marker's `points`."""
    return [vector(new, _STAND_IN, "Point")]


@dataclass(frozen=True, eq=False)
class Bulk:
    """A message with stand-ins, and the N×3 points for each in order."""

    message: Any
    points: list[Array]

    def expand(self, serialised: bytes | memoryview) -> bytes:
        """The whole message's CDR, from that of `message`. Points are 24 bytes, so what follows stays aligned."""
        first, *rests = bytes(serialised).split(_SERIALISED)
        parts = [first]
        for xyz, rest in zip(self.points, rests, strict=True):
            parts += [struct.pack("=I", len(xyz)), xyz.astype("=f8", copy=False).tobytes(), rest]
        return b"".join(parts)
