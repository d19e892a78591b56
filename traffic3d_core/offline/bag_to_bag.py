"""A bag of images in, and a bag of the node's topics out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from traffic3d_core.errors import Traffic3DError
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.io.bags.camera import BagCamera, BagImage
from traffic3d_core.io.bags.reader import Bag
from traffic3d_core.io.bags.types import new, serialize
from traffic3d_core.io.bags.writer import BagWriter, Serialised
from traffic3d_core.io.messages.outputs import OUTPUTS, VIEW_FRAME, GroundFrame, output_header
from traffic3d_core.offline.overlap import in_lanes, pipeline_for_lanes
from traffic3d_core.offline.results import Job, Outcome, outcome


def bag_to_bag(job: Job, advance: Callable[[int], None]) -> Outcome:
    """Process every frame in order. `advance` is called after each, with the number that there are."""
    if job.is_finished("run"):
        return Outcome(f"{job.bag}: already done, in {job.folder}")
    pipeline, ground_frame = pipeline_for_lanes(job.config), GroundFrame(new, VIEW_FRAME)

    def process(image: BagImage) -> tuple[int, Any, Ground | None, dict[str, Serialised]]:
        image_header, rgb, camera = image.decode()
        header, scene = output_header(new, image_header), pipeline(rgb, camera)
        messages = {
            f"/traffic3d/{name}": serialize(build(new, header, rgb, scene)) for name, (_, build) in OUTPUTS.items()
        }
        return image.record.time_ns, header, scene.ground, messages

    with Bag(job.bag) as bag:
        images, frames, causes = BagCamera(bag, job.camera), 0, []
        with job.producing("run") as folder, BagWriter(folder) as writer:
            for future in in_lanes(process, images):
                try:
                    time_ns, header, ground, messages = future.result()
                except Traffic3DError as error:
                    causes.append(str(error))
                else:
                    writer.write(time_ns, [("/tf", serialize(ground_frame.message(header, ground))), *messages.items()])
                    frames += 1
                advance(len(images))
            return outcome(job, frames, causes, bag.damage)
