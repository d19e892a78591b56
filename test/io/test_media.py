from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from traffic3d_core import Traffic3DError
from traffic3d_core.io.calibration import Calibration, FieldOfView
from traffic3d_core.io.images import read_image
from traffic3d_core.io.inputs import find_bags, find_files
from traffic3d_core.io.video import read_video

RGB = np.zeros((48, 96, 3), np.uint8)
RGB[:24, :48] = (200, 120, 40)


def write_video(path, frames=1, prepare=lambda stream: None, title="drive"):
    with av.open(str(path), "w") as file:
        file.metadata["title"] = title
        stream = file.add_stream("libx264", 10, width=96, height=48, options={"g": "5", "preset": "ultrafast"})
        prepare(stream)
        for frame in [av.VideoFrame.from_ndarray(RGB, format="rgb24") for _ in range(frames)] + [None]:
            file.mux(stream.encode(frame))
    return path


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_a_video_is_turned_and_mirrored_as_a_player_would(tmp_path, turns, is_mirrored):
    path = write_video(tmp_path / "a.mp4", prepare=lambda s: s.set_display_rotation(90 * turns, hflip=is_mirrored))
    (frame,) = read_video(path)
    expected = np.rot90(RGB, turns)[:, :: -1 if is_mirrored else 1]
    assert np.abs(frame.rgb - expected.astype(int)).mean() < 4


def test_pixels_are_made_square_and_either_calibration_fits(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    (frame,) = read_video(write_video(tmp_path / "a.mp4", prepare=widen))
    assert frame.rgb.shape == (48, 128, 3)
    stored, shown = (75, 0, 47.5, 0, 100, 23.5, 0, 0, 1), (100, 0, 63.5, 0, 100, 23.5, 0, 0, 1)
    for size, k in (((96, 48), stored), ((128, 48), shown), (None, stored), (None, shown)):
        np.testing.assert_allclose(frame.camera(Calibration("front", size, k)).matrix.ravel(), shown)
    assert frame.camera(FieldOfView(90)).fy == pytest.approx(64)


def test_a_bad_packet_costs_one_frame_and_a_foreign_tag_nothing(tmp_path, caplog):
    path = write_video(tmp_path / "a.mov", 12, title="Hauptstra_e")
    with av.open(str(path)) as file:
        at, size = [(packet.pos, packet.size) for packet in file.demux(video=0)][3]
    data = bytearray(path.read_bytes().replace(b"Hauptstra_e", "Hauptstraße".encode("latin-1")))
    data[at : at + size] = bytes(size)
    path.write_bytes(data)
    assert [(frame.number, frame.time_s) for frame in read_video(path)] == [(n, n / 10) for n in range(12) if n != 3]
    assert "1 of 12 frames are left out" in caplog.text


@pytest.mark.parametrize("name", ["a.ts", "a.h264", "a.mkv"])
def test_time_starts_at_zero_and_advances_even_in_joined_clips(tmp_path, name):
    path = write_video(tmp_path / name, 3)
    path.write_bytes(path.read_bytes() * (1 if name == "a.mkv" else 2))
    times_s = [frame.time_s for frame in read_video(path)]
    np.testing.assert_allclose(times_s, np.arange(3 if name == "a.mkv" else 6) / 10)


@pytest.mark.parametrize("is_grey", [False, True])
@pytest.mark.parametrize(
    ("suffix", "kind", "scale"),
    [
        *((suffix, np.uint16, scale) for suffix in (".png", ".tiff", ".pnm") for scale in (4, 16, 256)),
        *((suffix, np.float32, scale) for suffix in (".tiff", ".pfm") for scale in (1 / 255, 1)),
    ],
)
def test_deep_and_float_images_are_not_black(tmp_path, suffix, kind, scale, is_grey):
    rgb = RGB[..., [0, 0, 0]] if is_grey else RGB
    cv2.imwrite(str(path := tmp_path / f"a{suffix}"), (rgb[..., 0] if is_grey else rgb[..., ::-1]).astype(kind) * scale)
    np.testing.assert_allclose(read_image(path), rgb.astype(int), atol=1)


def test_a_folders_media_is_read_or_named(tmp_path, caplog):
    (tmp_path / "DCIM/100").mkdir(parents=True)
    (tmp_path / "notes").mkdir()
    for name in ("a.MTS", "a.jpg", "b.3gp", "c.HEIC", "a.overlay.mp4", "front.yaml", "DCIM/100/d.jpg", "notes/day.txt"):
        (tmp_path / name).touch()
    assert [path.name for path in find_files(find_bags([tmp_path])[1])] == ["a.MTS", "a.jpg", "b.3gp"]
    assert "left out DCIM/, c.HEIC." in caplog.text


def test_a_file_that_is_no_picture_is_refused(tmp_path):
    (tmp_path / "a.png").write_bytes(b"")
    with pytest.raises(Traffic3DError, match="no known image format"):
        read_image(tmp_path / "a.png")
