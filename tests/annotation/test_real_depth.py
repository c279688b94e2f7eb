"""Tables, objects, faces and mistakes."""

import json

import cv2
import numpy as np
import pyarrow.dataset
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handmill.annotation.crops import relocate
from handmill.annotation.depth.background import Background
from handmill.annotation.depth.planes import on_planes
from handmill.annotation.depth.points import points_of
from handmill.annotation.depth.sequence import list_frames
from handmill.annotation.depth.units import check_unit
from handmill.annotation.editor import Editor
from handmill.annotation.inference.calibrate import offset_from, sunk_mm
from handmill.annotation.inference.evidence import Evidence
from handmill.annotation.inference.solve import solve
from handmill.annotation.outcome import Outcome
from handmill.annotation.prepare import create_project
from handmill.annotation.project import Project
from handmill.annotation.proposals import Proposals, colour_frame
from handmill.annotation.publish import publish
from handmill.annotation.settings import Recording
from handmill.annotation.terms.marks import Mark, Marks
from handmill.errors import UsageError
from handmill.fitting.solver.rig import Rig
from handmill.hand.camera import project as to_pixels
from handmill.storage.schema import to_numpy
from tests.annotation.scene import (
    INTRINSICS,
    WALL_MM,
    K,
    annotate,
    depth_frames,
    error_mm,
    marks_at,
    new_project,
    write,
)

BLOCK = Recording(intrinsics=(605.278, 605.321, 326.57, 243.11), unit_mm=1)
RAYS = points_of(np.ones((240, 320)), K)


def table(distance_mm, slope=(0, 0.4), seed=0):
    noise = np.random.default_rng(seed).normal(0, 1.5, (240, 320))
    return (distance_mm / (RAYS @ [*slope, 1]) + noise).astype(np.float32)


def solved_joints(project):
    solution = solve(Evidence.of(project))
    rig = Rig(project.model, solution.shape)
    return solution, np.array([rig.joints(pose) for pose in solution.poses])


@settings(max_examples=15)
@given(st.floats(500, 1500), st.floats(-0.5, 0.5), st.floats(-0.5, 0.5))
def test_a_table_at_any_slope_is_found_but_not_what_lies_on_it(distance_mm, across, down):
    depth, thing = table(distance_mm, (across, down)), np.s_[100:130, 150:190]
    depth[thing] *= 0.96
    found = on_planes(depth, K)
    assert not found[thing].any() and found.mean() > 0.97


def test_what_stays_still_is_background_unless_it_is_a_palm_with_moving_fingers():
    depths = np.array([table(700, seed=frame) for frame in range(12)])
    mug, palm = np.s_[30:60, 20:60], np.s_[170:210, 220:260]
    depths[:, *mug] = depths[:, *palm] = 600
    for frame, depth in enumerate(depths):
        depth[125:170, 170 + 40 * (frame % 3) :][:, :40] = 590
    foreground = Background.learn(list(depths), K).removed_from(depths[0]) > 0
    assert not foreground[mug].any() and foreground[palm].all()
    assert (Background.learn([depths[0]] * 12, K).removed_from(depths[0])[mug] > 0).all()


@pytest.mark.parametrize("holds", [False, True])
def test_a_hand_over_a_table_is_labelled_despite_slips_and_an_object(tmp_path, holds):
    depth, truth = depth_frames(10)
    depth = np.where(depth == WALL_MM, table(590), depth).astype(np.uint16)
    for each, joints in zip(depth, truth, strict=True) if holds else ():
        ends = to_pixels(joints[[5, 17]] * [[1.7], [1]] - joints[[17, 5]] * [[0.7], [0]], K)
        bar = cv2.line(each.copy(), *map(tuple, ends.round().astype(int)), int(joints[9, 2] - 35), 12)
        np.minimum(each, bar, out=each)
    write(tmp_path / "depth", depth)
    slips = {"j8": {"visible": False}, "j6": {"order": "farther"}, "j14": {"order": "farther"}}
    with Project(new_project(tmp_path / "project", tmp_path / "depth")) as project:
        project.save_all_marks({frame: marks_at(truth[frame], **slips) for frame in (1, 8)})
        solution, joints = solved_joints(project)
    assert solution.fits.sum() == 10 and solution.sensor.offset_mm == 0
    assert error_mm(joints, truth) < (5 if holds else 2.5)


def test_a_palm_in_the_table_measures_the_cameras_offset(tmp_path):
    depth, truth = depth_frames(1)
    write(tmp_path / "depth", np.where(depth == WALL_MM, table(560, (0, 0)), depth).astype(np.uint16))
    with Project(new_project(tmp_path / "project", tmp_path / "depth")) as project:
        annotate(project, truth)
        rig, crop, (pose,) = Rig(project.model), project.crop(0), solve(Evidence.of(project)).poses
    hovering_mm = -sunk_mm(rig, rig.posed(pose), crop)
    assert hovering_mm > 30 and offset_from([-hovering_mm] * 9) == 0
    pose[5] += hovering_mm + 15
    assert sunk_mm(rig, rig.posed(pose), crop) == pytest.approx(15, abs=0.5)
    assert offset_from([15] * 2) == 0 < offset_from([15] * 3) < 15


