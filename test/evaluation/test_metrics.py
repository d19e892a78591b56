"""Each metric, against an answer that is known without it."""

from dataclasses import replace

import numpy as np
import pytest

from traffic3d_core import classes as c
from traffic3d_core.datasets.frame import LABEL_SETS, Annotations
from traffic3d_core.datasets.label_files import CITYSCAPES_IDS
from traffic3d_core.evaluation import objects, statistics
from traffic3d_core.evaluation.clouds import cloud_distances
from traffic3d_core.evaluation.pixels import CITYSCAPES, SCHEMES, class_ious, relative_depth_errors
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.outputs.relations import relate
from traffic3d_core.scene import Primitives

LEVEL = Ground.from_mounting(0)


def nodes(rows, size=(4.0, 2, 2), label=c.CAR):
    """From rows of x, y, z, yaw and score. Their 2D boxes stand side by side."""
    rows, count = np.array(rows, float), len(rows)
    box_2d, rotation = (
        np.array([[100.0 * index, 0, 100 * index + 50, 40] for index in range(count)]),
        LEVEL.rotations(rows[:, 3]),
    )
    return Primitives(
        np.full(count, label), rows[:, 4], rows[:, :3], np.tile(size, (count, 1)), rotation, rotation, box_2d
    )


def labelled(p, **changes):
    zeros = np.zeros(len(p))
    return replace(Annotations(p.label, p.box_2d, p.center, p.size, p.rotation, zeros, zeros, zeros), **changes)


def value(*parts):
    return statistics.figures({"figure": part} for part in parts)["figure"].value


def test_cars_are_counted_at_the_moderate_level():
    # Found, missed, too occluded to count, a truck, and a region left unlabelled.
    kinds = np.array([c.CAR, c.CAR, c.CAR, c.TRUCK, c.UNLABELLED])
    truth = labelled(nodes([(0, 1, 20, 0, 1)] * 5), label=kinds, occlusion=np.array([1, 0, 2, 0, 0]))
    ours = nodes([(3, 9, 24, np.pi, 1)] * 7)
    ours.box_2d[1], ours.box_2d[6, 3] = ours.box_2d[0] + 2, 20  # a second on the first car; a small one
    matching = objects.Matching(ours, truth, objects.GROUPS["car"])
    assert (matching.found, matching.wanted, matching.invented) == (1, 2, 2)
    assert (matching.centre_errors_m.tolist(), matching.heading_errors_deg.tolist()) == ([5], [180])


def test_a_bicycle_may_match_a_cyclist_and_is_never_held_against_us():
    truth, ours = labelled(nodes([(0, 1, 9, 0, 1)], label=c.RIDER)), nodes([(0, 1, 9, 0, 1)] * 2, label=c.BICYCLE)
    matching = objects.Matching(ours, truth, objects.GROUPS["people"])
    assert (matching.found, matching.invented) == (1, 0)


@pytest.mark.parametrize(
    ("size", "other", "iou"),
    [
        ((4, 2, 2), (0, 0, 10, np.pi), 1),
        ((4, 2, 2), (0, 0, 11, 0), 3 / 5),
        ((4, 2, 2), (0, 1, 10, 0), 1 / 3),
        ((4, 2, 2), (0, 0, 10, np.pi / 2), 4 / 12),
        ((2, 2, 2), (0, 0, 10, np.pi / 4), 2**-0.5),  # the overlap is a regular octagon
        ((4, 2, 2), (2.1, 0, 10, 0), 0),
    ],
)
def test_rotated_iou_of_worked_pairs(size, other, iou):
    assert objects.rotated_ious(nodes([(0, 0, 10, 0, 1)], size), nodes([(*other, 1)], size))[0, 0] == pytest.approx(
        iou, abs=1e-5
    )


def test_the_proposals_iou_is_of_the_aligned_boxes():
    square, turned = nodes([(0, 0, 10, 0, 1)], (2, 2, 2)), nodes([(0, 0, 10, np.pi / 4, 1)], (2, 2, 2))
    assert objects.aligned_ious(square, labelled(turned)) == pytest.approx([0.5])


def test_ap_of_a_worked_ranking():
    # Of four cars, the ranking finds one, errs, and finds two: precision 1 to recall 1/4, and 3/4 to recall 3/4.
    truth = labelled(nodes([(x, 1, 20, 0, 1) for x in (0, 5, 10, 15)]))
    ours = nodes([(5, 1, 20.5, 0, 0.7), (15, 1, 23, 0, 0.8), (0, 1, 20, 0, 0.9), (10, 1, 20, 0, 0.6)])
    matching = objects.Matching(ours, truth, objects.GROUPS["car"])
    assert value(statistics.average_precision(*matching.ranked(0.7), matching.wanted)) == pytest.approx(
        (10 + 20 * 0.75) / 40
    )


