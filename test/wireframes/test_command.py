import json
import re
from pathlib import Path

import laspy
import numpy as np
import pytest
from plyfile import PlyData, PlyElement

from traffic3d_core.cli.main import main
from traffic3d_core.wireframes import NoWireframe, Wireframe
from traffic3d_core.wireframes.evaluation.hss import score
from traffic3d_core.wireframes.roof_classes import Part
from traffic3d_core.wireframes.surveys.clouds import read_cloud
from traffic3d_core.wireframes.surveys.drives import read_drive
from traffic3d_core.wireframes.surveys.survey import SurveyOptions

UTM = np.array([658_123.0, 6_589_321.0, 30.0])


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_obj(path):
    lines = [line.split() for line in Path(path).read_text().splitlines()]
    vertices, edges = (np.array([rest for first, *rest in lines if first == kind], float) for kind in "vl")
    return Wireframe.certain(vertices, edges.astype(int) - 1)


def write_las(path, xyz, classification):
    header = laspy.LasHeader(point_format=6)
    header.offsets, header.scales = UTM, [0.001] * 3
    las = laspy.LasData(header)
    las.xyz, las.classification = xyz, classification
    las.write(path)


def test_each_format_gives_the_same_roof_in_its_own_frame(scan, gable, read_bag):
    xyz = (scan + UTM).round(3)
    np.savetxt("text.xyz", np.c_[xyz, np.random.default_rng(0).integers(0, 12, (len(xyz), 4))], "%.3f")
    PlyData([PlyElement.describe(np.rec.fromarrays([*xyz.T, 0 * xyz[:, 0]], names="x,y,z,label"), "vertex")]).write(
        "mesh.ply"
    )
    write_las("laser.laz", np.r_[xyz, xyz + 3], np.repeat([6, 5], len(xyz)))
    main(["wireframe", ".", "--out", "out"])
    found = read_obj("out/text.obj")
    assert score(found, Wireframe.certain(gable.wireframe.vertices + UTM, gable.wireframe.edges)).hss > 0.8
    for other in ("mesh", "laser"):
        np.testing.assert_allclose(read_obj(f"out/{other}.obj").vertices, found.vertices, atol=1e-3, rtol=0)
    (record,) = json.loads(Path("out/text.json").read_text())["buildings"]
    assert (record["vertices"], record["edges"]) == (found.vertices.tolist(), found.edges.tolist())
    assert 0.5 < min(record["vertex_confidence"]) <= max(record["edge_confidence"]) <= 1
    assert Path("out/text.png").stat().st_size

    bag = read_bag(Path("out/text_markers"))
    (marker,), origin = (
        bag["/traffic3d/wireframes"][0].markers,
        bag["/tf_static"][0].transforms[0].transform.translation,
    )
    ends = [(p.x + origin.x, p.y + origin.y, p.z + origin.z) for p in marker.points]
    np.testing.assert_allclose(ends, found.segments.reshape(-1, 3), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "text",
    [
        "1.5 2.5 3.5 9\n-4 5e0 6 9\n",
        "\ufeffx,y,z,intensity\r\n1.5,2.5,3.5,9\r\n\r\n-4,5,6,9\r\n",
        '"id";"Z";"X";"Y"\n1;3,5;1,5;2,5\n2;6;-4;5',
        "//X Y Z\n2\n 1.5  2.5\t3.5\n# a remark\nnan nan nan\n-4 5 6 # another\n",
        "id\tnote\tx\ty\tz\n\t\tm\tm\tm\n1\t\t1.5\t2.5\t3.5\n2\ta b\t-4\t5\t6\n",
        "id, X (m), Y (m), Z (m)\n7, 1.5, 2.5, 3.5\n8, -4, 5, 6\n",
    ],
)
def test_text_reads_as_people_save_it(text):
    Path("a.xyz").write_text(text, newline="")
    assert read_cloud(Path("a.xyz"), SurveyOptions()).cloud.xyz.tolist() == [[1.5, 2.5, 3.5], [-4, 5, 6]]


