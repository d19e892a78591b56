import laspy
import numpy as np
import pytest
from laspy.vlrs.known import GeoKeyDirectoryVlr, GeoKeyEntryStruct, WktCoordinateSystemVlr

from traffic3d_core import Traffic3DError
from traffic3d_core.wireframes.surveys.clouds import read_cloud
from traffic3d_core.wireframes.surveys.survey import SurveyOptions

FOOT_M = 0.3048
GEOGRAPHIC = 'GEOGCS["a",DATUM["a",SPHEROID["a",6378137,298]],UNIT["Degree",0.0174533]]'
IN_FEET = f'PROJCS["a",{GEOGRAPHIC},PROJECTION["a"],UNIT["foot",0.3048]]'
PLY = "ply\nformat ascii 1.0\ncomment units: cm\nelement vertex 1\n" + "".join(f"property float {a}\n" for a in "zxy")


def read_las(path, system, **options):
    header = laspy.LasHeader(point_format=6)
    if isinstance(system, str):
        header.vlrs.append(WktCoordinateSystemVlr(system))
    else:
        header.vlrs.append(keys := GeoKeyDirectoryVlr())
        keys.geo_keys = [GeoKeyEntryStruct(key, 0, 1, value) for key, value in system.items()]
    las = laspy.LasData(header)
    las.xyz = [[10, 10, 10]]
    las.write(path / "a.las")
    return read_cloud(path / "a.las", SurveyOptions(**options))


@pytest.mark.parametrize(
    ("system", "units_m"),
    [
        (IN_FEET, [FOOT_M] * 3),
        (f'COMPD_CS["a",{IN_FEET},VERT_CS["a",UNIT["metre",1]]]', [FOOT_M, FOOT_M, 1]),
        ({1024: 1, 3076: 9001, 4099: 9002}, [1, 1, FOOT_M]),
    ],
)
def test_a_las_is_read_in_its_own_units_and_goes_back_to_them(tmp_path, system, units_m):
    survey = read_las(tmp_path, system)
    np.testing.assert_allclose(survey.cloud.xyz / 10, [units_m])
    np.testing.assert_allclose(survey.cloud.xyz @ np.linalg.inv(survey.levelling).T, 10)
    np.testing.assert_allclose(read_las(tmp_path, system, unit_m=2).cloud.xyz, 20)


@pytest.mark.parametrize("system", [GEOGRAPHIC, {1024: 2}])
def test_degrees_are_refused(tmp_path, system):
    with pytest.raises(Traffic3DError, match="latitudes and longitudes"):
        read_las(tmp_path, system)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "Point,Northing,Easting,Elevation\n7,2,1,3"),
        ("a.csv", '"id","X (mm)","Y [cm]",z_m\n7,1000,200,3'),
        ("a.txt", "Height of a roof\nid E (m) N (m) H (m)\n7 1 2 3"),
        ("a.xyz", "# units in mm\n1000 2000 3000"),
        ("a.ply", f"{PLY}end_header\n300 100 200\n"),
    ],
)
def test_named_columns_and_their_units_are_honoured(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    np.testing.assert_allclose(read_cloud(tmp_path / name, SurveyOptions()).cloud.xyz, [[1, 2, 3]])


@pytest.mark.parametrize(("names", "cause"), [("lat,lon,alt", "latitudes"), ("id,x,y", "name three of them")])
def test_columns_that_are_not_a_position_are_refused(tmp_path, names, cause):
    (tmp_path / "a.csv").write_text(f"{names}\n1,2,3")
    with pytest.raises(Traffic3DError, match=cause):
        read_cloud(tmp_path / "a.csv", SurveyOptions())
