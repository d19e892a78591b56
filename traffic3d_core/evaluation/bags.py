"""Scoring bags, one job each."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import msgspec

from traffic3d_core.datasets.frame import Frame
from traffic3d_core.datasets.recorded import recorded_frames
from traffic3d_core.evaluation.accuracy import Scores, score_frames
from traffic3d_core.evaluation.metrics import summarise
from traffic3d_core.evaluation.pixels import CITYSCAPES
from traffic3d_core.evaluation.report import write_report
from traffic3d_core.io.bags.camera import BagCamera
from traffic3d_core.io.bags.reader import Bag, bag_name
from traffic3d_core.offline.results import Job, Outcome, outcome
from traffic3d_core.pipeline import Pipeline

_SCORES = "scores.msgpack"


@dataclass(frozen=True)
class BagScorer:
    """Which topics hold the truth, in a bag that has several of a kind."""

    lidar_topic: str | None = None
    """A PointCloud2."""
    truth_topic: str | None = None
    """A SceneGraph of labelled boxes."""

    def __call__(self, job: Job, advance: Callable[[int], None]) -> Outcome:
        """Leave the bag's own report, and its frames' scores, in the job's folder."""
        if job.is_finished(repr(self)):
            return Outcome(f"{job.bag}: already done, in {job.folder}")
        causes: list[str] = []

        def frames(images: BagCamera) -> Iterator[Frame]:
            for frame in recorded_frames(images, self.lidar_topic, self.truth_topic, causes):
                yield replace(frame, name=f"{bag_name(job.bag)}: {frame.name}")
                advance(len(images))

        with Bag(job.bag) as bag, job.producing(repr(self)) as folder:
            recorded = frames(BagCamera(bag, job.camera))
            scores = score_frames(Pipeline(job.config), recorded, CITYSCAPES, sequence_of=lambda _: str(job.bag))
            causes += scores.skipped
            done = outcome(job, len(scores.frames), causes, bag.damage)
            write_report(folder, summarise(bag_name(job.bag), scores, job.config), scores.worst)
            (folder / _SCORES).write_bytes(msgspec.msgpack.encode(scores))
        return done


def read_scores(job: Job) -> Scores:
    """Of a finished job."""
    return msgspec.msgpack.decode((job.folder / _SCORES).read_bytes(), type=Scores)
