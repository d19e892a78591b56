"""A bag of images in, and a bag of the node's topics out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import tyro

from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.bags.camera import BagCamera, BagImage
from traffic3d_core.io.bags.reader import Bag, bag_name
from traffic3d_core.io.bags.types import new, serialize
from traffic3d_core.io.bags.writer import BagWriter, Serialised
from traffic3d_core.io.drives import drive_files, written_drive
from traffic3d_core.io.messages.camera import CameraFrame
from traffic3d_core.io.messages.outputs import OUTPUTS, VIEW_FRAME, Result, ground_frame_message
from traffic3d_core.io.pictures import draw_both
from traffic3d_core.offline.overlap import OverlappedStream
from traffic3d_core.offline.results import Job, Outcome, outcome
from traffic3d_core.scene import Scene


class _Encoded(NamedTuple):
    time_ns: int
    messages: list[tuple[str, Serialised]]
    result: Result
    picture: Array | None


@dataclass(frozen=True)
class BagToBag:
    """What to make of frames that follow each other."""

    topics: tuple[str, ...] = ("scene_graph", "detections", "points", "meshes", "markers", "overlay")
    """Of the node's, those to write for a bag. The others are obstacles, free_ground, labels, depth and camera_info."""
    with_video: tyro.conf.Suppress[bool] = True

    def __post_init__(self) -> None:
        if unknown := [name for name in self.topics if name not in OUTPUTS]:
            raise Traffic3DError(f"there is no topic {unknown[0]}; there are {', '.join(OUTPUTS)}")

    def __call__(self, job: Job, advance: Callable[[int], None]) -> Outcome:
        """Process every frame in order. `advance` is called after each, with the number that there are."""
        beside = drive_files(job.out, stem := bag_name(job.bag), is_bag=True)
        if job.is_finished(repr(self), list(beside)[: 1 + self.with_video]):
            return Outcome(f"{job.bag}: already done, in {job.folder}")
        stream, frames, causes = OverlappedStream(job.config), 0, []
        unplaced: list[str] = []
        warnings: list[str] = []

        def drop(_: BagImage, error: Traffic3DError) -> None:
            causes.append(str(error))
            advance(len(images))

        def locate(frame: CameraFrame) -> CameraFrame:
            frame = images.ego.locate(frame, job.camera.mount_pose)
            unplaced.extend([images.ego.missing] if images.ego.has_odometry and images.ego.missing else [])
            return frame

        def encode(image: BagImage, frame: CameraFrame, scene: Scene) -> _Encoded:
            result = Result(new, frame.header, frame.rgb, scene, frame.position)
            built = {"/tf": ground_frame_message(result, VIEW_FRAME)}
            names = [name for name in OUTPUTS if name in (*self.topics, "camera_pose")]
            built |= {f"/traffic3d/{name}": OUTPUTS[name].build(result) for name in names}
            messages = [(topic, serialize(message)) for topic, message in built.items() if message]
            picture = draw_both(result.overlay, scene) if self.with_video else None
            return _Encoded(image.record.time_ns, messages, result, picture)

        with Bag(job.bag) as bag:
            images = BagCamera(bag, job.camera, with_odometry=True)
            with (
                job.producing(repr(self), beside) as folder,
                BagWriter(folder) as writer,
                written_drive(folder, stem, job.bag.resolve().name, True, self.with_video) as drive,
            ):
                for time_ns, messages, result, picture in stream.run(images, BagImage.decode, encode, drop, locate):
                    writer.write(time_ns, messages)
                    drive.add(frames, result.rgb, result.seen, picture)
                    frames, warnings = frames + 1, [f"{job.bag}: {warning}" for warning in result.seen.warnings]
                    advance(len(images))
                note = images.no_odometry
                if unplaced:
                    note = f"{job.bag}: the odometry is not used in {len(unplaced)} frames, because {unplaced[0]}"
                return outcome(job, frames, causes, bag.damage, note if job.config.tracking else "", *warnings)
