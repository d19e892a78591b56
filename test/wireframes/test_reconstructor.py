import numpy as np
import pytest

from traffic3d_core.wireframes import BuildingCloud, NoWireframe, Reconstructor, WireframeConfig
from traffic3d_core.wireframes.encoding import hull_crop
from traffic3d_core.wireframes.ensemble import consensus, decided
from traffic3d_core.wireframes.evaluation.hss import score
from traffic3d_core.wireframes.evaluation.roofs import box_with_ridge, captured, scored_roofs
from traffic3d_core.wireframes.slots import Candidate, Slots
from traffic3d_core.wireframes.splitting import split_into_buildings

UTM = np.array([658_123.456, 6_589_321.789, 31.5])


def test_the_shipped_model_beats_the_floor_and_the_box_on_unseen_roofs(reconstructor):
    cases = list(captured(scored_roofs(None, 12), "scored"))
    ours, box = (
        np.mean([score(way(cloud), truth).hss for cloud, truth in cases]) for way in (reconstructor, box_with_ridge)
    )
    assert ours > max(0.6, box + 0.2)


def test_an_unlabelled_scan_gives_the_gable(reconstructor, scan, gable):
    found = reconstructor(scan)
    assert (len(found.vertices), len(found.edges)) == (6, 7)
    assert score(found, gable.wireframe).hss > 0.8


def test_utm_comes_back_to_the_millimetre_and_a_seed_repeats(reconstructor, scan):
    near, far = reconstructor(scan), reconstructor(scan + UTM)
    np.testing.assert_allclose(far.vertices - UTM, near.vertices, atol=1e-3, rtol=0)
    np.testing.assert_array_equal(Reconstructor()(scan).vertices, near.vertices)
    assert not np.array_equal(Reconstructor(WireframeConfig(seed=1))(scan).vertices, near.vertices)


def test_what_is_no_roof_gives_no_wireframe(reconstructor, scan):
    rng = np.random.default_rng(0)
    for points, reason in (
        (scan[:20], "20 points"),
        (scan * 1e-5, "in metres"),
        (np.full((99, 3), np.nan), "0 points"),
        (rng.uniform(0, 15, (2000, 3)), "agree"),
        (rng.normal(0, 3, (2000, 3)), "agree"),
    ):
        with pytest.raises(NoWireframe, match=reason):
            reconstructor(points)


def test_slots_at_one_place_are_one_vertex_and_null_slots_are_none():
    xyz, edges = np.array([[[0, 0, 0], [0.2, 0, 0], [5, 0, 0], [9, 9, 9]]], float), np.ones((1, 4, 4))
    found = decided(Slots(xyz, np.array([[0.9, 0.9, 0.8, 0.01]]), edges).merged(0))
    np.testing.assert_allclose(found.segments, [[[0.1, 0, 0], [5, 0, 0]]])


def test_the_consensus_drops_an_outlier_and_averages_the_rest():
    def sample(shift):
        return Candidate(np.array([[0, 0, 0], [5, 0, 0]]) + [0, shift, 0], np.ones(2), 1 - np.eye(2))

    agreed, agreement = consensus([sample(shift) for shift in (7.0, 0.0, 0.1, 0.2)])
    np.testing.assert_allclose(agreed.vertices[:, 1], 0.1)
    np.testing.assert_allclose(agreed.validity, 0.75)
    assert agreement == pytest.approx(2 / 3, abs=0.02)
    assert consensus([sample(shift) for shift in (0.0, 3.0, 6.0)])[1] == 0


def test_the_hull_crop_keeps_the_roof_and_drops_the_ground(scan, gable):
    roof = scan[scan[:, 2] > 4.8]
    assert len(hull_crop(BuildingCloud.of(np.r_[roof, roof * [1, 1, 0]]), gable.wireframe.vertices)) == len(roof)


def test_a_tile_with_ground_and_a_tree_splits_into_its_houses(scan):
    rng = np.random.default_rng(0)
    ground = np.c_[rng.uniform([-10, -10], [70, 30], (30_000, 2)), np.zeros(30_000)]
    ground = ground[(np.abs(ground[:, 0] % 40 - 6) > 6) | (np.abs(ground[:, 1] - 4) > 4)]
    tile = np.r_[ground, scan, scan + [40, 0, 0], rng.normal([26, 20, 7], 1.5, (800, 3))]
    houses = split_into_buildings(BuildingCloud.of(tile + [0, 0, 0.03] * tile[:, :1] + UTM))
    np.testing.assert_allclose(
        [np.median(house.xyz - UTM, axis=0)[:2] for house in houses], [[6, 4], [46, 4]], atol=0.5
    )


@pytest.mark.parametrize("capture", ["street", "air-unlabelled"])
def test_holes_and_clutter_do_not_split_one_building(capture):
    for cloud, _ in captured(scored_roofs(None, 20), capture):
        (kept,) = split_into_buildings(cloud)
        assert len(kept) > 0.85 * len(cloud)
