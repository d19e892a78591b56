import numpy as np

from traffic3d_core import classes as c
from traffic3d_core.perception.near_vehicles import joined_pieces

PIECES = np.array([[0.0, 100, 300, 400], [600, 200, 640, 230], [400, 90, 700, 400], [200, 110, 500, 390]])


def test_a_chain_of_large_boxes_at_one_depth_is_one_vehicle():
    rows, box_2d = joined_pieces(np.array([c.CAR, c.CAR, c.TRUCK, c.CAR]), PIECES, np.array([3.0, 3.0, 3.4, 3.2]))
    assert rows.tolist() == [0, 1]
    assert box_2d.tolist() == [[0, 90, 700, 400], [600, 200, 640, 230]]


def test_a_vehicle_behind_another_and_people_stay_apart():
    assert joined_pieces(np.full(4, c.CAR), PIECES, np.array([3.0, 3.0, 3.0, 6.0])) is None
    assert joined_pieces(np.full(4, c.PERSON), PIECES, np.full(4, 3.0)) is None
    assert joined_pieces(np.zeros(0, int), PIECES[:0], np.zeros(0)) is None
