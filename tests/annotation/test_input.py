import cv2
import numpy as np
import pytest

from handmill.annotation.crops import follow_marks, relocate
from handmill.annotation.depth.crop import Crop, cut
from handmill.annotation.depth.locate import choose_hands, find_candidates
from handmill.annotation.depth.sequence import DepthFile, list_frames
from handmill.annotation.project import Project, camera_of
from handmill.errors import UsageError
from handmill.hand.camera import project as to_pixels
from tests.annotation.scene import WALL_MM, K, depth_frames, marks_at, new_project, write

RAMP = (np.arange(20 * 32).reshape(20, 32) + 500).astype(np.uint16)


def test_every_format_reads_as_the_same_millimetres(tmp_path):
    cv2.imwrite(str(tmp_path / "eighths.png"), RAMP * 8)
    cv2.imwrite(str(tmp_path / "nyu.png"), np.dstack([RAMP % 256, RAMP // 256, 0 * RAMP]).astype(np.uint8))
    np.save(tmp_path / "metres.npy", RAMP / 1000)
    np.save(tmp_path / "stack.npy", np.stack([0 * RAMP, RAMP])[..., None])
    for name, unit_mm in {"eighths.png": 0.125, "nyu.png": None, "metres.npy": 1000, "stack.npy": 1}.items():
        np.testing.assert_allclose(list_frames([tmp_path / name])[-1].read(unit_mm), RAMP, rtol=1e-6)


def test_values_that_are_no_depth_become_holes(tmp_path):
    np.save(tmp_path / "a.npy", np.resize([np.nan, np.inf, -1, 2], (16, 16)))
    assert DepthFile(tmp_path / "a.npy").read(1000)[0, :4].tolist() == [0, 0, 0, 2000]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["10.png", "9.png", ".9.png", "notes.txt"], ["9.png", "10.png"]),
        (["1.25.png", "1.5.png", "1.125.png"], ["1.125.png", "1.25.png", "1.5.png"]),
        (["depth_1_2.png", "rgb_1_2.png", "synthdepth_1_2.png"], ["depth_1_2.png"]),
        (
            ["2021-03-26_10-01-00.png", "2021-03-26_10-00-59.png"],
            ["2021-03-26_10-00-59.png", "2021-03-26_10-01-00.png"],
        ),
    ],
)
def test_a_folder_gives_its_depth_frames_in_order(tmp_path, names, expected):
    for name in names:
        (tmp_path / name).touch()
    assert [frame.path.name for frame in list_frames([tmp_path])] == expected


def test_several_cameras_in_one_folder_are_not_mixed(tmp_path):
    for name in ("depth_1_001.png", "depth_1_002.png", "depth_2_001.png", "depth_2_002.png"):
        (tmp_path / name).touch()
    with pytest.raises(UsageError, match="several series"):
        list_frames([tmp_path])


@pytest.mark.parametrize(
    ("content", "unit_mm", "message"),
    [
        (RAMP, None, "--unit-mm"),
        (RAMP.astype(np.uint8), 1, "16 bits"),
        (np.dstack([RAMP] * 3).astype(np.uint8), 1, "colour picture"),
        (RAMP[:4], 1, "sides"),
        (b"not a picture", 1, "cannot read"),
        (cv2.imencode(".png", RAMP)[1].tobytes()[:70], 1, "damaged"),
    ],
)
def test_a_bad_frame_is_named_with_its_cause(tmp_path, content, unit_mm, message):
    path = tmp_path / "bad.png"
    path.write_bytes(content if isinstance(content, bytes) else cv2.imencode(".png", content)[1].tobytes())
    with pytest.raises(UsageError, match=message) as raised:
        DepthFile(path).read(unit_mm)
    assert "bad.png" in str(raised.value)


def test_the_crop_holds_the_hand_without_holes_or_the_body_behind():
    depth, joints = (each[0] for each in depth_frames(1))
    depth = np.where(depth == WALL_MM, 600, depth).astype(np.float32)
    centre = joints.mean(axis=0)
    crop = Crop(cut(depth, centre, K), centre, K, is_left=False)
    assert crop.depth[crop.is_hand].max() < 560
    x, y = to_pixels(joints[[0, 5, 17]], crop.K).mean(axis=0).astype(int)
    assert crop.is_hand[y - 8 : y + 8, x - 8 : x + 8].all()


def test_the_hand_is_found_in_every_realsense_frame(data):
    """In most of them, the other arm or the hip is nearer to the camera."""
    camera = camera_of((476.007, 476.007, 313.683, 242.755))
    frames = list_frames(sorted(data.glob("depth/realsense/*/*.png")))
    assert len(frames) == 19
    depths = [frame.read(0.125) for frame in frames]
    centres = choose_hands([find_candidates(depth, camera) for depth in depths])
    for frame, depth, centre in zip(frames, depths, centres, strict=True):
        is_hand = Crop(cut(depth, centre, camera), centre, camera, False).is_hand
        assert 0.1 < is_hand.mean() < 0.3, frame
        border = np.r_[is_hand[0], is_hand[:, -1], is_hand[-1, ::-1], is_hand[::-1, 0]]
        assert np.count_nonzero(border != np.roll(border, 1)) <= 2, f"{frame}: more than the arm is cut"
        assert to_pixels(centre[None], camera)[0, 0] < 480, frame


def test_the_hand_is_not_given_up_for_a_moment_of_doubt():
    hand, elbow = [0, 0, 500], [0, 280, 500]
    candidates = [np.array([[*hand, 0], [*elbow, score]]) for score in (-2, 0.5, -2)]
    chosen = choose_hands([*candidates, np.empty((0, 4))])
    assert [each.tolist() for each in chosen[:3]] == [hand] * 3 and chosen[3] is None


@pytest.fixture
def misled(tmp_path):
    """A project whose crops lie on a thing that is nearer than the hand, and the true joints."""
    depth, joints = depth_frames(5)
    depth[:, 20:120, 5:95] = 300
    write(tmp_path / "depth", depth)
    with Project(new_project(tmp_path / "project", tmp_path / "depth")) as project:
        assert on_the_hand(project, joints) == []
        yield project, joints


def on_the_hand(project, joints):
    crops = {frame: crop for frame in range(len(joints)) if (crop := project.crop(frame))}
    return [
        frame for frame, crop in crops.items() if np.linalg.norm(crop.centre - joints[frame].mean(0)) < 60
    ]


def test_a_click_moves_one_crop_and_never_away_from_confirmed_marks(misled):
    project, joints = misled
    relocate(project, 2, tuple(to_pixels(joints[2], K)[9]))
    assert on_the_hand(project, joints) == [2]
    project.save_marks(2, marks_at(joints[2]))
    with pytest.raises(UsageError, match="confirmed marks lie elsewhere"):
        relocate(project, 2, (50, 70))
    with pytest.raises(UsageError, match="no depth"):
        relocate(project, 2, (-50, -50))
    assert on_the_hand(project, joints) == [2]


def test_confirmed_marks_place_all_crops_but_those_of_a_person(misled):
    project, joints = misled
    relocate(project, 4, None)
    project.save_marks(1, marks_at(joints[1], j8={"pixel": (50, 70)}))
    assert follow_marks(project) == 4
    assert on_the_hand(project, joints) == [0, 1, 2, 3] and project.crop(4) is None
    assert follow_marks(project) == 0
