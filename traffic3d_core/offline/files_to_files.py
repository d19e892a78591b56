"""Images and videos in, and files out."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from traffic3d_core.arrays import Array
from traffic3d_core.config import PipelineConfig
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.calibration_files import CameraOptions
from traffic3d_core.io.drives import drive_files, written_drive
from traffic3d_core.io.files import check_replaceable, claimed, is_marked
from traffic3d_core.io.inputs import FileFrame, is_image, read_frames
from traffic3d_core.io.mesh_files import MeshFormat, encode_meshes
from traffic3d_core.io.pictures import beside_birds_eye, draw_overlay
from traffic3d_core.io.results import clear_frames, write_results
from traffic3d_core.offline.overlap import OverlappedStream
from traffic3d_core.scene import Scene


@dataclass(frozen=True)
class FileOutputs:
    """Which files to write."""

    picture: bool = True
    """Draw the overlay beside a bird's-eye view: a JPEG for each frame, and an MP4 for each video or bag."""
    frame_files: bool = True
    """Write a video's JSON, PLY and JPEG for each frame. Without them, it still gets its table and its MP4."""
    features: bool = False
    """Add the graph network's 64 features to each point of a PLY."""
    mesh_format: MeshFormat = "glb"
    """Of each frame's file of vehicles, with --meshes."""


class FilesToFiles:
    """One bad file does not cost the others their results: it is reported, and they go on."""

    def __init__(
        self,
        out: Path,
        camera: CameraOptions,
        config: PipelineConfig,
        kinds: FileOutputs,
        report: Callable[[str], None],
    ) -> None:
        self._calibrations = camera.calib if camera.calib and camera.calib.is_dir() else None
        if self._calibrations is None:
            camera.calibration()
        self._out, self._camera, self._kinds, self._report = out, camera, kinds, report
        self._stream = OverlappedStream(config)

    def __call__(self, files: list[Path]) -> Generator[None, None, None]:
        """Yields once for each frame that is done."""
        yield from self._stills([path for path in files if is_image(path)])
        for path in files:
            try:
                yield from () if is_image(path) else self._video(path)
            except Traffic3DError as error:
                self._report(str(error))

    def _frames(self, path: Path) -> Iterator[FileFrame]:
        folder = self._calibrations
        return read_frames(path, replace(self._camera, calib=folder / f"{path.stem}.txt") if folder else self._camera)

    def _write(self, frame: FileFrame, scene: Scene, with_files: bool) -> Array | None:
        graph, kinds = scene.to_dict(), self._kinds
        picture = beside_birds_eye(draw_overlay(frame.rgb, scene), graph, scene.cloud) if kinds.picture else None
        if with_files:
            meshes = (kinds.mesh_format, encode_meshes(scene, kinds.mesh_format)) if scene.meshes else None
            write_results(self._out, frame.name, graph, scene.cloud, picture, kinds.features, meshes)
        return picture

    def _stills(self, paths: list[Path]) -> Iterator[None]:
        def write(_: Path, frame: FileFrame, scene: Scene) -> Traffic3DError | None:
            try:
                with claimed(self._out / frame.name):
                    self._write(frame, scene, with_files=True)
            except Traffic3DError as error:
                return error
            return None

        def drop(path: Path, error: Traffic3DError) -> None:
            self._report(str(error) if str(path) in str(error) else f"{path}: {error}")

        for error in self._stream.run(paths, lambda path: next(self._frames(path)), write, drop):
            if error:
                self._report(str(error))
            else:
                yield

    def _video(self, path: Path) -> Iterator[None]:
        def write(_: FileFrame, frame: FileFrame, scene: Scene) -> tuple[FileFrame, Scene, Array | None]:
            return frame, scene, self._write(frame, scene, self._kinds.frame_files)

        def until_unreadable() -> Iterator[FileFrame]:
            try:
                yield from frames
            except Traffic3DError as error:
                self._report(str(error))

        def drop(frame: FileFrame, error: Traffic3DError) -> None:
            self._report(f"{frame.name}: {error}")

        first = next(frames := self._frames(path))  # an earlier result stays if this video cannot be used at all
        with ExitStack() as stack:
            stack.enter_context(claimed(self._out / path.stem))
            self._clear(path.stem)
            drive = stack.enter_context(written_drive(self._out, path.stem, path.name, False, self._kinds.picture))
            for frame, scene, picture in self._stream.run(chain([first], until_unreadable()), lambda f: f, write, drop):
                drive.add(frame.number, frame.rgb, scene, picture)
                yield

    def _clear(self, stem: str) -> None:
        """So that no frame of an earlier run stays among the new ones."""
        files = drive_files(self._out, stem, is_bag=False)
        for path, mark in list(files.items())[: 1 + self._kinds.picture]:
            check_replaceable(path, mark)
        clear_frames(self._out, stem, self._kinds.frame_files)
        for path, mark in files.items():
            if is_marked(path, mark):
                path.unlink()