def test_impossible_marks_reach_neither_the_dataset_nor_the_other_frames(project, truth):
    annotate(project, truth)
    project.save_marks(5, marks_at(truth[5], j8={"pixel": tuple(to_pixels(truth[5], K)[8] - [0, 30])}))
    solution, joints = solved_joints(project)
    assert solution.outcomes[5] == Outcome.IMPOSSIBLE_MARKS and error_mm(joints, truth) < 2.5
    written = publish(Evidence.of(project), solution, str(project.folder / "dataset"))
    frames = pyarrow.dataset.dataset(f"{written.out}/samples").to_table()["frame_index"].to_pylist()
    assert frames == [*range(5), *range(6, 12)] and written.headline.endswith("left out: 5.")
    assert np.load(project.folder / "joints.npz")["frame_index"].tolist() == frames


@pytest.mark.parametrize(
    ("frames", "unit_mm", "wrong_mm"),
    [
        ("depth/realsense/*/*.png", 0.125, 1),
        ("truth/block/depth/view0/00*", 1, 0.125),
        ("*/nyu/depth*", 1, 8),
    ],
)
def test_a_wrong_unit_is_refused_with_the_right_one(data, frames, unit_mm, wrong_mm):
    depths = [file.read(unit_mm) for file in list_frames(sorted(data.glob(frames)))]
    check_unit(depths, unit_mm)
    with pytest.raises(UsageError, match=f"probably --unit-mm {unit_mm}$"):
        check_unit([depth * (wrong_mm / unit_mm) for depth in depths], wrong_mm)


def test_a_wrong_unit_is_caught_at_the_start_or_else_by_the_marks(tmp_path, truth):
    with pytest.raises(UsageError, match=r"probably --unit-mm 1$"):
        create_project(tmp_path / "far", [tmp_path / "depth"], Recording(intrinsics=INTRINSICS, unit_mm=8))
    create_project(tmp_path / "near", [tmp_path / "depth"], Recording(intrinsics=INTRINSICS, unit_mm=4))
    with Project(tmp_path / "near") as project, pytest.raises(UsageError, match=r"probably --unit-mm 1$"):
        annotate(project, truth)
        solve(Evidence.of(project))


def test_the_wrong_side_is_caught_by_the_marks(project, truth):
    annotate(project, truth)
    project.update(is_left=True)
    with pytest.raises(UsageError, match="show a right hand"):
        solve(Evidence.of(project))


def test_a_face_is_not_kept_and_the_rest_are_as_good_as_the_pages_guess(data, tmp_path):
    frames = sorted(data.glob("depth/realsense/*1615/*.png"))[:7]
    create_project(
        tmp_path, frames, Recording(intrinsics=(476.007, 476.007, 313.683, 242.755), unit_mm=0.125)
    )
    with Project(tmp_path) as project:
        marks = (Mark(pixel=tuple(pixel)) for pixel in Editor(project).show(3).pixels)
        project.save_marks(3, Marks(joints=tuple(marks), confirmed=True))
        for frame in (1, 2):
            relocate(project, frame, (465, 200))
        editor = Editor(project)
        guesses = np.array([editor.show(frame).joints for frame in (0, 5, 6)])
        solution, joints = solved_joints(project)
    assert np.flatnonzero(~solution.fits).tolist() == [1, 2]
    assert np.linalg.norm(joints[[0, 5, 6]] - guesses, axis=-1).max() < 15


@pytest.mark.parametrize("proposed", [False, True])
def test_a_real_hand_that_picks_up_a_block_is_labelled(data, tmp_path, proposed):
    block = data / "truth/block"
    lines = map(json.loads, (block / "labels.jsonl").read_text().splitlines())
    labels = [label for label in lines if label["source"] == "view0.mp4"]
    recording = BLOCK.model_copy(update={"color": block / "media/view0.mp4" if proposed else None})
    create_project(tmp_path, [block / "depth/view0"], recording)
    with Project(tmp_path) as project:
        for frame in () if proposed else project.info.references:
            marks = (
                Mark(pixel=(x, y), visible=True) if v else Mark() for x, y, v in labels[frame]["keypoints"]
            )
            project.save_marks(frame, Marks(joints=tuple(marks), confirmed=True))
        out = publish(evidence := Evidence.of(project), solve(evidence), str(tmp_path / "dataset")).out
        assert len(Proposals.of(project)) == 76 * proposed
        assert (colour_frame(project, 75) is not None) == proposed
    samples = pyarrow.dataset.dataset(f"{out}/samples").to_table()
    kept = [labels[frame] for frame in to_numpy(samples, "frame_index")]
    errors_mm = np.linalg.norm(
        1000 * to_numpy(samples, "joints_3d") - [each["joints3d_mm"] for each in kept], axis=-1
    )
    assert (
        len(kept) > 0.9 * 76
        and errors_mm[np.array([each["joints3d_valid"] for each in kept]) > 0].mean() < 13
    )
    assert ("annotated" in samples["origin"].to_pylist()) != proposed


def test_colour_frames_must_match_the_depth(tmp_path, truth):
    (tmp_path / "colour").mkdir()
    for count, height, message in (5, 240, "5 colour frames, but the depth has 12"), (12, 180, "not aligned"):
        for frame in range(count):
            cv2.imwrite(str(tmp_path / f"colour/rgb_{frame}.jpg"), np.zeros((height, 320, 3), np.uint8))
        with pytest.raises(UsageError, match=message):
            new_project(tmp_path / "project", tmp_path / "depth", color=tmp_path / "colour")
    with pytest.raises(UsageError, match="cannot read the colour frames"):
        new_project(tmp_path / "project", tmp_path / "depth", color=tmp_path / "absent.mp4")
