"""The world's figures.

scripts/with-env python benchmarks/world.py simulated        # road users on a simulated rig of six
scripts/with-env python benchmarks/world.py rigs RIGS_ROOT   # the same on real rigs, with a picture of each
scripts/with-env python benchmarks/world.py drive KITTI_TRACKING_ROOT 0001   # the grid and the map against LiDAR
scripts/with-env python benchmarks/world.py speed
scripts/with-env python benchmarks/world.py memory
"""

from __future__ import annotations

import json
import time
import tracemalloc
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import combinations, islice, pairwise
from pathlib import Path

import cv2
import numpy as np
import tyro
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from traffic3d_core import Camera, PipelineConfig, Stream, World
from traffic3d_core import classes as c
from traffic3d_core.arrays import Array
from traffic3d_core.datasets.drives import Moment, tracking_moments
from traffic3d_core.datasets.frame import pixels_in_view
from traffic3d_core.evaluation.planner import cells_in_view
from traffic3d_core.frame import StampedFrame
from traffic3d_core.geometry import boxes
from traffic3d_core.geometry.poses import rigid
from traffic3d_core.io.images import encode_image, read_image
from traffic3d_core.scene import Motions, Primitives
from traffic3d_core.simulation.drives import drive_street, make_rig, rig_drive, simulated_drive
from traffic3d_core.world.evidence import Evidence
from traffic3d_core.world.grid import FREE, OCCUPIED

Seen = tuple[Moment, Evidence]
_RANGE_M, _MAP_RANGE_M, _MATCH_M = 40.0, 20.0, 0.5


def _moved(pose: Array, xyz: Array) -> Array:
    return xyz @ pose[:3, :3].T + pose[:3, 3]


def _frame(moment: Moment) -> StampedFrame:
    motion = moment.motion
    pose = rigid(Rotation.from_quat(motion.orientation_xyzw).as_matrix(), motion.position) @ motion.base_from_camera
    return StampedFrame(moment.frame.image(), moment.frame.camera, moment.time_ns / 1e9, moment.camera, pose)


def seen_by_streams(moments: Iterable[Moment]) -> Iterator[Seen]:
    """Each camera's frames through a `Stream` of its own, with odometry."""
    networks = Stream(config := PipelineConfig(threads=1)).pipeline.networks
    streams = defaultdict(lambda: Stream(config, networks))
    return ((moment, Evidence.of(streams[moment.camera].process(_frame(moment)))) for moment in moments)


def _detected(moment: Moment, evidence: Evidence) -> Iterator[tuple[int, Array, int]]:
    """Each true vehicle in range that the camera detects: its track, its centre in base_link, and our row."""
    truth = moment.frame.objects
    truth = truth[c.IS_VEHICLE[truth.label] & (np.linalg.norm(truth.center, axis=1) < _RANGE_M)]
    slopes = moment.frame.camera.rays(truth.box_2d.reshape(-1, 2, 2))[..., :2].reshape(-1, 4)
    iou = boxes.ious(slopes, evidence.users.box_2d) * c.IS_VEHICLE[evidence.users.label]
    for true, row in zip(*linear_sum_assignment(iou, maximize=True), strict=True):
        if iou[true, row] >= 0.5 and truth.occlusion[true] < 2:  # or it may be the box of the one that hides it
            yield truth.track[true], _moved(moment.motion.base_from_camera, truth.center[true]), row


def score_road_users(drives: Iterable[list[Seen]]) -> dict[str, str]:
    """Of drives whose cameras fire together."""
    twice, merged, kept, errors = [], [], [], []
    for drive in drives:
        mounts = {moment.camera: moment.motion.base_from_camera for moment, _ in drive}
        world, alone = World(mounts), defaultdict(list)
        for start in range(0, len(drive), len(mounts)):
            views = defaultdict(list)
            for moment, evidence in drive[start : start + len(mounts)]:
                world.add(moment.camera, evidence)
            nodes = {node.id: node for node in world.scene().nodes}
            for moment, evidence in drive[start : start + len(mounts)]:
                mount = mounts[moment.camera]
                for track, center, row in _detected(moment, evidence):
                    if (node := nodes.get(world.id_of(moment.camera, int(evidence.motions.id[row])))) is None:
                        continue
                    own = _moved(mount, evidence.users.center[row])
                    views[track].append((np.linalg.norm(center - mount[:3, 3]), moment.camera, node, center, own))
            ids = [{view[2].id for view in found} for found in views.values()]
            merged += [any(one & other for other in ids if other is not one) for one in ids]
            for track, found in views.items():
                _, name, node, center, own = min(found, key=lambda view: view[0])
                if len(found) == 1:
                    alone[track].append((start / len(mounts), name, node.id))
                    continue
                twice.append(len({view[2].id for view in found}) > 1)
                errors.append([np.linalg.norm((at - center)[:2]) for at in (node.center, own)])
        for sightings in alone.values():
            kept += [a[2] == b[2] for a, b in pairwise(sightings) if a[1] != b[1] and b[0] - a[0] < 30]
    (fused, nearer), means = np.median(errors, axis=0), np.mean(errors, axis=0)
    return {
        "detected in two views, and reported twice": f"{np.mean(twice):.1%} of {len(twice)}",
        "merged with another vehicle": f"{np.mean(merged):.1%} of {len(merged)}",
        "ids kept from camera to camera": f"{np.mean(kept):.1%} of {len(kept)}",
        "median centre error in two views": f"{fused:.2f} m, and {nearer:.2f} m by the nearer camera",
        "mean": f"{means[0]:.2f} m, and {means[1]:.2f} m",
    }


