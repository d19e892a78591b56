"""The folder that holds one recording's result, and whether that is finished."""

from __future__ import annotations

import hashlib
import json
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from traffic3d_core.config import PipelineConfig
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.bags.reader import bag_name
from traffic3d_core.io.calibration_files import CameraOptions, file_and_camera
from traffic3d_core.io.files import check_replaceable, claimed, is_marked, not_ours, write_whole

UNFINISHED = "unfinished"
_RECEIPT = "traffic3d.json"
_EARLIER_NAMES = {"BagToBag": ("run",)}  # of a task, in the receipts of 0.1.0
_NOT_COMPARED = ("calib", "model", "ego_mask", "threads")  # of files, the contents are compared


@dataclass(frozen=True)
class Job:
    """One bag, and everything that decides its result."""

    bag: Path
    out: Path
    camera: CameraOptions
    config: PipelineConfig
    overwrite: bool = False

    @property
    def folder(self) -> Path:
        """Where the finished result goes."""
        return self.out / f"{bag_name(self.bag)}_traffic3d"

    def for_worker(self) -> Job:
        """The same job, for a worker that has one core and starts in another folder."""
        camera = replace(self.camera, calib=self.camera.calib and self.camera.calib.absolute())
        config = replace(self.config, model=self.config.model and self.config.model_folder.absolute(), threads=1)
        config = replace(config, ego_mask=config.ego_mask and config.ego_mask.absolute())
        return Job(self.bag.absolute(), self.out.absolute(), camera, config, self.overwrite)

    def _receipt(self, task: str) -> str:
        parts = sorted(self.bag.iterdir()) if self.bag.is_dir() else [self.bag]
        calib, camera = file_and_camera(self.camera.calib) if self.camera.calib else (None, "")
        read = [*sorted(self.config.model_folder.glob("*.onnx")), calib, self.config.ego_mask]
        settings = asdict(self.camera) | asdict(self.config) | {"calibrated_camera": camera}
        receipt = {
            "task": task,
            "bag": {part.name: [part.stat().st_size, part.stat().st_mtime_ns] for part in parts},
            "settings": {name: value for name, value in settings.items() if name not in _NOT_COMPARED},
            "files": [hashlib.sha256(path.read_bytes()).hexdigest() for path in read if path and path.is_file()],
        }
        return json.dumps(receipt, indent=2)

    def is_finished(self, task: str, beside: Iterable[Path] = ()) -> bool:
        """Whether this very result is there, with these files beside it.

        Another one of the same command is an error, unless we may overwrite it. Anything else always is.
        """
        if not self.folder.exists():
            return False
        receipt, command = self.folder / _RECEIPT, task.partition("(")[0]
        names = "|".join(map(re.escape, (command, *_EARLIER_NAMES.get(command, ()))))
        if not is_marked(receipt, rf'\A\{{\s*"task": "({names})\b'.encode()):
            raise not_ours(self.folder)
        if not self.overwrite and receipt.read_text() != self._receipt(task):
            raise Traffic3DError(
                f"{self.folder} is from another bag or other settings: give --overwrite, or another --out"
            )
        return not self.overwrite and all(map(Path.exists, beside))

    @contextmanager
    def producing(self, task: str, beside: Mapping[Path, bytes] | None = None) -> Iterator[Path]:
        """A folder to create, under `unfinished`. Its files move to `folder` only if the block ends well.

        Those that are named in `beside`, with their marks, move there instead.
        """
        draft, beside = self.out / UNFINISHED / self.folder.name, beside or {}
        with claimed(self.folder):
            self.is_finished(task)  # another run may have finished since
            for path, mark in beside.items():
                check_replaceable(path, mark)
            receipt = self._receipt(task).encode()
            shutil.rmtree(draft, ignore_errors=True)
            try:
                yield draft
            except Traffic3DError:
                shutil.rmtree(draft, ignore_errors=True)
                raise
            if self.folder.exists():  # so that a stop part-way leaves no data under another run's receipt
                write_whole(self.folder / _RECEIPT, json.dumps({"task": task}, indent=2).encode())
            for path in beside:
                path.unlink(missing_ok=True)
                if (draft / path.name).exists():
                    (draft / path.name).rename(path)
            (draft / _RECEIPT).write_bytes(receipt)
            if self.folder.exists():  # what the user has put there stays
                for path in sorted(draft.iterdir(), key=lambda path: path.name == _RECEIPT):
                    path.replace(self.folder / path.name)
                draft.rmdir()
            else:
                draft.rename(self.folder)


def make_jobs(bags: list[Path], out: Path, camera: CameraOptions, config: PipelineConfig, overwrite: bool) -> list[Job]:
    """A job for each bag. Two whose results would share a folder are refused."""
    jobs: dict[Path, Job] = {}
    plain_config = PipelineConfig(**asdict(config))  # the command's subclass cannot be sent to a worker
    for bag in bags:
        job = Job(bag, out, camera, plain_config, overwrite)
        if (other := jobs.setdefault(job.folder, job).bag).resolve() != bag.resolve():
            raise Traffic3DError(f"{other} and {bag} would both write {job.folder}: run them apart")
    return list(jobs.values())


@dataclass(frozen=True)
class Outcome:
    """What to tell the user about a job."""

    summary: str = ""
    warnings: tuple[str, ...] = ()
    error: str = ""


def outcome(job: Job, frames: int, causes: list[str], damage: str, *more: str) -> Outcome:
    """Of a job that got through `frames`, and dropped one for each of `causes`. With no frames it has failed."""
    if not frames:
        raise Traffic3DError(
            f"{job.bag} has no usable frame: {causes[0] if causes else damage or 'none has what it needs'}"
        )
    dropped = (
        f"{job.bag}: dropped {len(causes)} of {frames + len(causes)} frames, the first because {causes[0]}"
        if causes
        else ""
    )
    return Outcome(f"{job.bag}: {frames} frames to {job.folder}", tuple(filter(None, (damage, dropped, *more))))
