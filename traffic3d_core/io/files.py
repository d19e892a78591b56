"""Listing and writing files."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from traffic3d_core.errors import Traffic3DError


def in_natural_order(paths: Iterable[Path]) -> list[Path]:
    """Sorted, with frame2 before frame10."""
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))


def write_whole(path: Path, data: bytes) -> None:
    """Write a file so that a stop part-way leaves the old one, or none, and never half of one."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(data)
    partial.replace(path)


def check_replaceable(path: Path, mark: bytes) -> None:
    """An earlier result, which has `mark` near its start, may be replaced. A user's own file of that name may not."""
    if path.exists():
        with path.open("rb") as file:
            if mark not in file.read(200):
                raise Traffic3DError(f"{path} exists and is not a Traffic3D result: move it, or choose another --out")
