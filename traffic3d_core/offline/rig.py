"""`traffic3d run --rig`: all the cameras of a bag, or one video, into one world."""

from __future__ import annotations

import heapq
import posixpath
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path
from typing import Any, TypeVar

from traffic3d_core.config import PipelineConfig
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.frame import StampedFrame
from traffic3d_core.io.bags.camera import BagCamera, BagImage, find_image_topic, image_topics
from traffic3d_core.io.bags.reader import Bag, bag_name
from traffic3d_core.io.bags.types import new, serialize
from traffic3d_core.io.bags.writer import BagWriter, Serialised
from traffic3d_core.io.calibration_files import CameraOptions
from traffic3d_core.io.files import check_replaceable, write_whole
from traffic3d_core.io.inputs import is_image, read_frames
from traffic3d_core.io.messages.outputs import OUTPUTS, Result
from traffic3d_core.io.messages.rig_frames import RigFrames
from traffic3d_core.io.messages.transforms import stamp_ns
from traffic3d_core.io.messages.world import WORLD_OUTPUTS, WORLD_TOPICS, WorldResult
from traffic3d_core.io.ply import MAP_COMMENT, encode_map_ply
from traffic3d_core.offline.overlap import OverlappedStream, in_threads
from traffic3d_core.offline.results import Job, Outcome, outcome
from traffic3d_core.outputs.dense import SourcePictures
from traffic3d_core.perception.health import OK
from traffic3d_core.perception.observation import Observation
from traffic3d_core.stream import Stream
from traffic3d_core.world.evidence import Evidence
from traffic3d_core.world.world import World

T = TypeVar("T")
_EACH_ROUND = ("scene_graph", "detections", "grid", "pose", "markers")
_UNDER_THE_CAMERA = (0.0, 0.0, 0.0)
_MAP_SUFFIX = ".map.ply"
_READ_AHEAD = 2
_Outcome = tuple[Observation, Evidence] | Traffic3DError


class OverlappedRig:
    """A stream for each camera. They share the networks, and several frames are worked on at once."""

    def __init__(self, config: PipelineConfig) -> None:
        self.pipeline = OverlappedStream(config).pipeline
        self._streams: dict[str, Stream] = defaultdict(lambda: Stream(self.pipeline.config, self.pipeline.networks))

    def run(
        self,
        items: Iterable[tuple[str, T]],
        decode: Callable[[T], StampedFrame],
        locate: Callable[[str, Any], StampedFrame] = lambda _, frame: frame,
    ) -> Iterator[tuple[str, T, _Outcome]]:
        """Each camera's item, in order, with what its stream made of it or the reason that it made nothing."""

        def observe(named: tuple[str, T]) -> tuple[str, T, Observation | Traffic3DError]:
            try:
                return *named, self.pipeline.observe(decode(named[1]))
            except Traffic3DError as error:
                return *named, error

        # Each stream has a thread of its own, so it keeps its order while the others work too.
        pending: deque[tuple[str, T, Future[_Outcome]]] = deque()
        with ExitStack() as stack:
            threads: dict[str, Executor] = defaultdict(lambda: stack.enter_context(ThreadPoolExecutor(1)))
            for name, item, seen in map(Future.result, in_threads(observe, items)):
                seen = replace(seen, frame=locate(name, seen.frame)) if isinstance(seen, Observation) else seen
                pending.append((name, item, threads[name].submit(_update, self._streams[name], seen)))
                if len(pending) > _READ_AHEAD:
                    name, item, future = pending.popleft()
                    yield name, item, future.result()
            yield from ((name, item, future.result()) for name, item, future in pending)

    def evidence(self, frames: Iterable[tuple[str, StampedFrame]]) -> Iterator[tuple[str, Evidence]]:
        """Of frames that are already decoded."""
        for name, _, result in self.run(frames, lambda frame: frame):
            if isinstance(result, Traffic3DError):
                raise result
            yield name, result[1]


def _update(stream: Stream, seen: Observation | Traffic3DError) -> _Outcome:
    if isinstance(seen, Traffic3DError):
        return seen
    return (seen := stream.update(seen)), Evidence.of_pictures(SourcePictures(seen))


@dataclass(frozen=True)
class RigToBag:
    """A bag of the world's topics, and the whole map beside it."""

    topics: tuple[str, ...] = ()
    """Each camera's own, to write as well."""

    def __call__(self, job: Job, advance: Callable[[int], None]) -> Outcome:
        """Process every frame in the order of recording. `advance` is called after each, with their number."""
        ply = job.out / f"{bag_name(job.bag)}{_MAP_SUFFIX}"
        if job.is_finished(repr(self), [ply]):
            return Outcome(f"{job.bag}: already done, in {job.folder}")
        with Bag(job.bag) as bag:
            drive = _Drive(bag, job.camera, OverlappedRig(job.config), self.topics)
            with job.producing(repr(self), {ply: MAP_COMMENT.encode()}) as folder, BagWriter(folder) as writer:
                for time_ns, messages in drive.messages(advance):
                    writer.write(time_ns, messages)
                done = outcome(job, drive.frames, drive.causes, bag.damage, *drive.notes())
                writer.write(time_ns, drive.world_messages(("map",)))
                (folder / ply.name).write_bytes(encode_map_ply(drive.world.map()))
                return done