def test_a_column_is_a_label_only_if_named():
    Path("a.csv").write_text("x,y,z,kind,roof_class\n1,2,3,4,6\n")
    Path("b.xyz").write_text("1 2 3 4 6\n")
    cases = (("a.csv", None, Part.EAVE), ("a.csv", "kind", Part.RIDGE), ("b.xyz", None, 0), ("b.xyz", "5", Part.EAVE))
    for name, column, part in cases:
        assert read_cloud(Path(name), SurveyOptions(roof_classes=column)).cloud.parts[0, 0] == part


def test_feet_with_y_up_come_back_so(scan, gable):
    np.savetxt("a.xyz", scan[:, [1, 2, 0]] / 0.3048)
    main(["wireframe", "a.xyz", "--out", "out", "--up", "y", "--unit-m", "0.3048"])
    found = read_obj("out/a.obj")
    assert score(Wireframe.certain(found.vertices[:, [2, 0, 1]] * 0.3048, found.edges), gable.wireframe).hss > 0.8


def test_buildings_go_on_past_one_with_no_wireframe_and_a_bad_file(scan, capfd):
    np.savetxt("few.xyz", scan[:9])
    np.savetxt("street.xyz", np.r_[scan, scan + [50, 0, 0]])
    Path("bad.ply").write_text("ply\nnonsense")
    with pytest.raises(SystemExit):
        main(["wireframe", "bad.ply", "few.xyz", "street.xyz", "--out", "out"])
    out, err = capfd.readouterr()
    assert "few: no wireframe: it has 9 points" in out
    assert re.fullmatch(r"traffic3d: bad.ply is not a readable point cloud: .*\n", err)
    assert sorted(path.name for path in Path("out").glob("*.obj")) == ["street_1.obj", "street_2.obj"]
    assert read_obj("out/street_2.obj").vertices[:, 0].mean() == pytest.approx(56, abs=0.3)

    np.savetxt("street.xyz", scan)
    main(["wireframe", "few.xyz", "street.xyz", "--out", "out"])
    assert [path.name for path in Path("out").glob("*.obj")] == ["street.obj"]


def test_users_files_and_other_inputs_results_are_not_replaced(scan, refusal):
    np.savetxt("a.xyz", scan)
    np.savetxt("a.txt", scan)
    Path("a.obj").write_text("v 1 2 3")
    assert "not a Traffic3D result" in refusal("wireframe a.xyz --out .")
    assert Path("a.obj").read_text() == "v 1 2 3"
    assert "both write a" in refusal("wireframe a.xyz a.txt --out out")


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [("", "", "no rows"), ("1 2\n", "", "not a readable"), ("1 2 3 99\n", "--roof-classes 4", "other than 0 to 13")],
)
def test_a_bad_cloud_is_refused_with_the_cause(refusal, text, options, cause):
    Path("a.xyz").write_text(text)
    assert cause in refusal(f"wireframe a.xyz --out out {options}")


def test_a_runs_building_points_stand_beside_the_street(drive_bag, refusal):
    assert "traffic3d run" in refusal(f"wireframe {drive_bag} --out out")
    main(["run", str(drive_bag), "--out", "run"])
    survey = read_drive(Path("run/drive_traffic3d"), SurveyOptions(), None, None)
    assert survey.frame_id == "odom"
    assert 9 < np.median(np.abs(survey.cloud.xyz[:, 1])) < 17  # the simulated facades are 9.5 to 14 m out
    assert 1 < np.median(survey.cloud.xyz[:, 2]) < 8
    corners = np.array([(12, -10, 8), (22, -10, 8), (22, 10, 8), (12, 10, 8)], float)
    across_the_street = Wireframe.certain(corners, np.array([(0, 1), (1, 2), (2, 3), (3, 0)]))
    with pytest.raises(NoWireframe, match="ground that was seen"):
        survey.check_clear(across_the_street)


def test_the_score_is_written_with_the_papers_rows():
    main(["eval-roofs", "--out", "out", "--buildings", "2", "--samples", "2"])
    metrics = json.loads(Path("out/roof_metrics.json").read_text())["metrics"]
    assert all(metrics[f"{row}/hss"]["value"] > 0.3 for row in ("stage_1", "both_stages", "ensemble"))