def with_true_boxes(moment: Moment, evidence: Evidence) -> Evidence:
    """As from a detector that misses only what is mostly hidden, and a tracker that knows no velocity."""
    truth, camera = moment.frame.objects, zlib.crc32(moment.camera.encode())
    truth = truth[(truth.occlusion < 2) & (np.linalg.norm(truth.center, axis=1) < 1.5 * _RANGE_M)]
    lasting = [np.random.default_rng((camera, track)).normal(1, 0.08) for track in truth.track]
    center = truth.center * np.random.default_rng((camera, moment.time_ns)).normal(lasting, 0.03)[:, None]
    covariance, count = 0.085**2 * center[:, :, None] * center[:, None] + 0.01 * np.eye(3), len(truth)
    slopes = moment.frame.camera.rays(truth.box_2d.reshape(-1, 2, 2))[..., :2].reshape(-1, 4)
    users = Primitives(truth.label, np.ones(count), center, truth.size, truth.rotation, covariance, slopes)
    motions = Motions(truth.track, np.zeros((count, 3)), np.tile(100 * np.eye(3), (count, 1, 1)), "over_ground")
    return replace(evidence, users=users, motions=motions)


def simulated(seeds: tuple[int, ...] = (31,), frames: int = 50) -> None:
    """Road users on a simulated rig of six cameras."""
    drives = (seen_by_streams(rig_drive(drive_street(seed, frames), frames, make_rig("six"))) for seed in seeds)
    seen = list(map(list, drives))
    _show(score_road_users(seen))
    print("with true boxes in place of the network's, their ranges off by 8% for each camera and 3% for each frame:")
    _show(score_road_users([[(moment, with_true_boxes(moment, each)) for moment, each in drive] for drive in seen]))


