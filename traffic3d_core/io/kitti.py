"""KITTI's text files of named matrices."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from traffic3d_core.arrays import Array

_ROW = re.compile(r"^[ \t]*(\w+)[ \t]*:?((?:[ \t]+[-+]?[\d.]+(?:[eE][-+]?\d+)?)+)[ \t]*$", re.MULTILINE)


def parse_matrices(text: str) -> dict[str, Array]:
    """Each line that is a name and then numbers, flat."""
    return {name: np.array(numbers.split(), np.float64) for name, numbers in _ROW.findall(text)}


def read_matrices(path: Path) -> dict[str, Array]:
    """The matrices of a file."""
    return parse_matrices(path.read_text(encoding="utf-8-sig"))
