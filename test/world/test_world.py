"""The world, from evidence whose truth is known exactly."""

from dataclasses import replace

import numpy as np
import pytest

from traffic3d_core import Stream, Traffic3DError, World, WorldConfig
from traffic3d_core import classes as c
from traffic3d_core.geometry.poses import rigid
from traffic3d_core.simulation.drives import make_rig
from traffic3d_core.world.evidence import free_bearings
from traffic3d_core.world.grid import FREE, OCCUPIED, UNKNOWN

SIX, (FRONT, REAR) = make_rig("six"), make_rig("two")


def world_of(rig, **options):
    return World({each.name: each.base_from_camera for each in rig}, **options)


def test_a_car_in_two_views_is_one_node_and_is_placed_better_than_by_either(look):
    world, users = world_of(SIX), [(c.CAR, 11.0, 5.5), (c.CAR, 20.0, 10.5), (c.PERSON, -9.0, 0.0, (0.6, 0.6, 1.8))]
    for mount, stretch in zip(SIX, (1.1, 0.9, 1, 1, 1, 1), strict=True):
        world.add(mount.name, look(mount, 1.0, users=users, stretch=stretch))
    nodes = {node.id: node for node in world.scene().nodes}
    assert len(nodes) == 3
    assert world.id_of("front", 1000) == world.id_of("front_left", 1000) != world.id_of("front", 1001)
    assert np.linalg.norm(np.subtract(nodes[world.id_of("front", 1000)].center, (11, 5.5, 0.75))) < 0.4
    assert nodes[world.id_of("rear", 1002)].center == pytest.approx([-9, 0, 0.9], abs=0.01)
    edge = (world.id_of("front", 1000), world.id_of("front", 1001), "occludes")
    assert edge in [edge[:3] for edge in world.scene().edges]


def test_relations_hold_between_road_users_that_no_camera_sees_together(look):
    world = world_of([FRONT, REAR])
    for mount in (FRONT, REAR):
        world.add(mount.name, look(mount, 1.0, users=[(c.CAR, 10.0, 0.0), (c.CAR, -10.0, 0.0)]))
    assert [edge[:3] for edge in world.scene().edges] == [
        (world.id_of("front", 1000), world.id_of("rear", 1001), "ahead_of")
    ]


def test_a_bus_cut_across_two_views_is_one_bus_of_its_whole_length(look):
    world, bus = world_of(SIX[1:3]), [(c.BUS, 0.8, 5.0, (12.0, 2.5, 3.2))]
    for mount, shift_m in zip(SIX[1:3], (2.0, -2.0), strict=True):  # each takes its part for a shorter vehicle
        seen = look(mount, 1.0, users=bus)
        center = seen.users.center + shift_m * seen.users.rotation[:, :, 0]
        world.add(mount.name, replace(seen, users=replace(seen.users, center=center, size=np.array([[8, 2.5, 3.2]]))))
    (node,) = world.scene().nodes
    assert (node.label, node.size[0], node.center[0]) == ("bus", pytest.approx(12, abs=1), pytest.approx(0.8, abs=0.5))


@pytest.mark.parametrize("rig", [SIX, [FRONT, REAR]], ids=["all around", "across a blind spot"])
def test_ids_hold_from_camera_to_camera_at_any_rates(look, rig):
    rng, world, ids, shown = np.random.default_rng(0), world_of(rig), {}, []
    rates = np.resize((10, 15, 7), len(rig))
    frames = sorted((i / hz + 0.01 * n, n) for n, hz in enumerate(rates) for i in range(5 * hz))
    for time_s, number in frames:
        users = [(c.CAR, 18.0, -3.5), (c.CAR, 25.0, -3.5), (c.CAR, 40 - 8 * time_s, 3.5)]
        seen = look(rig[number], time_s, 8 * time_s, users, stretch=rng.normal(1, 0.04))
        world.add(rig[number].name, seen)
        if world.is_due:
            shown.append(len(world.scene().nodes))
            for track in seen.motions.id.tolist():
                ids.setdefault(track, set()).add(world.id_of(rig[number].name, track))
    assert sorted(map(len, ids.values())) == [1, 1, 1]
    assert set(shown[5:]) == {3}
    speeds = sorted(node.velocity[0] for node in world.scene().nodes)
    assert speeds == pytest.approx([-8, 0, 0], abs=1.5)


def test_a_car_that_passes_a_parked_one_keeps_its_own_id(look):
    rng, world, ids = np.random.default_rng(1), world_of(SIX), {}
    for step in range(35):
        users = [(c.CAR, 16.0, 6.0), (c.CAR, 32 - 0.8 * step, 3.5)]
        seen = {each.name: look(each, step / 10, 0.8 * step, users, stretch=rng.normal(1, 0.05)) for each in SIX}
        for name, evidence in seen.items():
            world.add(name, evidence)
        for name, evidence in seen.items():
            for track in evidence.motions.id.tolist():
                ids.setdefault(track, []).append(world.id_of(name, track))
    assert ids[1000][0] == ids[1000][-1] != ids[1001][-1] == ids[1001][0]