def rigs(root: Path, /, out: Path = Path("out")) -> None:
    """Draws each real rig's pictures with the world's ids on its vehicles, so that doubles can be counted by eye."""
    out.mkdir(exist_ok=True)
    networks = Stream(config := PipelineConfig(threads=1)).pipeline.networks
    for path in sorted(root.glob("*/rig.json")):
        cameras = json.loads(path.read_text())["cameras"]
        mounts = {name: np.array(camera.pop("base_from_camera")) for name, camera in cameras.items()}
        world, seen, tiles = World(mounts), {}, []
        for name in sorted(mounts, key=lambda name: -np.arctan2(mounts[name][1, 2], mounts[name][0, 2])):
            rgb = read_image(path.with_name(f"{name}.jpg"))
            seen[name] = rgb, Stream(config, networks)(rgb, Camera(**cameras[name]), 1.0, mounts[name])
            world.add(name, seen[name][1])
        ids = []
        for name, (rgb, scene) in seen.items():
            scale = 400 / len(rgb)
            tiles.append(cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
            vehicles = [node for node in scene.nodes if c.IS_VEHICLE[c.LABEL_NAMES.index(node.label)]]
            ids.append({world.id_of(name, node.id) for node in vehicles})
            for node in vehicles:
                (x0, y0, x1, y1), id = np.int32(np.multiply(node.box_2d, scale)).tolist(), world.id_of(name, node.id)
                colour = np.random.default_rng(id).integers(60, 256, 3).tolist()
                cv2.rectangle(tiles[-1], (x0, y0), (x1, y1), colour, 2)
                cv2.putText(tiles[-1], str(id % 100), (x0, y0 - 4), cv2.FONT_HERSHEY_SIMPLEX, 0.6, colour, 2)
        (out / f"{path.parent.name}.jpg").write_bytes(encode_image(np.hstack(tiles), ".jpg"))
        print(path.parent.name, "fused across views:", sum(len(a & b) for a, b in combinations(ids, 2)))


def _static_lidar(moment: Moment) -> Array:
    """In the picture and in range, without the labelled road users, in the optical frame."""
    xyz, truth = moment.frame.points(), moment.frame.objects
    xyz = xyz[pixels_in_view(xyz, moment.frame.camera)[2]]
    xyz = xyz[np.linalg.norm(xyz, axis=1) < _MAP_RANGE_M + 5]
    for center, size, rotation in zip(truth.center, truth.size, truth.rotation, strict=True):
        xyz = xyz[~(np.abs((xyz - center) @ rotation) < size / 2 + 0.15).all(axis=1)]
    return xyz


def score_drive(drive: Iterable[Seen]) -> dict[str, str]:
    """The grid at each frame that has a scan, and the map at the end."""
    world, states, scans, poses = None, defaultdict(list), [], []
    for moment, evidence in drive:
        world = world or World({"camera": moment.motion.base_from_camera}, whole_map=True)
        world.add("camera", evidence)
        grid, pose = world.grid(), evidence.odom_from_camera
        if moment.frame.points and (found := cells_in_view(moment.frame.points(), moment.frame.camera)):
            for name, xy in vars(found[0]).items():
                xyz = found[1].to_camera(np.column_stack([xy, np.zeros(len(xy))]))
                states[name].append(grid.at(_moved(pose, xyz)))
            scans.append(_moved(pose, _static_lidar(moment)))
            poses.append(pose)
    standing, level = (np.concatenate(states[name]) for name in ("standing", "level"))
    ours, lidar = world.map().xyz, np.concatenate(scans)
    lidar = lidar[np.unique(np.floor(lidar / world.config.voxel_m), axis=0, return_index=True)[1]]

    def is_scanned(xyz: Array) -> Array:
        """In range, in the picture and under the LiDAR's highest beam, at some scan."""
        is_in = np.zeros(len(xyz), bool)
        for pose in poses:
            own = (xyz - pose[:3, 3]) @ pose[:3, :3]
            near = np.flatnonzero((np.linalg.norm(own, axis=1) < _MAP_RANGE_M) & (own[:, 1] > -0.035 * own[:, 2]))
            is_in[near[pixels_in_view(own[near], moment.frame.camera)[2]]] = True
        return is_in

    precision = np.mean(KDTree(lidar).query(ours[is_scanned(ours)])[0] < _MATCH_M)
    recall = np.mean(KDTree(ours).query(lidar[is_scanned(lidar)])[0] < _MATCH_M)
    return {
        "standing cells shown free; occupied": f"{np.mean(standing == FREE):.2%}; {np.mean(standing == OCCUPIED):.1%}",
        "level cells shown free; occupied": f"{np.mean(level == FREE):.1%}; {np.mean(level == OCCUPIED):.2%}",
        "the map's precision; recall": f"{precision:.3f}; {recall:.3f}, with {len(ours)} voxels and {len(scans)} scans",
        "its F-score": f"{2 * precision * recall / (precision + recall):.3f}",
    }


def drive(root: Path, sequence: str = "0001", /, frames: int = 45) -> None:
    """The grid and the map of one camera with odometry, against LiDAR."""
    _show(score_drive(seen_by_streams(islice(tracking_moments(root, sequence), frames))))


def speed(frames: int = 8, rounds: int = 3) -> None:
    """Six cameras and the world, as `traffic3d run --rig` runs them, against one camera's `Stream`."""
    from traffic3d_core.offline.rig import OverlappedRig

    rig = make_rig("six")
    shots = [(moment.camera, _frame(moment)) for moment in simulated_drive(3, frames, rig)]
    one, six, times = Stream(), OverlappedRig(PipelineConfig()), []
    for lap in range(rounds + 1):
        later = [(name, replace(frame, time_s=frame.time_s + 100 * lap)) for name, frame in shots]
        world, start_s, inside_s = World({each.name: each.base_from_camera for each in rig}), time.perf_counter(), 0.0
        for _, frame in later[:: len(rig)]:
            one.process(frame)
        middle_s = time.perf_counter()
        for name, evidence in six.evidence(later):
            inside_s -= time.thread_time()
            world.add(name, evidence)
            if world.is_due:
                world.scene().nodes, world.grid()
            inside_s += time.thread_time()
        times.append((middle_s - start_s, time.perf_counter() - middle_s, inside_s))
    one_ms, six_ms, world_ms = np.median(times[1:], axis=0) * 1000 / frames
    print(f"one camera {one_ms:.1f} ms; six and the world {six_ms:.1f} ms, or {six_ms / one_ms:.1f} times as long")
    print(f"the world's own share of that is {world_ms:.1f} ms of CPU time")


def memory(frames: int = 10, laps: int = 150) -> None:
    """What the live world holds as one simulated stretch is laid end to end."""
    stretch = list(seen_by_streams(simulated_drive(3, frames)))
    tracemalloc.start()
    world = World({"camera": stretch[0][0].motion.base_from_camera})
    for lap in range(laps):
        for _, seen in stretch:
            pose = rigid(np.eye(3), (0.8 * frames * lap, 0, 0)) @ seen.odom_from_camera
            motions = replace(seen.motions, id=seen.motions.id + 1000 * lap)
            later = replace(seen, time_s=seen.time_s + frames * lap / 10, odom_from_camera=pose, motions=motions)
            world.add("camera", later)
            world.grid()
        voxels = len(world.map())
        if lap + 1 in (laps // 10, laps):
            print(
                f"{0.8 * frames * (lap + 1):.0f} m: {tracemalloc.get_traced_memory()[0] / 1e6:.1f} MB, {voxels} voxels"
            )


def _show(figures: dict[str, str]) -> None:
    print(*(f"{name}: {value}" for name, value in figures.items()), sep="\n")


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({each.__name__: each for each in (simulated, rigs, drive, speed, memory)})
