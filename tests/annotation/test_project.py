import json
import multiprocessing
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import psutil
import pyarrow.dataset
import pytest

from handmill.annotation.editor import Editor
from handmill.annotation.inference import workers
from handmill.annotation.inference.evidence import Evidence
from handmill.annotation.inference.solve import solve
from handmill.annotation.project import Project
from handmill.annotation.publish import check_destination, publish
from handmill.errors import SourceError, UsageError
from handmill.reviewing.labels import label_vertices
from handmill.sharing.export import export
from handmill.sharing.verify import verify
from handmill.storage.dataset import Dataset
from handmill.storage.schema import to_numpy
from tests.annotation.scene import (
    WALL_MM,
    K,
    annotate,
    depth_frames,
    error_mm,
    marks_at,
    new_project,
    render,
    write,
)

FIXTURES = Path(__file__).parents[1] / "fixtures"
VERSION_1 = FIXTURES / "v1/annotation"

KILLED_WHILE_SOLVING = """
import multiprocessing, os, sys
from pathlib import Path
from handmill.annotation.inference import evidence, solve, workers
from handmill.annotation.project import Project

def die(stage, share):
    if share:
        print(*(child.pid for child in multiprocessing.active_children()), flush=True)
        os._exit(9)

workers._ROWS_A_PROCESS, workers.FEW_CORES, workers._IDLE_S = 1, 2, 300
solve.solve(evidence.Evidence.of(Project(Path(sys.argv[1]))), die)
"""


def solved_samples(project):
    solution = solve(evidence := Evidence.of(project))
    project.save_solution(solution)
    outcome = publish(evidence, solution, check_destination(project, ""))
    return pyarrow.dataset.dataset(f"{outcome.out}/samples").to_table()


@pytest.mark.parametrize("is_left", [False, True])
def test_two_annotated_frames_give_all_twelve(tmp_path, is_left):
    truth = render(tmp_path / "depth", is_left=is_left)
    with Project(new_project(tmp_path / "project", tmp_path / "depth", share=0.2, left=is_left)) as project:
        annotate(project, truth)
        samples = solved_samples(project)
    assert error_mm(1000 * to_numpy(samples, "joints_3d"), truth) < 2.5
    assert error_mm(1000 * np.load(project.folder / "joints.npz")["joints_3d"], truth) < 2.5
    assert set(samples["is_left"].to_pylist()) == {is_left}
    assert sorted(samples["origin"].to_pylist()) == ["annotated"] * 2 + ["inferred"] * 10
    np.testing.assert_allclose(to_numpy(samples, "K")[0], K)
    np.testing.assert_allclose(to_numpy(samples, "vertices"), label_vertices(project.model, samples))


def test_processes_and_stretches_leave_the_solution_as_it_is(project, truth, monkeypatch):
    annotate(project, truth)
    evidence = Evidence.of(project)
    whole = solve(evidence)
    monkeypatch.setattr(workers, "STRETCH_ROWS", 4)
    alone = solve(evidence)
    np.testing.assert_allclose(alone.poses, whole.poses, atol=0.3)
    monkeypatch.setattr(workers, "_ROWS_A_PROCESS", 1)
    monkeypatch.setattr(workers, "FEW_CORES", 2)
    children = set()
    shared = solve(evidence, lambda *_: children.update(multiprocessing.active_children()))
    np.testing.assert_allclose(shared.poses, alone.poses, atol=1e-6)
    assert len(children) == 2


def test_the_processes_end_with_a_parent_that_is_killed(tmp_path):
    command = [sys.executable, "-c", KILLED_WHILE_SOLVING, shutil.copytree(VERSION_1, tmp_path / "copy")]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        children = [psutil.Process(int(pid)) for pid in parent.stdout.readline().split()]
        parent.wait()
        parent.stdout.read()  # ends when the last process that shares it does
    assert len(children) == 2 and all(is_gone(child) for child in children)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE or process.wait(5) is None
    except psutil.NoSuchProcess:
        return True


def test_solving_again_replaces_the_rows_of_an_ordinary_dataset(project, truth, tmp_path):
    annotate(project, truth)
    first = solved_samples(project)
    frame = Editor(project).next_frame()
    assert frame not in project.info.references
    project.save_marks(frame, marks_at(truth[frame]))
    second = solved_samples(project)
    assert second["sample_id"] == first["sample_id"]
    assert second["origin"][frame].as_py() == "annotated"
    assert list(verify(Dataset.open(project.folder / "dataset"))) == []
    for form in ("coco", "obj", "youtube3dhands", "video"):
        with suppress(SourceError):  # a depth sequence has no colour frames
            export(project.folder / "dataset", form, tmp_path / form)
        assert any((tmp_path / form).iterdir())


