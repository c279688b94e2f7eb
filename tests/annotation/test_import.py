import json
import shutil
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from handmill.annotation.coco.frame_names import frames_named
from handmill.annotation.coco.importing import import_marks
from handmill.annotation.coco.joint_names import joints_named
from handmill.annotation.project import Project
from handmill.errors import UsageError
from handmill.hand.camera import project as to_pixels
from handmill.hand.skeleton import JOINT_NAMES
from tests.annotation.scene import K, as_coco, new_project, render


def spelt(wrist, fingers, thumb_parts, parts):
    return [
        wrist,
        *(f"{fingers[0]}{part}" for part in thumb_parts),
        *(a + b for a in fingers[1:] for b in parts),
    ]


PLAIN = ["thumb", "index", "middle", "ring", "little"]
MEDIAPIPE = spelt(
    "WRIST",
    ["THUMB_", "INDEX_FINGER_", "MIDDLE_FINGER_", "RING_FINGER_", "PINKY_"],
    ["CMC", "MCP", "IP", "TIP"],
    ["MCP", "PIP", "DIP", "TIP"],
)
SPELLINGS = [
    list(JOINT_NAMES),
    MEDIAPIPE,
    spelt("wrist", ["thumb", "forefinger", "middle_finger", "ring_finger", "pinky_finger"], "1234", "1234"),
    spelt("wrist", PLAIN, *[["_mcp", "_pip", "_dip", "_tip"]] * 2),
    spelt("Wrist", PLAIN, *[["_1", "_2", "_3", ""]] * 2),
    spelt("root", PLAIN, "0123", "0123"),
    spelt(
        "wrist", PLAIN, ["Metacarpal", "Proximal", "Distal", "Tip"], ["Proximal", "Middle", "Distal", "Tip"]
    ),
    [str(number) for number in range(1, 22)],
    [f"kp_{number}" for number in range(21)],
]


@given(st.sampled_from(SPELLINGS), st.permutations(range(21)))
def test_joints_are_known_by_name_in_any_order(names, order):
    assert joints_named([names[joint] for joint in order]) == {None: {j: at for at, j in enumerate(order)}}


def test_a_skeleton_may_have_a_body_two_hands_or_only_fingertips():
    hands = [f"{side}_{name}" for side in ("left", "right") for name in MEDIAPIPE]
    found = joints_named(["nose", "left_shoulder", *hands])
    assert found == {True: {j: 2 + j for j in range(21)}, False: {j: 23 + j for j in range(21)}}
    assert joints_named(["wrist", *PLAIN]) == {None: {4 * at: at for at in range(6)}}


@pytest.mark.parametrize(
    ("names", "frames"),
    [
        (["images/train/depth_2.PNG", r"C:\hands\depth_10.jpg"], [1, 9]),
        (["depth_2_png.rf.0a1b2c3d4e.jpg", "3fa85f64-depth_10.png.jpg"], [1, 9]),
        (["rgb_1_0000002.png", "color-0010.jpeg"], [1, 9]),
        (["frame_000000.PNG", "frame_000009"], [0, 9]),
        (["frame_000001.png", "frame_000010.png"], [0, 9]),
    ],
)
def test_a_picture_names_its_frame(names, frames):
    depth = [f"depth_{number}.png" for number in range(1, 11)]
    assert frames_named(names, [depth]) == dict(zip(names, frames, strict=True))
    with pytest.raises(UsageError, match="counted from 0"):
        frames_named(["frame_000004.png"], [depth])


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    folder = tmp_path_factory.mktemp("import")
    truth = render(folder / "depth", frames=4)
    return new_project(folder / "project", folder / "depth"), truth


@pytest.fixture
def project(started, request):
    with Project(shutil.copytree(started[0], started[0].with_name(f"copy{id(request)}"))) as opened:
        yield opened
    shutil.rmtree(opened.folder)