def test_a_second_box_on_a_near_car_is_no_second_car(look):
    world, car = world_of([FRONT]), (c.CAR, 8.0, 0.0)
    world.add("front", look(FRONT, 1.0, users=[car]))
    (before,) = world.scene().nodes
    world.add("front", look(FRONT, 1.1, users=[car, (c.CAR, 8.0, 0.4, (4.2, 0.9, 1.5))]))
    assert [node.id for node in world.scene().nodes] == [before.id] == [world.id_of("front", 1001)]


def test_cameras_that_fire_together_give_one_result_a_round_wherever_it_began(look):
    world, due = world_of(SIX), []
    for index in range(4, 60):
        world.add(SIX[index % 6].name, look(SIX[index % 6], index // 6 / 10))
        if world.is_due:
            due.append(index)
            world.scene()
    assert due[-7:] == list(range(23, 60, 6))


def test_the_grid_remembers_a_low_obstacle_under_the_bumper_and_then_fades(look):
    world = world_of([FRONT])
    for step in range(20):
        world.add("front", look(FRONT, step / 10, 0.5 * step, obstacles=[(12.1, 0.1)], free_m=20))
        assert step > 10 or world.grid().at([(18.0, 0.15)]) == UNKNOWN  # in its shadow
    places = [(12.1, 0.1), (11.0, 1.0), (18.0, 4.0), (12.0, 25.0), (500.0, 0.0)]
    assert world.grid().at(places).tolist() == [OCCUPIED, FREE, FREE, UNKNOWN, UNKNOWN]
    for step in range(1, 100):
        world.add("front", look(FRONT, 2 + 0.4 * step, 9.5, free_m=20))
        if step == 25:
            assert world.grid().at(places[:3]).tolist() == [OCCUPIED, UNKNOWN, FREE]
    assert world.grid().at(places[:3]).tolist() == [UNKNOWN, UNKNOWN, FREE]


def test_a_road_user_is_occupied_where_it_is_and_leaves_no_trail(look):
    world = world_of([FRONT])
    for step in range(20):  # no ground is seen to be free, so nothing could clear a trail
        y = step / 2 - 5
        world.add(
            "front",
            look(FRONT, step / 10, users=[(c.PERSON, 12.1, y, (0.6, 0.6, 1.8))], obstacles=[(12.1, y, c.PERSON)]),
        )
        grid = world.grid()
    row, _ = np.nonzero(grid.cells == OCCUPIED)
    assert grid.at([(12.1, y)]) == OCCUPIED
    assert np.abs(grid.origin[1] + row * grid.cell_m - y).max() < 1.2


def test_a_bearing_with_no_free_ground_is_not_freed_by_its_neighbours(look):
    slopes = np.delete(np.arange(-20, 21), [19, 20, 21]) / 50
    points = np.array([(x, x * slope, 0) for slope in slopes for x in (5.0, 10.0, 20.0)])
    world = world_of([FRONT])
    world.add("front", replace(look(FRONT, 1.0), free=free_bearings(points, 0.03)))
    assert world.grid().at([(15, -2), (15, 0), (15, 2), (5, 1), (23, 2)]).tolist() == [
        FREE,
        UNKNOWN,
        FREE,
        UNKNOWN,
        UNKNOWN,
    ]


@pytest.mark.parametrize("fault", ["silent", "blank"])
def test_a_camera_that_fails_makes_its_sector_unknown_while_the_other_goes_on(look, fault):
    world, users = world_of([FRONT, REAR]), [(c.CAR, 15.0, -3.0), (c.CAR, -15.0, -3.0)]
    for step in range(12):
        world.add("front", look(FRONT, step / 10, users=users, free_m=20))
        if step < 5:
            world.add("rear", look(REAR, step / 10, users=users, free_m=20, obstacles=[(-8.1, -2.1)]))
            assert world.grid().at([(10, 2), (-10, 2)]).tolist() == [FREE, FREE]
        elif fault == "blank":
            world.add("rear", look(REAR, step / 10, health="blank"))
    assert world.health == {"front": "ok", "rear": fault}
    assert world.grid().at([(10, 2), (-10, 2), (-8.1, -2.1)]).tolist() == [FREE, UNKNOWN, OCCUPIED]
    world.advance(2.0)
    assert (world.health["front"], FREE in world.grid().cells, world.scene().nodes) == ("silent", False, [])


def test_a_camera_that_cannot_see_well_clears_nothing_but_what_it_shows_counts(look):
    world = world_of([FRONT])
    world.add("front", look(FRONT, 1.0, 0, [(c.CAR, 15.0, 4.0)], [(8.1, 0.1)], free_m=20, health="covered"))
    assert world.grid().at([(8.1, 0.1), (15, 4), (10, -3)]).tolist() == [OCCUPIED, OCCUPIED, UNKNOWN]


def test_measured_motion_serves_and_goes_on_when_its_camera_dies(look):
    world, origins = (
        world_of([FRONT, REAR]),
        {"front": rigid(np.eye(3), (50, 7, 0)), "rear": rigid(np.diag([-1, -1, 1]), (0, 0, 3))},
    )
    for step in range(30):
        for mount in (FRONT, REAR)[step > 10 :]:
            seen = look(mount, step / 10, 0.5 * step, obstacles=[(10.1, 0.1)] * (step < 8), is_pose_measured=True)
            world.add(mount.name, replace(seen, odom_from_camera=origins[mount.name] @ seen.odom_from_camera))
    assert world.trajectory.source == "rear"
    np.testing.assert_allclose(world.scene().odom_from_base, rigid(np.eye(3), (14.5, 0, 0)), atol=0.01)
    assert world.grid().at([(10.1, 0.1)]) == OCCUPIED


def test_with_no_pose_nothing_is_remembered(look):
    world = world_of([FRONT])
    world.add("front", look(FRONT, 1.0, obstacles=[(10.1, 0.1)], free_m=20, odom_from_camera=None))
    world.add("front", look(FRONT, 1.1, users=[(c.CAR, 20.0, 5.0)], free_m=6, odom_from_camera=None))
    assert world.grid().at([(10.1, 0.1), (15, 3), (6.5, 0)]).tolist() == [UNKNOWN, UNKNOWN, FREE]
    assert world.scene().nodes[0].velocity_kind == "relative"


@pytest.mark.parametrize(("time_s", "x_m"), [(0.0, 0.0), (5.1, 25.0)], ids=["a bag loops", "the odometry jumps"])
def test_it_starts_afresh(look, time_s, x_m):
    world = world_of([FRONT])
    world.add("front", look(FRONT, 5.0, users=[(c.CAR, 35.0, 5.0)], obstacles=[(10.1, 0.1)]))
    (before,) = world.scene().nodes
    world.add("front", look(FRONT, time_s, x_m, users=[(c.CAR, 35.0, 5.0)]))
    assert (world.scene().time_s, world.grid().at([(10.1, 0.1)])) == (time_s, UNKNOWN)
    assert world.scene().nodes[0].id != before.id


def test_the_map_takes_what_several_places_confirm_and_is_bounded_unless_whole(look):
    live, whole, sizes = world_of([FRONT]), world_of([FRONT], whole_map=True), []
    for x_m in range(300):
        wall = [(x + 0.1, 6.1, z + 0.1) for x in range(x_m + 8, x_m + 14) for z in range(3)]
        for world in (live, whole):
            world.add("front", look(FRONT, x_m / 10, x_m, surfaces=[*wall, (x_m + 9.1, 0.1, 1.1)]))
        sizes += [len(live.map())] * (x_m in (150, 299))
    assert sizes[1] == pytest.approx(sizes[0], rel=0.1)
    assert len(whole.map()) == 3 * 303
    np.testing.assert_allclose(whole.map().xyz[:, 1], 6.1)
    assert set(whole.map().label) == {c.BUILDING}


def test_it_takes_a_streams_scenes_and_a_mounting_whose_height_is_measured(pipeline, shot, camera, scene):
    world = World({"rear": (-1.0, 0.0, 180.0)})
    world.add("rear", seen := Stream(pipeline.config, pipeline.networks)(shot.rgb, camera, 1.0))
    ours = {node.id: node for node in world.scene().nodes}[world.id_of("rear", seen.nodes[0].id)]
    x, y, z = seen.ground.to_ground(np.array(seen.nodes[0].center))
    assert ours.center == pytest.approx([-1 - x, -y, z], abs=0.01)
    row, column = np.nonzero((grid := world.grid()).cells == FREE)
    assert len(row) > 200
    assert (grid.origin[0] + column * grid.cell_m).max() < -3
    with pytest.raises(Traffic3DError, match="make them with a Stream"):
        world.add("rear", scene)


def test_bad_input_is_named(look):
    for mount, cause in ((np.eye(4), "upright optical frame"), (np.ones((4, 4)), "rigid"), ((0, np.nan, 0), "finite")):
        with pytest.raises(Traffic3DError, match=cause):
            World({"front": mount})
    with pytest.raises(Traffic3DError, match="no camera 'side'; there are front"):
        world_of([FRONT]).add("side", look(FRONT, 1.0))
    with pytest.raises(Traffic3DError, match="no frame yet"):
        world_of([FRONT]).grid()
    with pytest.raises(Traffic3DError, match="2000 or less"):
        WorldConfig(grid_m=200, cell_m=0.05)
