import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from traffic3d_core import Camera
from traffic3d_core import classes as c
from traffic3d_core.cli.main import main
from traffic3d_core.geometry.poses import rigid
from traffic3d_core.io.files import claimed
from traffic3d_core.io.video import read_video
from traffic3d_core.scene import Motions
from traffic3d_core.simulation.approach import approach
from traffic3d_core.temporal.following import Follower


@pytest.fixture(autouse=True)
def in_folder(image_file, monkeypatch):
    monkeypatch.chdir(image_file.parent)


def write_video(name, images, rate_hz=5):
    with av.open(str(Path(name).absolute()), "w") as file:
        stream = file.add_stream("libx264", rate_hz, {"preset": "ultrafast", "crf": "15"})
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        for frame in [av.VideoFrame.from_ndarray(rgb, format="rgb24") for rgb in images] + [None]:
            file.mux(stream.encode(frame))


def table(path):
    with Path(path).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def names():
    return sorted(path.name for path in Path("out").iterdir())


def test_an_approach_gives_its_time_to_collision_and_a_video_with_the_same_times():
    times_s = np.arange(6) / 5
    write_video("=1+1 Köln.mp4", list(approach(900, Camera.from_fov(640, 360, 60), 5, 3.5, times_s)))
    main(["run", "=1+1 Köln.mp4", "--fov", "60", "--out", "out", "--no-frame-files"])
    assert names() == ["=1+1 Köln.overlay.mp4", "=1+1 Köln.tracks.csv"]
    ahead = [row for row in table("out/=1+1 Köln.tracks.csv") if row["gap_m"]]
    assert [float(row["time_s"]) for row in ahead] == times_s.tolist()
    assert float(ahead[-1]["time_to_collision_s"]) == pytest.approx(2.5, rel=0.15)
    assert float(ahead[-1]["gap_m"]) == pytest.approx(12.5, rel=0.3)
    assert ahead[0]["source"] == "'=1+1 Köln.mp4"
    frames = [(frame.time_s, frame.rgb.shape) for frame in read_video(Path("out/=1+1 Köln.overlay.mp4"))]
    assert frames == [(time_s, (480, 640 + 480, 3)) for time_s in times_s]


@pytest.mark.parametrize(("curvature", "looks_back", "lead"), [(0, False, 0), (0.015, False, 1), (0, True, None)])
def test_our_path_follows_our_own_motion(scene, shot, curvature, looks_back, lead):
    ground = scene.ground_frame
    users = replace(
        scene.primitives[:2],
        label=np.full(2, c.CAR),
        center=ground.to_camera(np.array([[22, 0, 0.75], [20, 3, 0.75]])),
        size=np.tile([4, 1.8, 1.5], (2, 1)),
        rotation=ground.rotations(np.zeros(2)),
    )
    follower = Follower()
    for time_s in (0, 0.3, 0.6):
        turn = 10 * time_s * curvature
        position = 10 * time_s * np.array([np.cos(turn / 2), np.sin(turn / 2), 0])
        pose = rigid(Rotation.from_euler("z", turn + np.pi * looks_back).as_matrix(), position) @ ground.pose
        following = follower.update(shot.rgb, replace(scene, primitives=users, time_s=time_s, odom_from_camera=pose))
    assert (following.lead_id, following.ego_speed_mps) == (lead, pytest.approx(10, rel=0.01))
    if lead == 0:
        assert (following.gap_m, following.headway_s) == pytest.approx((20, 2), rel=0.01)


@pytest.mark.parametrize(("speed_mps", "lead"), [(0, None), (9, 1000)])
def test_a_far_car_at_the_edge_of_our_path_counts_only_if_it_drives(scene, shot, speed_mps, lead):
    ground = scene.ground_frame
    car = replace(scene.primitives[:1], label=np.array([c.CAR]), center=ground.to_camera(np.array([[42, 1.2, 0.75]])))
    velocity = speed_mps * ground.camera_from_ground.T[:1]
    motions = Motions(np.array([1000]), velocity, np.eye(3)[None], "over_ground")
    assert Follower().update(shot.rgb, replace(scene, primitives=car, motions=motions, time_s=0)).lead_id == lead


def test_a_rerun_leaves_no_stale_file_and_takes_nothing_else(shot, refusal):
    write_video("drive.mp4", [shot.rgb] * 3)
    shutil.copy("street.png", "drive_240101.png")
    main(["run", "drive_240101.png", "--fov", "75", "--out", "out"])
    main(["run", "drive.mp4", "--fov", "75", "--out", "out"])
    assert json.loads(Path("out/drive_000002.json").read_text())["time_s"] == 0.4
    write_video("drive.mp4", [shot.rgb])
    main(["run", "drive.mp4", "drive.mp4", "--fov", "75", "--out", "out", "--no-picture"])
    still = ["drive_240101.json", "drive_240101.overlay.jpg", "drive_240101.ply"]
    assert names() == ["drive.tracks.csv", "drive_000000.json", "drive_000000.ply", *still]
    with claimed(Path("out/drive")):
        assert "another run is writing" in refusal("run drive.mp4 --fov 75 --out out")


@pytest.mark.parametrize(
    "name", ["street.json", "street.overlay.jpg", "drive_000001.json", "drive.tracks.csv", "drive.overlay.mp4"]
)
def test_a_users_file_of_a_results_name_survives(shot, refusal, name):
    write_video("drive.mp4", [shot.rgb] * 2)
    Path("out").mkdir()
    Path("out", name).write_text(mine := '{"format_version": 1, "notes": "mine"}')
    assert name in refusal(f"run {'street.png' if 'street' in name else 'drive.mp4'} --fov 75 --out out")
    assert (names(), Path("out", name).read_text()) == ([name], mine)


def test_a_bag_gets_a_table_and_its_result_is_safe_from_other_runs(drive_bag, shot, refusal):
    command = f"run {drive_bag} --out out --topics scene_graph"
    main(command.split())
    last = [row for row in table("out/drive.tracks.csv") if row["gap_m"]][-1]
    assert (last["velocity_kind"], float(last["ego_speed_mps"])) == ("over_ground", pytest.approx(8, abs=0.1))
    assert float(last["headway_s"]) == pytest.approx(float(last["gap_m"]) / 8, abs=0.05)
    assert len(list(read_video(Path("out/drive.overlay.mp4")))) == 4

    write_video("drive.mp4", [shot.rgb])
    assert "drive.tracks.csv exists" in refusal("run drive.mp4 --fov 75 --out out")
    assert "not a Traffic3D result of this kind" in refusal(f"eval bag {drive_bag} --out out --overwrite")
    with claimed(Path("out/drive_traffic3d")):
        assert "another run is writing" in refusal(f"{command} --overwrite")
    Path("out/drive_traffic3d/notes.txt").touch()
    main(f"{command} --overwrite --no-picture".split())
    assert Path("out/drive_traffic3d/notes.txt").exists()
    assert names() == ["drive.tracks.csv", "drive_traffic3d"]
