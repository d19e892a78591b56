"""A bag of images in, and a bag of the node's topics out."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from traffic3d_core.arrays import Array
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.bags.camera import BagCamera, BagImage
from traffic3d_core.io.bags.odometry import CAMERA_POSE_TOPIC
from traffic3d_core.io.bags.reader import Bag
from traffic3d_core.io.bags.types import new, serialize
from traffic3d_core.io.bags.writer import BagWriter, Serialised
from traffic3d_core.io.messages.camera import CameraFrame
from traffic3d_core.io.messages.odometry import odometry_message
from traffic3d_core.io.messages.outputs import OUTPUTS, VIEW_FRAME, GroundFrame, Result
from traffic3d_core.io.messages.transforms import header_message, stamp_ns
from traffic3d_core.offline.overlap import in_lanes, pipeline_for_lanes
from traffic3d_core.offline.results import Job, Outcome, outcome
from traffic3d_core.perception.observation import Sight
from traffic3d_core.temporal.tracker import Tracker


@dataclass(frozen=True)
class BagToBag:
    """What to make of frames that follow each other."""

    tracking: bool = True
    """Give the road users of a bag or a video stable ids, filtered poses and velocities."""
    topics: tuple[str, ...] = ("scene_graph", "detections", "points", "meshes", "markers", "overlay")
    """Of the node's, those to write for a bag. The others are obstacles, free_ground, labels, depth and camera_info."""

    def __post_init__(self) -> None:
        if unknown := [name for name in self.topics if name not in OUTPUTS]:
            raise Traffic3DError(f"there is no topic {unknown[0]}; there are {', '.join(OUTPUTS)}")

    def __call__(self, job: Job, advance: Callable[[int], None]) -> Outcome:
        """Process every frame in order. `advance` is called after each, with the number that there are."""
        if job.is_finished(repr(self)):
            return Outcome(f"{job.bag}: already done, in {job.folder}")
        pipeline, tracker, ground_frame = pipeline_for_lanes(job.config), Tracker(), GroundFrame(new, VIEW_FRAME)
        frames = 0
        causes: list[str] = []
        unplaced: list[str] = []

        def look(image: BagImage) -> tuple[int, CameraFrame, Sight]:
            frame = image.decode()
            return image.record.time_ns, frame, pipeline.look(frame.rgb, frame.camera)

        def tracked() -> Iterator[tuple[int, CameraFrame, Sight, Array | None]]:
            for future in in_lanes(look, images):
                try:
                    time_ns, frame, sight = future.result()
                except Traffic3DError as error:
                    causes.append(str(error))
                    advance(len(images))
                else:
                    pose = images.ego.odom_from_camera(frame.header, job.camera.mount_pose)
                    if self.tracking:
                        unplaced.extend([images.ego.missing] if pose is None and images.ego.has_odometry else [])
                        sight = tracker.update(sight, stamp_ns(frame.header) / 1e9, pose)
                    yield time_ns, frame, sight, pose

        def encode(
            seen: tuple[int, CameraFrame, Sight, Array | None],
        ) -> tuple[int, Result, list[tuple[str, Serialised]]]:
            time_ns, frame, sight, pose = seen
            result = Result(new, frame.header, frame.rgb, pipeline.describe(sight), frame.position)
            built = {name: OUTPUTS[name].build(result) for name in OUTPUTS if name in self.topics}
            messages = [(f"/traffic3d/{name}", serialize(message)) for name, message in built.items() if message]
            if pose is not None and "points" in built:
                header = header_message(new, stamp_ns(frame.header), images.ego.frame_id)
                placed = odometry_message(new, header, result.header.frame_id, pose)
                messages.insert(0, (CAMERA_POSE_TOPIC, serialize(placed)))
            return time_ns, result, messages

        with Bag(job.bag) as bag:
            images = BagCamera(bag, job.camera, with_odometry=True)
            with job.producing(repr(self)) as folder, BagWriter(folder) as writer:
                for future in in_lanes(encode, tracked(), lanes=1):
                    time_ns, result, messages = future.result()
                    writer.write(
                        time_ns,
                        [("/tf", serialize(ground_frame.message(result.header, result.scene.ground))), *messages],
                    )
                    frames += 1
                    advance(len(images))
                relative = (
                    f"{job.bag}: velocity is relative in {len(unplaced)} frames, because {unplaced[0]}"
                    if unplaced
                    else ""
                )
                return outcome(
                    job, frames, causes, bag.damage, (relative or images.no_odometry) if self.tracking else ""
                )
