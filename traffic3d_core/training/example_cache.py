"""Examples on disk, mapped into memory as they are needed. Memory stays flat, and nothing is decoded twice."""

from __future__ import annotations

import io
import mmap
import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from traffic3d_core.io.files import write_whole
from traffic3d_core.training.examples import Example
from traffic3d_core.vehicles.bodies import Body

_ALIGNMENT = 64


class ExampleCache:
    """A file is a pickle of an example, followed by its arrays. `bodies` are shared by many, and kept out of it."""

    def __init__(self, folder: Path, bodies: Sequence[Body]) -> None:
        self._folder = folder
        numbers = {id(body): number for number, body in enumerate(bodies)}

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: object) -> int | None:
                return numbers.get(id(value))

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, number: int) -> Body:
                return bodies[number]

        self._pickler, self._unpickler = Pickler, Unpickler

    def get(self, name: str, load: Callable[[], Example]) -> Example:
        """The example of this name, whose arrays are read-only. It is loaded only the first time."""
        if not (path := self._folder / f"{name}.example").exists():
            self._write(path, load())
        with path.open("rb") as file:
            head, sizes = pickle.load(file)
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))[_padded(file.tell()) :]
        starts = accumulate(map(_padded, sizes), initial=0)
        buffers = [data[start : start + size] for start, size in zip(starts, sizes, strict=False)]
        example: Example = self._unpickler(io.BytesIO(head), buffers=buffers).load()
        return example

    def clear(self) -> None:
        """Remove our files, and the folders that held nothing else."""
        for path in self._folder.glob("*/*.example"):
            path.unlink()
        for folder in (*self._folder.glob("*"), self._folder):
            with suppress(OSError):
                folder.rmdir()

    def _write(self, path: Path, example: Example) -> None:
        buffers: list[pickle.PickleBuffer] = []
        self._pickler(head := io.BytesIO(), 5, buffer_callback=buffers.append).dump(example)
        parts = [bytes(buffer.raw()) for buffer in buffers]
        parts.insert(0, pickle.dumps((head.getvalue(), [len(part) for part in parts])))
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, b"".join(part.ljust(_padded(len(part)), b"\0") for part in parts))


def _padded(size: int) -> int:
    return size + -size % _ALIGNMENT
