"""Listing files, and writing them so that nothing of anyone else's is lost."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from traffic3d_core.errors import Traffic3DError

_MARKED_BYTES = 300


def in_natural_order(paths: Iterable[Path]) -> list[Path]:
    """Sorted, with frame2 before frame10."""
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))


def write_whole(path: Path, data: bytes) -> None:
    """Write a file so that a stop part-way leaves the old one, or none, and never half of one."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """A hidden name for a file that is written bit by bit. It gets its own once it is closed, however that comes."""
    draft = path.with_name(f".{path.name}.partial")
    try:
        yield draft
    finally:
        if draft.exists():
            draft.replace(path)


def is_marked(path: Path, mark: bytes) -> bool:
    """Whether this is a file with the regular expression `mark` near its start or its end."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_MARKED_BYTES)
        file.seek(max(len(start), path.stat().st_size - _MARKED_BYTES))
        return bool(re.search(mark, start + file.read()))


def not_ours(path: Path) -> Traffic3DError:
    """The refusal to replace something."""
    return Traffic3DError(f"{path} exists and is not a Traffic3D result of this kind: move it, or choose another --out")


def check_replaceable(path: Path, mark: bytes) -> None:
    """An earlier result with this mark may be replaced. A user's file, or another command's, may not."""
    if os.path.lexists(path) and not is_marked(path, mark):
        raise not_ours(path)


@contextmanager
def claimed(result: Path) -> Iterator[None]:
    """Keeps other runs from writing this result meanwhile. Its folder is made, and removed again if it stays empty."""
    made = [folder for folder in result.parents if not folder.exists()]
    result.parent.mkdir(parents=True, exist_ok=True)
    try:
        with _locked(result):
            yield
    finally:
        with suppress(OSError):
            for folder in made:
                folder.rmdir()


@contextmanager
def _locked(result: Path) -> Iterator[None]:
    if os.name != "posix":
        yield
        return
    import fcntl

    with (path := result.with_name(f".{result.name}.lock")).open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # the system frees it if we are killed
        except OSError as error:  # any other is of a file system that has no locks
            is_ours = not isinstance(error, BlockingIOError)
        else:
            is_ours = os.fstat(lock.fileno()).st_nlink > 0  # or its holder has only just removed it
        if not is_ours:
            raise Traffic3DError(f"another run is writing {result}: wait for it, or choose another --out")
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