class _Drive:
    """One pass over a bag."""

    def __init__(self, bag: Bag, options: CameraOptions, rig: OverlappedRig, topics: tuple[str, ...]) -> None:
        names = [] if options.image_topic else image_topics(bag)
        names = names or [find_image_topic(bag, options.image_topic)]
        if len(names) > 1 and (options.mount_pose or options.camera_info_topic):
            raise Traffic3DError(f"{bag.path} has several cameras, so --mount-pose and --camera-info-topic fit none")
        self._cameras = {name: BagCamera(bag, replace(options, image_topic=name), with_odometry=True) for name in names}
        self._bag, self._options, self._rig, self._topics = bag, options, rig, topics
        self._first, self._tree = self._cameras[names[0]], RigFrames()
        self.world, self.frames, self.causes = World({}, whole_map=True), 0, list[str]()
        self._newest_ns, self._guessed, self._faults = 0, "", Counter[tuple[str, str]]()

    def messages(self, advance: Callable[[int], None]) -> Iterator[tuple[int, list[tuple[str, Serialised]]]]:
        """What to write, with its time of recording."""
        bag, total = self._bag, sum(map(len, self._cameras.values()))
        links = []
        for static in bag.records(["/tf_static"]):
            with suppress(Traffic3DError):
                self._tree.add_transforms(message := bag.decode(static))
                links += message.transforms
        pending = [("/tf_static", serialize(new("tf2_msgs/TFMessage", transforms=links)))] if links else []
        odometry = bag.records([self._first.ego.topic])
        record, time_ns = next(odometry, None), 0
        streams = (zip(repeat(name), images) for name, images in self._cameras.items())
        images = heapq.merge(*streams, key=lambda named: named[1].record.time_ns)
        for name, image, seen in self._rig.run(images, BagImage.decode, self._locate):
            advance(total)
            time_ns = image.record.time_ns
            while record and record.time_ns <= time_ns:
                with suppress(Traffic3DError):
                    yield record.time_ns, [*pending, (record.topic, (record.kind, memoryview(bag.as_cdr(record))))]
                    pending = []
                record = next(odometry, None)
            try:
                if isinstance(seen, Traffic3DError):
                    raise seen
                pending += self._add(name, *seen)
            except Traffic3DError as error:
                self.causes.append(f"{name}: {error}")
                continue
            is_due = self.world.is_due and (self.frames >= len(self._cameras))
            yield time_ns, pending + (self.world_messages(_EACH_ROUND) if is_due else [])
            pending = []

    def _locate(self, name: str, frame: Any) -> StampedFrame:
        return self._cameras[name].ego.locate(frame, self._options.mount_pose)

    def _add(self, name: str, seen: Observation, evidence: Evidence) -> list[tuple[str, Serialised]]:
        frame: Any = seen.frame
        if (ego := self._cameras[name].ego).has_odometry:
            self._tree.odom_frame, self._tree.odometry_child = ego.frame_id, ego.base_frame
        try:
            mount = self._tree.mount(frame.frame_id, frame.position, self._options.mount_pose)
        except Traffic3DError as error:
            if len(self._cameras) > 1 or ego.topic:
                raise
            mount, self._guessed = _UNDER_THE_CAMERA, f"{error}: it is taken to be on the road under the camera"
        self.world.mount(name, mount)
        self.world.add(name, evidence)
        self.frames += 1
        self._newest_ns = stamp_ns(frame.header) if self.world.time_s == frame.time_s else self._newest_ns
        if not self._topics:
            return []
        result = Result(new, frame.header, frame.rgb, self._rig.pipeline.describe(seen), frame.position)
        folder = posixpath.dirname(name.removesuffix("/compressed")) if len(self._cameras) > 1 else ""
        built = {posixpath.join("/", folder, "traffic3d", each): OUTPUTS[each].build(result) for each in self._topics}
        return [(topic, serialize(message)) for topic, message in built.items() if message]

    def world_messages(self, names: Iterable[str]) -> list[tuple[str, Serialised]]:
        """These outputs, after the transform that they need."""
        result = WorldResult(new, self.world, self._tree, self._newest_ns)
        self._faults.update(pair for pair in self.world.health.items() if pair[1] != OK)
        built = {"/tf": self._tree.tf_message(new, self._newest_ns, self.world.scene().odom_from_base)}
        built |= {f"/{WORLD_TOPICS}/{name}": WORLD_OUTPUTS[name].build(result) for name in names}
        return [(topic, serialize(message)) for topic, message in built.items()]

    def notes(self) -> list[str]:
        """What the user should know of the result."""
        notes = [f"{name} was {health} in {count} results" for (name, health), count in self._faults.items()]
        if not self.world.trajectory.has_had_odometry and (self._first.ego.topic or self._first.no_odometry):
            notes.append(f"its odometry was not used: {self._first.no_odometry or self._first.ego.missing}")
        return [f"{self._bag.path}: {note}" for note in (self._guessed, *notes) if note]


def video_to_map(path: Path, out: Path, options: CameraOptions, config: PipelineConfig) -> Iterator[None]:
    """Writes `<stem>.map.ply`, placed by the motion that the camera measures. Yields after each frame."""
    if is_image(path):
        raise Traffic3DError(f"{path} is a still, and --rig needs a bag or a video")
    check_replaceable(ply := out / f"{path.stem}{_MAP_SUFFIX}", MAP_COMMENT.encode())
    world = World({path.stem: options.mount_pose or _UNDER_THE_CAMERA}, whole_map=True)
    for name, evidence in OverlappedRig(config).evidence(zip(repeat(path.stem), read_frames(path, options))):
        world.add(name, evidence)
        yield
    if not len(voxels := world.map()):
        raise Traffic3DError(f"{path} gives no map: the camera must move, and motion must be on")
    out.mkdir(parents=True, exist_ok=True)
    write_whole(ply, encode_map_ply(voxels))
