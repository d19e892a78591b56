import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from traffic3d_core import Camera
from traffic3d_core.cli.main import main
from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.calibration_files import read_calibration
from traffic3d_core.offline.turns import find_turns

self_calibration = pytest.importorskip("traffic3d_core.offline.self_calibration")
BARREL = Camera(560, 320, 400, 400, 284, 156, (-0.15, 0, 0, 0, 0))


def drive(camera, turn_deg, frames=26):
    """Across a mottled hall, with a bonnet and a clock in view."""
    rng, rays = np.random.default_rng(0), camera.pixel_rays().astype(np.float32)
    mottle = sum(cv2.resize(rng.normal(0, 25, (n, n)), (1024, 1024), interpolation=cv2.INTER_CUBIC) for n in (48, 128))
    texture, position = np.clip(128 + mottle, 0, 255).astype(np.uint8), np.array([-3.0, 0, -5])
    low, high = np.float32([-12, -7, -12]), np.float32([12, 1.5, 12])
    for yaw in np.linspace(0, np.radians(turn_deg), frames):
        turn = Rotation.from_euler("yx", (yaw, 0.01 * np.sin(9 * yaw))).as_matrix()
        position += 8 / frames * turn[:, 2]
        ways = rays @ turn.T + 1e-9
        x, y, z = (position + ways * ((np.where(ways > 0, high, low) - position) / ways).min(2, keepdims=True)).T
        place = np.float32([x + z + 18, np.where(y > 1.49, z - x, 1.3 * y) + 18]).T * np.float32(26)
        grey = cv2.remap(texture, np.ascontiguousarray(place), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        grey[-30:] = texture[:30, : camera.width]
        yield cv2.cvtColor(cv2.putText(grey, "12:00:00", (9, 30), 0, 1, 255, 2), cv2.COLOR_GRAY2RGB)


def test_a_turn_gives_the_lens_in_a_file_that_run_reads(tmp_path, write_files):
    write_files({f"frames/{number}.png": rgb for number, rgb in enumerate(drive(BARREL, 60, 18))})
    main(["calibrate", str(tmp_path / "frames"), "--out", str(tmp_path / "new/lens.yaml")])
    found = read_calibration(tmp_path / "new/lens.yaml").camera(560, 320)
    assert (found.fx, found.fy, found.cx) == pytest.approx((400, 400, 284), rel=0.02)
    assert (found.distortion_model, found.distortion[0]) == ("plumb_bob", pytest.approx(-0.15, abs=0.02))
    assert "standard deviation" in (tmp_path / "new/lens.yaml").read_text()


def test_a_straight_drive_is_refused_and_a_users_file_is_kept(tmp_path, write_files, refusal):
    write_files({f"frames/{number}.png": rgb for number, rgb in enumerate(drive(BARREL, 0, 18))} | {"mine.yaml": "K"})
    assert "never turns" in refusal(f"calibrate {tmp_path}/frames --out {tmp_path}/lens.yaml")
    assert "is not a Traffic3D result" in refusal(f"calibrate {tmp_path}/frames --out {tmp_path}/mine.yaml")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["frames", "mine.yaml"]


def test_a_wait_at_the_lights_adds_no_frames_to_a_turn():
    frames = list(drive(BARREL.resized(280, 160), 70, 20))
    (turn,) = find_turns(frames[:10] + frames[9:10] * 30 + frames[10:], most=4)
    assert turn == [*range(10), *range(40, 50)]


@pytest.mark.parametrize(
    ("focals", "kept"), [([700], 0), ([700, 760], 0), ([700, 710], 2), ([700, 710, 1200], 2), ([400, 700, 705, 900], 0)]
)
def test_most_solutions_must_agree(focals, kept):
    fits = [self_calibration.Fit(focal, 0, 0, 0, 0, 0.5) for focal in focals]
    if kept:
        assert self_calibration.agreed(fits)[:, 0].tolist() == focals[:kept]
    else:
        with pytest.raises(Traffic3DError, match="turns a corner"):
            self_calibration.agreed(fits)