def test_edges_are_compared_among_matched_objects():
    # The second is ahead of the first. We also put the third near the first, both ways, and it is not.
    truth = labelled(nodes([(0, 1, 10, 0, 1), (0, 1, 20, 0, 1), (6, 1, 10, 0, 1)]))
    ours = nodes([(0, 1, 10, 0, 1), (1, 1, 22, 0, 1), (4, 1, 10, 0, 1), (-3, 1, 10, 0, 1)])
    matching = objects.Matching(ours, truth, objects.GROUPS["car"])
    assert objects.edge_counts(relate(ours, LEVEL, np.full(4, -1)), [matching]) == (1, 3, 1)


def test_a_near_vehicle_needs_half_its_box_covered():
    truth = labelled(nodes([(0, 1, 8, 0, 1), (3, 1, 8, 0, 1), (0, 1, 13, 0, 1)]))
    assert objects.near_misses(nodes([(0, 1, 30, 0, 1)], label=c.TRUCK), truth).tolist() == [False, True]


def seeded_label_ids():
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 34, (2, 40, 60)).astype(np.uint8)
    return truth, np.where(rng.random(truth.shape) < 0.6, truth, rng.integers(0, 34, truth.shape)).astype(np.uint8)


def test_miou_is_that_of_cityscapesscripts():
    parts = [
        statistics.mean_iou(CITYSCAPES.confusion(*CITYSCAPES_IDS[[ours, true]]))
        for true, ours in zip(*seeded_label_ids(), strict=True)
    ]
    # What evaluateImgLists of cityscapesscripts 2.3.0 gives for these two images.
    assert value(*parts) == pytest.approx(0.5058273629783899, abs=1e-9)


def test_camvid_counts_wall_as_building_and_terrain_as_tree():
    building, tree, pavement = map(
        LABEL_SETS.index, [(c.BUILDING, c.WALL), (c.VEGETATION, c.TERRAIN), (c.SIDEWALK, c.TERRAIN)]
    )
    truth, ours = (
        np.array([building, building, tree, pavement, 255]),
        np.array([c.WALL, 255, c.TERRAIN, c.TERRAIN, c.WALL]),
    )
    ious = dict(zip(SCHEMES["camvid"].names, class_ious(SCHEMES["camvid"].confusion(ours, truth)), strict=True))
    assert {name: iou for name, iou in ious.items() if np.isfinite(iou)} == {
        "building": 0.5,
        "tree": 0.5,
        "pavement": 0,
    }


def test_borders_are_two_pixels_either_side():
    assert np.flatnonzero(CITYSCAPES.borders(np.repeat([[c.ROAD, c.CAR]], 5, axis=1))).tolist() == [3, 4, 5, 6]


def test_depth_is_scored_to_50_m_without_rescaling(camera):
    points = np.array([[0, 0, 8.0], [0, 0, 60], [0, 0, -5], [99, 0, 8]])
    assert relative_depth_errors(np.full((384, 832), 10.0), points, camera)[0].tolist() == [0.25]


def test_the_cloud_is_scored_only_where_camera_and_lidar_both_see(scene):
    lidar = np.array([[0, 0.5, 10.3], [5, 2, 10], [5, -0.1, 40]])
    near_face, far_face, above_the_lidar, too_far = [0, 0.5, 10], [0, 0.5, 14], [5, -3, 10], [9, 1, 35]
    cloud = replace(scene.cloud, xyz=np.array([near_face, far_face, above_the_lidar, too_far]))
    ours, theirs = cloud_distances(replace(scene, cloud=cloud, primitives=nodes([(0, 0.5, 12, 0, 1)])), lidar)
    assert (ours.tolist(), theirs.tolist()) == (pytest.approx([0.3]), pytest.approx([0.3, np.hypot(5, 1.5)]))


def test_the_interval_of_a_share_is_the_binomial_one():
    figure = statistics.figures({"share": statistics.ratio(index % 2, 1)} for index in range(400))["share"]
    assert (figure.value, figure.frames) == (0.5, 400)
    assert figure.interval_95 == pytest.approx((0.451, 0.549), abs=0.012)
