"""Random marks, clicks and undos from two servers of one project, and projects from before revisions."""

import random
import shutil
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest

from handmill.annotation.project import Project
from handmill.annotation.terms.marks import Marks
from handmill.errors import UsageError
from handmill.hand.camera import project as to_pixels
from handmill.threads import one_thread
from handmill.web.annotate import Annotator, Click, Marking
from tests.annotation.scene import K, marks_at
from tests.web.annotating import CONFIRMED, INFERRED
from tests.web.datasets import samples

VERSION_1 = Path(__file__).parents[1] / "fixtures/v1/annotation"


@pytest.fixture
def opened():
    with one_thread(), ExitStack() as stack:
        yield lambda folder: Annotator(stack.enter_context(Project(folder)))


def look(annotator, frame):
    annotator.status()
    return annotator.frame(frame)


def any_change(choose, shown, joints_mm):
    """A write that rests on the frame as it was seen, and the one that undoes it."""
    if not shown["hand"] or choose.random() < 0.3:
        pixel = choose.choice([None, tuple(to_pixels(joints_mm, K)[9])])
        return Click(pixel=pixel, seen=shown["revisions"]), Click(earlier=shown["crop_key"])
    marks = choose.choice([Marks(), marks_at(joints_mm), marks_at(joints_mm, j4={"pixel": (0, 0)})])
    seen = {item: revision for item, revision in shown["revisions"].items() if "crop" not in item}
    return Marking(marks=marks, seen=seen), Marking(marks=shown["hand"].marks, insist=True)


def send(annotator, write, frame):
    annotator.status()
    return (annotator.set_crop if isinstance(write, Click) else annotator.save_marks)(write, frame)


def test_no_write_passes_unseen_work_and_only_written_frames_read_so(solved, opened, tmp_path):
    folder, truth = shutil.copytree(solved[0], tmp_path / "copy") / "project", solved[1]
    choose, tabs, frames = random.Random(0), [opened(folder), opened(folder)], (CONFIRMED, INFERRED)
    views = [{frame: look(tab, frame) for frame in frames} for tab in tabs]
    first, history, refusals = dict(views[0]), [], 0
    written = {row["frame_index"]: row["keypoints"] for row in samples(folder / "dataset").values()}
    for _ in range(24):
        tab, frame = choose.randrange(2), choose.choice(frames)
        write, inverse = any_change(choose, views[tab][frame], truth[frame])
        before = (now := look(tabs[tab], frame))["revisions"]
        if write.seen.items() <= before.items() and (now["hand"] or isinstance(write, Click)):
            after = send(tabs[tab], write, frame)
            assert send(tabs[tab], write.model_copy(update={"is_retry": True}), frame) == after
            history.append((inverse.model_copy(update={"seen": write.seen | after}), frame))
        else:
            with pytest.raises(UsageError, match=r"has changed|have changed|shows no hand"):
                send(tabs[tab], write, frame)
            assert look(tabs[tab], frame)["revisions"] == before
            refusals += 1
        shown = views[tab][frame] = look(tabs[tab], frame)
        if hand := shown["hand"]:
            assert not (hand.marks.confirmed and hand.marks.joints[4].pixel == (0, 0))
        if shown["standing"] == "written" and hand.marks == Marks():
            np.testing.assert_allclose(hand.pixels, written[frame], atol=0.05)
    assert refusals and history
    restarted = opened(folder)
    for write, frame in reversed(history):
        send(restarted, write, frame)
    assert restarted.overview()["standing"] == "written"
    for frame in frames:
        assert look(tabs[0], frame)["revisions"] == first[frame]["revisions"]
        assert np.array_equal(look(tabs[0], frame)["hand"].joints, first[frame]["hand"].joints)


def test_a_solution_from_before_its_basis_was_stored_stands_until_a_frame_changes(solved, opened, tmp_path):
    folder = shutil.copytree(solved[0], tmp_path / "copy") / "project"
    with closing(sqlite3.connect(folder / "frames.sqlite")) as connection:
        connection.executescript("DROP TABLE basis; DROP TABLE written; DROP TABLE earlier_hands")
    assert opened(folder).overview()["standing"] == "written"
    opened(folder).save_marks(Marking(marks=marks_at(solved[1][INFERRED])), INFERRED)
    again = opened(folder)
    assert [again.frame(frame)["standing"] for frame in (CONFIRMED, INFERRED)] == ["written", "outdated"]
    shutil.rmtree(folder / "dataset")
    assert opened(folder).frame(CONFIRMED)["standing"] == "unwritten"


def test_looking_at_a_project_of_version_1_shows_its_marks_and_changes_nothing(opened, tmp_path):
    annotator = opened(folder := shutil.copytree(VERSION_1, tmp_path / "copy"))
    with Project(folder) as project:
        marks = project.marks()
    assert annotator.overview()["confirmed"] == [frame for frame in marks if marks[frame].confirmed]
    assert marks and {frame: annotator.frame(frame)["hand"].marks for frame in marks} == marks
    for name in ("project.json", "frames.sqlite"):
        assert (folder / name).read_bytes() == (VERSION_1 / name).read_bytes()