def test_frames_without_a_hand_get_no_label(tmp_path):
    depth, truth = depth_frames(8)
    depth[3], depth[5] = 0, WALL_MM
    depth[6] = cv2.circle(np.full_like(depth[6], WALL_MM), (160, 120), 60, 500, cv2.FILLED)
    write(tmp_path / "depth", depth)
    with Project(new_project(tmp_path / "project", tmp_path / "depth")) as project:
        project.save_marks(1, marks_at(truth[1]))
        samples = solved_samples(project)
        assert Editor(project).next_frame() in (5, 6)
    assert samples["frame_index"].to_pylist() == [0, 1, 2, 4, 7]
    assert error_mm(1000 * to_numpy(samples, "joints_3d"), truth[[0, 1, 2, 4, 7]]) < 4


def test_a_model_in_manos_layout_gives_the_meshes(data, tmp_path, truth):
    model = data / "mano_layout/stand_in_right.pkl"
    with Project(new_project(tmp_path / "project", tmp_path / "depth", share=0.2, model=model)) as project:
        annotate(project, truth)
        samples = solved_samples(project)
    assert Dataset.open(project.folder / "dataset").info.model.name == "MANO"
    assert error_mm(1000 * to_numpy(samples, "joints_3d"), truth[to_numpy(samples, "frame_index")]) < 8


def test_a_draft_is_kept_but_not_solved_from(project, truth):
    draft = marks_at(truth[4]).model_copy(update={"confirmed": False})
    Editor(project).save(4, draft)
    with Project(project.folder) as again:
        assert again.marks() == {4: draft}
        with pytest.raises(UsageError, match="no frame is annotated"):
            Evidence.of(again)


def test_a_project_is_never_started_over_another(project, truth, tmp_path):
    annotate(project, truth)
    with pytest.raises(UsageError, match="already holds"):
        new_project(project.folder, tmp_path / "depth")
    (project.folder / "project.json").unlink()
    with pytest.raises(UsageError, match="restore that file"):
        new_project(project.folder, tmp_path / "depth")
    assert len(project.marks()) == 2


def test_a_failed_start_leaves_nothing_in_the_way(truth, tmp_path):
    cv2.imwrite(str(odd := tmp_path / "depth/depth_99.png"), np.zeros((20, 20), np.uint16))
    with pytest.raises(UsageError, match=r"depth_99\.png has"):
        new_project(tmp_path / "project", tmp_path / "depth")
    odd.unlink()
    with Project(new_project(tmp_path / "project", tmp_path / "depth")) as project:
        assert project.info.frames == 12


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("project.json", json.dumps({"format_version": 3}), "newer handmill"),
        ("project.json", "{", "damaged"),
        ("frames.sqlite", "x" * 200, "cannot use"),
    ],
)
def test_an_unusable_project_says_why(tmp_path, name, content, message):
    (shutil.copytree(VERSION_1, tmp_path / "copy") / name).write_text(content)
    with pytest.raises(UsageError, match=message), Project(tmp_path / "copy") as project:
        project.marks()


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_project_of_each_format_opens_and_solves(tmp_path, version):
    with Project(shutil.copytree(FIXTURES / version / "annotation", tmp_path / "copy")) as project:
        samples = solved_samples(project)
    assert error_mm(1000 * to_numpy(samples, "joints_3d"), np.load(project.folder / "truth.npy")) < 4


def test_version_1_is_stamped_by_its_first_change_and_survives_an_interrupted_one(tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    folder, added = (
        shutil.copytree(VERSION_1, tmp_path / "copy"),
        marks_at(np.load(VERSION_1 / "truth.npy")[4]),
    )
    with Project(folder) as project, monkeypatch.context() as patch:
        info, marks = project.info, project.marks()
        patch.setattr("handmill.storage.folder.Folder.write", interrupt)
        with pytest.raises(KeyboardInterrupt):
            project.save_marks(4, added)
    for name in ("project.json", "frames.sqlite"):
        assert (folder / name).read_bytes() == (VERSION_1 / name).read_bytes()
    with Project(folder) as project, Project(folder) as other:
        other.update(is_left=True)
        project.save_marks(4, added)
    with Project(folder) as project:
        assert project.info == info.model_copy(update={"format_version": 2, "is_left": True})
        assert project.marks() == marks | {4: added}


def test_the_path_of_mano_leaves_a_project_of_version_1(data, tmp_path):
    path, info = (
        data / "mano_layout/stand_in_right.pkl",
        shutil.copytree(VERSION_1, tmp_path / "copy") / "project.json",
    )
    info.write_text(json.dumps(json.loads(info.read_text()) | {"model": str(path)}))
    with Project(info.parent) as project:
        project.save_marks(2, project.marks()[2])
    with Project(info.parent) as project:
        assert project.model.path == path and path.name not in info.read_text()
