from functools import partial

import numpy as np
import pytest

from traffic3d_core import classes as c
from traffic3d_core.models import layout
from traffic3d_core.perception.detect import detect as detect_with
from traffic3d_core.perception.ground import estimate_ground
from traffic3d_core.perception.lift import lift
from traffic3d_core.perception.tuning import TUNING_OF_FORMATS_1_TO_3

detect = partial(detect_with, tuning=TUNING_OF_FORMATS_1_TO_3)


@pytest.fixture
def road(camera):
    """Labels and depth of an empty road, 1.6 m below the camera."""
    drop = np.broadcast_to((np.arange(camera.height)[:, None] - camera.cy) / camera.fy, (camera.height, camera.width))
    return np.where(drop > 0, c.ROAD, c.SKY).astype(np.uint8), (1.6 / np.maximum(drop, 1e-3)).astype(np.float32)


def paint(road, label, box, depth_m):
    x0, y0, x1, y1 = box
    road[0][y0:y1, x0:x1], road[1][y0:y1, x0:x1] = label, depth_m


def announce(maps, label, box_list, heading=0.0):
    """Make the cells in the middle of each box describe it."""
    y, x = (np.indices(maps.objects.shape[1:]) + 0.5) * layout.OBJECT_CELL_PX - 0.5
    for x0, y0, x1, y1 in box_list:
        offset = np.maximum(np.abs(x - (x0 + x1) / 2) / (x1 - x0), np.abs(y - (y0 + y1) / 2) / (y1 - y0))
        is_near = offset <= max(0.2, offset.min())
        maps.objects[layout.HEAT, is_near] = 2.2 - 5 * (offset[is_near] - offset.min())
        maps.objects[layout.SIDES, is_near] = np.log(np.stack([x - x0, y - y0, x1 - x, y1 - y])[:, is_near].clip(0.1))
    maps.objects[layout.HEADING] = np.array([f(n * heading) for n in (1, 2) for f in (np.cos, np.sin)])[:, None, None]
    maps.objects[layout.CLASS] = np.eye(8)[label - c.OBJECTS[0]][:, None, None]


@pytest.mark.parametrize("heading", [0.3, 2.0, -2.9])
def test_touching_cars_decode_as_they_were_encoded(road, camera, perfect_maps, heading):
    cars = [[300, 190, 391, 271], [391, 190, 482, 271]]
    paint(road, c.CAR, (300, 190, 482, 271), 10)
    maps = perfect_maps(*road, camera)
    announce(maps, c.CAR, cars, heading)
    found = detect(maps, 0.3)
    np.testing.assert_allclose(sorted(found.box_2d.tolist()), cars, atol=0.1)
    np.testing.assert_allclose(np.exp(1j * found.heading), np.exp(1j * heading), atol=1e-4)
    np.testing.assert_allclose(found.depth_m, 10, rtol=0.01)


@pytest.mark.parametrize(
    ("label", "box", "depth_m"),
    [
        (c.CAR, (360, 190, 460, 272), 10),
        (c.PERSON, (600, 180, 618, 236), 17),
        (c.TRUCK, (0, 0, 832, 384), 1.5),
        (c.CAR, (620, 270, 832, 384), 3),
        (c.CAR, (200, 200, 630, 384), 2),
    ],
    ids=["ahead", "person", "filling the picture", "a nose in the corner", "bumper to bumper"],
)
def test_a_near_patch_that_no_detection_explains_becomes_a_node(road, camera, perfect_maps, label, box, depth_m):
    paint(road, label, box, depth_m)
    ground, maps = estimate_ground(perfect_maps(*road, camera))
    objects, _ = lift(detect(maps, 0.3), ground, camera)
    assert objects.label.tolist() == [label]
    np.testing.assert_allclose(objects.box_2d[0], box, atol=4)
    assert depth_m - 1 < objects.center[0, 2] < depth_m * 1.2 + 4


