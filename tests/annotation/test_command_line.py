from handmill.annotation.project import Project
from tests.annotation.scene import INTRINSICS, annotate
from tests.flows.runs import cli, samples


def test_new_then_solve_writes_a_dataset_through_the_flow(tmp_path, truth):
    work, out = tmp_path / "work", tmp_path / "out"
    started = cli("annotate", "new", work, tmp_path / "depth", "--intrinsics", *INTRINSICS, "--unit-mm", 1)
    assert started.returncode == 0 and "Annotate 1 of the 12 frames" in started.stdout
    early = cli("annotate", "solve", work)
    assert early.returncode == 2 and "no frame is annotated" in early.stderr

    with Project(work) as project:
        annotate(project, truth)
    solved = cli("annotate", "solve", work, "--out", out)
    assert solved.returncode == 0 and "12 of 12 frames are labelled" in solved.stdout, solved.stderr
    assert len(samples(out)) == 12