@pytest.fixture
def coco(started):
    return as_coco(started[1], [0, 2])


def imported(project, coco, **options):
    (path := project.folder / "marks.json").write_text(json.dumps(coco), "utf-8-sig")
    return import_marks(project, path, **options)


def test_an_export_of_cvat_gives_confirmed_marks(project, coco, started):
    """Its skeletons may have any order, and it keeps the place of a point that is switched off."""
    coco["categories"][0]["keypoints"] = MEDIAPIPE[::-1]
    for image, annotation in zip(coco["images"], coco["annotations"], strict=True):
        keypoints = np.reshape(annotation["keypoints"], (21, 3)) * [2, 2, 1] + [0.5, 0.5, 0]
        keypoints[[4, 8], 2] = 0, 1
        annotation |= {"keypoints": keypoints[::-1].ravel().tolist(), "attributes": {"occluded": False}}
        image |= {"width": 640, "height": 480}
    with zipfile.ZipFile(path := project.folder / "export.zip", "w") as archive:
        archive.writestr("annotations/person_keypoints_default.json", json.dumps(coco))
    assert import_marks(project, path) == import_marks(project, path) == 2
    marks = project.marks()[2]
    assert marks.confirmed and [marks.joints[joint].visible for joint in (0, 4, 8)] == [True, None, False]
    np.testing.assert_allclose(marks.pixels, np.delete(to_pixels(started[1][2], K), 4, axis=0), atol=1e-3)


@pytest.mark.parametrize(
    "side",
    [{"is_left": True}, {"hand_type": "left"}, {"attributes": {"Hand": "Left"}}, {"category_id": 2}],
)
def test_the_other_hand_is_left_out(project, coco, side):
    coco["categories"].append({"id": 2, "name": "left_hand"})
    coco["annotations"][1] |= side
    assert imported(project, coco) == 1 and list(project.marks()) == [0]
    del coco["annotations"][0]
    with pytest.raises(UsageError, match="only left hands"):
        imported(project, coco)


def test_a_new_project_takes_the_side_of_the_marks(project, coco):
    for annotation in coco["annotations"]:
        annotation["lefthand_kpts"], annotation["keypoints"] = annotation["keypoints"], [1] * 51
    assert imported(project, coco) == 2 and project.info.is_left


def test_earlier_marks_are_replaced_only_on_request(project, coco):
    imported(project, coco)
    before = project.marks()
    coco["annotations"][1]["keypoints"][9:] = [0] * 54
    with pytest.raises(UsageError, match="--replace"):
        imported(project, coco)
    assert project.marks() == before
    assert imported(project, coco, replace=True) == 1 and not project.marks()[2].confirmed


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("images", {"file_name": "depth_77.png"}, "none of the project's frames"),
        ("images", {"file_name": "other/depth_0.png"}, "both frame 0"),
        ("images", {"width": 320, "height": 180}, "not aligned"),
        ("annotations", {"image_id": 99}, "no image has"),
        ("annotations", {"image_id": 0}, "has 2 hands"),
        ("annotations", {"keypoints": [1, 2] * 21}, "need 63 numbers"),
        ("annotations", {"keypoints": [9, 9, 0.8] * 21}, "flag is 0.8"),
        ("annotations", {"keypoints": [0.4, 0.5, 2] * 21}, "in pixels"),
        ("annotations", {"keypoints": [1e9, 5, 2] * 21}, "far outside"),
        ("annotations", {"keypoints": "none"}, "at annotations.1.keypoints"),
        ("categories", {"keypoints": ["nose", "left_eye"]}, "not a hand's"),
        ("categories", {"keypoints": ["wrist", "index_a", "index_b"]}, "which joint"),
    ],
)
def test_a_bad_file_is_named_with_its_cause_and_changes_nothing(project, coco, part, change, message):
    coco[part][-1] |= change
    with pytest.raises(UsageError, match=message):
        imported(project, coco)
    assert project.marks() == {}