def test_a_peak_that_the_labels_do_not_bear_out_scores_less(road, camera, perfect_maps):
    paint(road, c.CAR, (500, 190, 591, 271), 10)
    maps = perfect_maps(*road, camera)
    announce(maps, c.CAR, [[300, 190, 391, 271], [500, 190, 591, 271]])
    found = detect(maps, 0.3)
    assert found.box_2d[:, 0].round().tolist() == [500, 300]
    np.testing.assert_allclose(found.score, [0.9, 0.54], atol=0.01)
    assert len(detect(maps, 0.6)) == 1


@pytest.mark.parametrize(("on_top", "label"), [(c.RIDER, c.RIDER), (c.BICYCLE, c.BICYCLE)])
def test_a_bicycle_with_nobody_on_it_is_no_rider(road, camera, perfect_maps, on_top, label):
    paint(road, c.BICYCLE, (400, 176, 480, 272), 10)
    paint(road, on_top, (400, 176, 480, 220), 10)
    maps = perfect_maps(*road, camera)
    announce(maps, c.RIDER, [[400, 176, 480, 272]])
    assert detect(maps, 0.3).label.tolist() == [label]


def test_a_person_in_front_of_a_detected_bus_is_not_explained_by_it(road, camera, perfect_maps):
    paint(road, c.BUS, (200, 100, 600, 260), 12)
    paint(road, c.PERSON, (400, 176, 432, 272), 10)
    maps = perfect_maps(*road, camera)
    announce(maps, c.BUS, [[200, 100, 600, 260]])
    assert detect(maps, 0.3).label.tolist() == [c.BUS, c.PERSON]


@pytest.mark.parametrize(("box", "depth_m"), [((400, 186, 432, 210), 35), ((400, 260, 412, 272), 10)])
def test_far_or_tiny_patches_are_left(road, camera, perfect_maps, box, depth_m):
    paint(road, c.CAR, box, depth_m)
    assert not len(detect(perfect_maps(*road, camera), 0.3))


def test_our_bonnet_is_no_node_and_has_no_label(road, camera, perfect_maps):
    paint(road, c.BONNET, (30, 320, 800, 384), 2)
    paint(road, c.ROAD, (200, 340, 600, 352), 2)  # its paint mirrors the road
    maps = perfect_maps(*road, camera)
    announce(maps, c.CAR, [[30, 320, 800, 383]])
    maps.objects[layout.HEAT] -= 2
    assert not len(detect(maps, 0.3))
    assert (maps.labels[82:, 20:190] == c.UNLABELLED).all()


def test_a_car_that_touches_our_bonnet_is_kept_without_it(road, camera, perfect_maps):
    paint(road, c.BONNET, (30, 320, 800, 384), 2)
    paint(road, c.CAR, (300, 196, 520, 320), 4)
    found = detect(perfect_maps(*road, camera), 0.3)
    np.testing.assert_allclose(found.box_2d, [[300, 196, 520, 320]], atol=4)
    assert found.cut.tolist() == [[False, False, False, True]]


@pytest.mark.parametrize("top", [250, 290, 330])
def test_cars_along_the_bottom_of_the_picture_are_not_our_bonnet(road, camera, perfect_maps, top):
    paint(road, c.CAR, (100, top, 730, 384), 4)
    maps = perfect_maps(*road, camera)
    assert (maps.labels != c.UNLABELLED).all()
    np.testing.assert_allclose(detect(maps, 0.3).box_2d, [[100, top, 730, 383]], atol=4)


def test_a_vehicle_mistaken_for_our_bonnet_is_still_a_node(road, camera, perfect_maps):
    paint(road, c.BONNET, (560, 150, 832, 250), 6)  # the road shows below it
    assert detect(perfect_maps(*road, camera), 0.3).label.tolist() == [c.CAR]
    paint(road, c.BONNET, (560, 150, 832, 384), 2)  # the object head is sure of it
    announce(maps := perfect_maps(*road, camera), c.CAR, [[560, 150, 831, 383]])
    assert detect(maps, 0.3).label.tolist() == [c.CAR]
