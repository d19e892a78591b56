import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.geometry.ground import Ground
from traffic3d_core.simulation.render import render


def test_depth_labels_and_boxes_agree(shot, camera):
    points = camera.pixel_rays() * np.minimum(shot.depth_m, 1e4)[..., None]
    assert np.abs(shot.ground.to_ground(points[shot.labels == c.ROAD])[:, 2]).max() < 1e-3
    assert (np.isinf(shot.depth_m) == (shot.labels == c.SKY)).all()
    cars = shot.objects[shot.objects.label == c.CAR]
    local = (points[shot.labels == c.CAR] - cars.center[:, None]) @ cars.rotation
    assert (np.abs(local) <= cars.size[:, None] / 2 + 0.02).all(axis=2).any(axis=0).mean() > 0.99


def test_driving_brings_parked_cars_nearer_and_keeps_the_distance_to_the_car_ahead(street, shot, camera):
    later = render(street, camera, Ground.from_mounting(1.6), seconds=0.25)

    def nearest(objects, lateral_m):
        return objects.center[(np.abs(objects.center[:, 0] - lateral_m) < 0.7) & (objects.center[:, 2] > 5), 2].min()

    np.testing.assert_allclose(later.position - shot.position, [2, 0, 0])
    np.testing.assert_allclose(nearest(later.objects, 0), nearest(shot.objects, 0))
    assert np.isclose(shot.objects.center[:, 2], nearest(later.objects, 2.75) + 2).any()
