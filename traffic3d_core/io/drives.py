"""What a whole drive gives: a table of its road users, and a video to watch."""

from __future__ import annotations

import csv
import math
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.files import drafted
from traffic3d_core.io.inputs import VIDEO_SUFFIX
from traffic3d_core.io.pictures import draw_following
from traffic3d_core.scene import Scene
from traffic3d_core.temporal.following import Follower, Following

_TABLE_SUFFIX = ".tracks.csv"
_COLUMNS = (
    "source,frame,time_s,id,label,score,x_m,y_m,range_m,heading_deg,length_m,width_m,height_m,"
    "vx_mps,vy_mps,speed_mps,speed_error_mps,velocity_kind,ego_speed_mps,gap_m,headway_s,time_to_collision_s"
)
_MILLISECOND, _USUAL_STEP_MS, _LONGEST_STEP_MS = Fraction(1, 1000), 100, 10_000


def _header(is_bag: bool) -> str:
    return _COLUMNS + ",frame_id" * is_bag


def _comment(is_bag: bool) -> str:
    return f"Traffic3D overlay of a {'bag' if is_bag else 'video'}"


def drive_files(folder: Path, stem: str, is_bag: bool) -> dict[Path, bytes]:
    """The table and the video, each with its mark. A bag's do not pass for those of a video of the same name."""
    return {
        folder / f"{stem}{_TABLE_SUFFIX}": f"\\A(\ufeff)?{_header(is_bag)}\r\n".encode(),
        folder / f"{stem}{VIDEO_SUFFIX}": _comment(is_bag).encode(),
    }


def _as_text(text: str) -> str:
    """A spreadsheet would take what begins with = + - or @ for a formula, and 0001 for the number 1."""
    text = re.sub(r"[\x00-\x1f;]", " ", text)  # some split cells at these, even within quotes
    return f"'{text}" if re.match(r"\s*[=+\-@]|[\d\s.:/e%+-]+$", text, re.IGNORECASE) else text


def _cells(*numbers: float | None, digits: int = 2) -> list[str]:
    return ["" if number is None else f"{round(number, digits) + 0.0:.{digits}f}" for number in numbers]


def _rows(scene: Scene, following: Following) -> Iterator[list[Any]]:
    """From `id` on. Positions and velocities are in the ground frame: x forward, y left."""
    ground, users = scene.ground_frame, scene.primitives[: scene.road_users if scene.is_metric else 0]
    places, headings = ground.to_ground(users.center)[:, :2], np.degrees(ground.azimuths(users.rotation[:, :, 0]))
    for node, (x, y), heading in zip(scene.nodes, places.tolist(), headings.tolist(), strict=False):
        motion: list[float | None] = [None] * 4
        if node.velocity and node.velocity_covariance:
            vx, vy = (node.velocity @ ground.camera_from_ground[:, :2]).tolist()
            motion = [vx, vy, math.hypot(vx, vy), math.sqrt(sum(node.velocity_covariance[::4]))]
        ahead = following[2:] if node.id == following.lead_id else [None] * 3
        box = _cells(node.score, x, y, math.hypot(x, y), heading, *node.size, *motion)
        yield [node.id, node.label, *box, node.velocity_kind, *_cells(following.ego_speed_mps, *ahead)]


class _Video:
    """H.264, in which each frame is shown at its own time."""

    def __init__(self, path: Path, comment: str) -> None:
        import av

        self._file, self._frame = av.open(str(path.absolute()), "w", format="mp4"), av.VideoFrame.from_numpy_buffer
        self._file.metadata["comment"] = comment
        self._stream: Any = None
        self._last_ms = self._pts = 0

    def add(self, rgb: Array, time_s: float) -> None:
        time_ms = round(1000 * time_s)
        if self._stream:  # over a jump of the clock, it just goes on
            self._pts += max(step, 1) if 0 <= (step := time_ms - self._last_ms) <= _LONGEST_STEP_MS else _USUAL_STEP_MS
        else:
            options = {
                "preset": "ultrafast",
                "qp": "32",  # a constant rate factor would look ahead, which takes a fifth of the time
                "deblock": "0:0",
                "g": "60",
                "threads": "2",
                "colorspace": "6",
            }
            self._stream = self._file.add_stream("libx264", 30, options, time_base=_MILLISECOND)
            codec = self._stream.codec_context
            codec.thread_type = "FRAME"  # so that it encodes while we go on
            codec.height, codec.width = len(rgb) // 2 * 2, rgb.shape[1] // 2 * 2
        size = self._stream.codec_context.width, self._stream.codec_context.height
        rgb = rgb if rgb.shape[1::-1] == size else cv2.resize(rgb, size)
        frame = self._frame(cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420), format="yuv420p")
        frame.pts, frame.time_base, self._last_ms = self._pts, _MILLISECOND, time_ms
        self._file.mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._file:
            if self._stream:
                self._file.mux(self._stream.encode())


class Drive:
    """Takes a recording's scenes in order. Nothing is kept of earlier frames, however many there are."""

    def __init__(self, table: Any, video: _Video | None, source: str, is_bag: bool) -> None:
        self._table, self._video, self._source, self._is_bag = table, video, _as_text(source), is_bag
        self._follower = Follower()

    def add(self, number: int, rgb: Array, scene: Scene, picture: Array | None) -> None:
        """A frame's image and scene, and its `beside_birds_eye` picture, which is drawn on."""
        following = self._follower.update(rgb, scene)
        start, end = [self._source, number, *_cells(scene.time_s, digits=6)], [_as_text(scene.frame_id)] * self._is_bag
        self._table.writerows([*start, *row, *end] for row in _rows(scene, following))
        if self._video and picture is not None:
            draw_following(picture, scene, following)
            self._video.add(picture, scene.time_s or 0.0)


@contextmanager
def written_drive(folder: Path, stem: str, source: str, is_bag: bool, with_video: bool) -> Iterator[Drive]:
    """However it is left, the files hold the frames so far."""
    import av

    table_path, video_path = drive_files(folder, stem, is_bag)
    encoding = "utf-8" if source.isascii() else "utf-8-sig"  # without the mark, Excel takes it for its local one
    try:
        with ExitStack() as stack:
            path = stack.enter_context(drafted(table_path))
            file = stack.enter_context(path.open("w", encoding=encoding, errors="replace", newline=""))
            file.write(_header(is_bag) + "\r\n")
            video = _Video(stack.enter_context(drafted(video_path)), _comment(is_bag)) if with_video else None
            if video:
                stack.callback(video.close)
            yield Drive(csv.writer(file), video, source, is_bag)
    except av.FFmpegError as error:
        raise Traffic3DError(f"cannot write {video_path}: {error.strerror}") from error
