import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from handmill.annotation.depth.similarity import choose_references, closest_pairs, neighbour_graph
from handmill.annotation.editor import Editor
from handmill.annotation.inference.evidence import Evidence
from handmill.annotation.inference.lift import lift
from handmill.annotation.inference.solve import solve
from handmill.annotation.prepare import create_project
from handmill.annotation.project import Project
from handmill.annotation.settings import Recording
from handmill.annotation.terms.marks import Mark, Marks, MarkTerm
from handmill.fitting.solver.rig import Rig
from handmill.hand.camera import project as to_pixels
from tests.annotation.scene import K, error_mm, marks_at

seeds = st.integers(0, 2**32)


def unit_rows(values):
    return (values / np.linalg.norm(values, axis=1, keepdims=True)).astype(np.float32)


@given(seeds, st.integers(2, 40))
def test_frames_are_solved_from_the_closest_solved_frame(seed, count):
    descriptors = unit_rows(np.random.default_rng(seed).normal(size=(count, 8)))
    distances, solved, expected = 1 - descriptors @ descriptors.T, [0, count - 1], set()
    while unsolved := sorted(set(range(count)) - set(solved)):
        _, frame, source = min((distances[a, b], a, b) for a in unsolved for b in solved)
        expected.add((frame, source))
        solved.append(frame)
    pairs = closest_pairs(neighbour_graph(descriptors), np.array(solved[:2]))
    assert set(pairs) == expected
    assert all(source in [*solved[:2], *dict(pairs[:index])] for index, (_, source) in enumerate(pairs))


def test_references_cover_rare_poses_as_well_as_the_one_that_is_held():
    kinds = np.repeat(range(4), [45, 5, 5, 5])
    descriptors = unit_rows(np.eye(8)[kinds] + np.random.default_rng(0).normal(0, 0.01, (60, 8)))
    assert sorted(kinds[choose_references(neighbour_graph(descriptors), 4)]) == [0, 1, 2, 3]


def test_the_depth_order_decides_which_way_a_finger_bends(project, truth):
    rig, crop = Rig(project.model), project.crop(6)
    gaps = {}
    for order in ("nearer", "farther"):
        marks = MarkTerm(marks_at(truth[6], j6={"order": order}), crop)
        joints = rig.joints(lift(rig, crop, marks, []).pose)
        gaps[order] = joints[6, 2] - joints[5, 2]
    assert gaps["nearer"] < -5 < 3 < gaps["farther"]


def test_the_first_guess_needs_no_marks(project, truth):
    shown = Editor(project).show(0)
    assert error_mm(shown.joints, truth[0]) < 8
    assert shown.seems_visible.all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            lambda pixels: {"j8": {"pixel": tuple(pixels[8] - [0, 25])}},
            "The index tip is marked off the hand",
        ),
        (lambda pixels: {"j20": {"pixel": tuple(pixels[3])}}, "The little tip is out of reach"),
        (
            lambda pixels: {"j18": {"order": "farther"}},
            "The little second joint cannot be farther than the little knuckle",
        ),
    ],
)
def test_a_contradiction_names_its_joint(project, truth, changes, message):
    editor = Editor(project)
    assert editor.save(9, marks_at(truth[9])).contradictions == []
    found = editor.save(9, marks_at(truth[9], **changes(to_pixels(truth[9], K)))).contradictions
    assert any(each.message.startswith(message) for each in found[:2]), found


def test_removing_a_mark_restores_the_guess(project, truth):
    editor = Editor(project)
    editor.save(0, marks_at(truth[0]))
    guess = editor.show(9)
    moved = Marks(joints=(*[Mark()] * 20, Mark(pixel=tuple(guess.pixels[20] + [6, 0]))))
    assert error_mm(editor.save(9, moved).joints[20], guess.joints[20]) > 3
    assert error_mm(editor.save(9, Marks()).joints, guess.joints) == 0


def test_the_labelled_nyu_frame_lifts_to_its_joints(data, tmp_path):
    """Those joints are themselves estimated from markers, within 7 mm."""
    known = np.load(data / "joints3d/nyu.npz")["joints_mm"][0]
    create_project(tmp_path, [data / "depth/nyu"], Recording(intrinsics=(588.03, 587.07, 320, 240)))
    with Project(tmp_path) as project:
        marks = (Mark(pixel=tuple(pixel), visible=True) for pixel in to_pixels(known, project.K))
        project.save_marks(0, Marks(joints=tuple(marks), confirmed=True))
        project.save_solution(solution := solve(Evidence.of(project)))
        shown = Editor(project).show(0)
    assert solution.fits.all() and error_mm(shown.joints, known) < 7
    assert shown.contradictions == []


def test_a_mark_beyond_the_crop_does_not_throw_the_hand(project, truth):
    marks = marks_at(truth[0], j8={"pixel": (-500, 2000), "visible": True})
    lifted = Editor(project).save(0, marks)
    assert error_mm(lifted.joints, truth[0]) < 15
    assert lifted.contradictions[0].joint == 8
