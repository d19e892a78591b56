"""A MarkerArray, written straight to CDR. As objects, a frame's markers take longer than its static scene does."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from traffic3d_core.arrays import Array
from traffic3d_core.io.messages import New
from traffic3d_core.io.messages.bulk import Bulk, cdr_text
from traffic3d_core.io.messages.transforms import vector

Colour = tuple[int, ...]
ORIGIN = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0)
ADD, DELETE_ALL = 0, 3

_KEY = struct.Struct("=3i")  # id, type and action
_BODY = struct.Struct("=7d 3d 4f 8x 4x I")  # pose, scale, colour, no lifetime, not frame-locked, and the points' count
_NAMESPACE, _TEXT, _POINT = "\1namespace\1", "\1text\1", (-1.2345e300, 6.789e-300, -9.8765e299)


class Marker(NamedTuple):
    """The fields that we set."""

    namespace: str = ""
    number: int = 0
    kind: int = 0
    scale: Sequence[float] = (0.0, 0.0, 0.0)
    rgb: Colour = (0, 0, 0)
    alpha: float = 1.0
    at: Sequence[float] = ORIGIN
    """Its position, and then its quaternion as x, y, z, w."""
    xyz: Array | None = None
    """N×3 points."""
    text: str = ""
    action: int = ADD


def marker_array(new: New, header: Any, markers: Sequence[Marker]) -> Bulk:
    """The fields that we do not set differ between distributions, so their bytes are copied from two stand-ins."""

    def expand(serialised: bytes) -> bytes:
        start, first, _ = serialised.split(struct.pack("=I", len(_NAMESPACE) + 1) + _NAMESPACE.encode() + b"\0")
        stamped = start[8:]
        rest = first[: -len(stamped)].partition(struct.pack("=3d", *_POINT))[2]
        before_text = rest[: rest.index(_TEXT.encode()) - 4]
        after_text = rest[len(before_text) + len(cdr_text(_TEXT)) :]
        data = bytearray(start[:4] + struct.pack("=I", len(markers)))
        for namespace, number, kind, scale, (red, green, blue), alpha, at, xyz, text, action in markers:
            data += stamped + cdr_text(namespace) + _KEY.pack(number, kind, action)
            data += bytes((4 - len(data)) % 8)
            data += _BODY.pack(*at, *scale, red / 255, green / 255, blue / 255, alpha, 0 if xyz is None else len(xyz))
            if xyz is not None:
                data += xyz.astype("=f8", copy=False).tobytes()
            data += before_text + cdr_text(text) + after_text
        return bytes(data)

    points = [vector(new, _POINT, "Point")]
    stand_in = new("visualization_msgs/Marker", header=header, ns=_NAMESPACE, points=points, text=_TEXT)
    return Bulk(new("visualization_msgs/MarkerArray", markers=[stand_in, stand_in]), expand)
