import json

from tests.annotation.scene import INTRINSICS, as_coco
from tests.flows.runs import cli, samples


def test_new_import_and_solve_write_a_dataset_through_the_flow(tmp_path, truth):
    work, out = tmp_path / "work", tmp_path / "out"
    started = cli("annotate", "new", work, tmp_path / "depth", "--intrinsics", *INTRINSICS, "--unit-mm", 1)
    assert started.returncode == 0 and "Annotate 1 of the 12 frames" in started.stdout
    early = cli("annotate", "solve", work)
    assert early.returncode == 2 and "no frame is annotated" in early.stderr

    (marks := tmp_path / "marks.json").write_text(json.dumps(as_coco(truth, [6])))
    assert "marks of 1 frames" in cli("annotate", "import", work, marks).stdout
    solved = cli("annotate", "solve", work, "--out", out)
    assert solved.returncode == 0 and "12 of 12 frames are labelled" in solved.stdout, solved.stderr
    assert len(samples(out)) == 12
