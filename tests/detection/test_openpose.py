import json
import re
import shutil
import sys
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from handmill.detection.openpose.bindings import MODEL_FILES, OpenPoseDetector
from handmill.detection.registry import load_detector
from handmill.errors import PermanentError, SourceError, UsageError
from handmill.media.frame import Frame
from handmill.media.probing import probe
from handmill.media.video import read_frames

CLIP = "sign_studio_9frames_with_openpose.mp4"


class Datum:
    """Like the real one, it borrows contiguous pixels and does not keep them alive."""

    def __setattr__(self, name, value):
        if name == "cvInputData":
            assert value.flags.c_contiguous and value.dtype == np.uint8
            value = weakref.ref(value)
        super().__setattr__(name, value)


class VectorDatum(list):
    pass


class Wrapper:
    """Sees two people in a picture of ones, nobody in zeros, and fails on anything else."""

    gpus = 2  # or None, for a CPU-only build
    flags = None  # as in the real one, they are shared by all wrappers

    def configure(self, params):
        assert params["hand"] is True and Path(params["model_folder"]).is_dir()
        self.flags.update(params)
        self.state = "configured"

    def start(self):
        assert self.state == "configured"
        if self.gpus is None and self.flags["num_gpu"] > 0:
            raise RuntimeError("\nError:\nGPU number must be negative or 0 if CPU_ONLY is enabled.\n")
        if self.gpus and self.flags["num_gpu_start"] + self.flags["num_gpu"] > self.gpus:
            raise RuntimeError("\nError:\nThere are fewer GPUs.\n")
        self.state = "started"

    def emplaceAndPop(self, data):
        assert self.state == "started" and isinstance(data, VectorDatum)
        level = data[0].cvInputData().max() if self.flags["num_gpu"] else 0
        left, right = np.zeros((2, 2, 21, 3), np.float32)
        left[0, 1:], right[1] = (5, 6, 0.5), (7, 8, 1.1)
        data[0].handKeypoints = (left, right) if level else (None, None)
        return bool(level <= 1)


@pytest.fixture
def models(tmp_path, monkeypatch):
    bindings = SimpleNamespace(WrapperPython=Wrapper, Datum=Datum, VectorDatum=VectorDatum)
    monkeypatch.setitem(sys.modules, "pyopenpose", bindings)
    monkeypatch.setattr(Wrapper, "flags", {"num_gpu": -1, "num_gpu_start": 0})
    for name in MODEL_FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path


@pytest.mark.parametrize("gpus", [2, None], ids=["CUDA", "CPU only"])
def test_the_bindings_are_driven_by_their_contract(models, monkeypatch, gpus):
    monkeypatch.setattr(Wrapper, "gpus", gpus)
    frames = [Frame(level, 0.0, np.full((4, 6, 3), level, np.uint8)[:, ::-1]) for level in range(3)]
    results = load_detector("openpose", weights=models).detect(Path(), frames)
    assert next(results)[1] == []
    left, right = next(results)[1]
    assert left.is_left and left.confidence.tolist() == [0] + [0.5] * 20
    assert not right.is_left and right.confidence.max() == 1 and right.keypoints[0].tolist() == [7, 8]
    with pytest.raises(SourceError, match="frame 2"):
        next(results)


def test_a_cuda_build_takes_only_the_named_gpu(models):
    OpenPoseDetector(models, "cuda:1")
    assert (Wrapper.flags["num_gpu"], Wrapper.flags["num_gpu_start"]) == (1, 1)
    with pytest.raises(UsageError, match="cannot start: Error: There are fewer GPUs"):
        OpenPoseDetector(models, "cuda:2")


def test_missing_weights_and_bindings_are_explained(models, monkeypatch):
    with pytest.raises(UsageError, match="--weights"):
        OpenPoseDetector(models / "hand")
    for name in ("pyopenpose", "openpose"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(UsageError, match="BUILD_PYTHON"):
        OpenPoseDetector(models)


@pytest.fixture(scope="module")
def frames(data):
    return list(read_frames(probe(data / "videos" / CLIP), [0, 4, 8]))


@pytest.fixture
def video(data, tmp_path):
    return Path(shutil.copy(data / "videos" / CLIP, tmp_path / "talk [1].mp4"))


@pytest.fixture
def write(data, tmp_path):
    """Copies the clip's real JSON files into a folder, under a name and numbers of the test's choice."""

    def write(folder, name="talk [1]", numbers=range(9), edit=lambda text: text):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for number in numbers:
            text = (
                data / "openpose_json" / "with_hands" / f"video_{number % 9:012}_keypoints.json"
            ).read_text()
            (tmp_path / folder / f"{name}_{number:012}_keypoints.json").write_text(edit(text))
        return tmp_path / folder

    return write


def read(video, frames, folder=None):
    return [hands for _, hands in load_detector("openpose-json", openpose_json=folder).detect(video, frames)]


def test_each_frame_gets_its_own_files_hands_where_the_builtin_sees_them(data, frames, detector):
    folder = data / "openpose_json" / "with_hands"
    found = read(data / "videos" / CLIP, frames, folder)
    for frame, hands in zip(frames, found, strict=True):
        (person,) = json.loads((folder / f"video_{frame.index:012}_keypoints.json").read_text())["people"]
        assert [hand.is_left for hand in hands] == [True, False]
        assert hands[0].keypoints[0] == pytest.approx(person["hand_left_keypoints_2d"][:2])
    seen = next(detector.detect(Path(), frames[:1]))[1]
    assert seen
    for hand in seen:
        assert np.median(np.linalg.norm(hand.keypoints - found[0][not hand.is_left].keypoints, axis=1)) < 25


@pytest.mark.parametrize(
    ("folder", "name"),
    [(".", "talk [1]"), ("json", "talk [1]"), ("talk [1]_json", "x"), ("output/talk [1]", "x")],
)
def test_output_beside_the_video_is_found(video, frames, write, folder, name):
    write(folder, name)
    assert list(map(len, read(video, frames))) == [2, 2, 2]


@pytest.mark.parametrize("subfolders", [("all", "all"), ("all/a", "all/b")])
def test_one_folder_serves_several_videos(video, frames, write, subfolders):
    write(subfolders[0], "other", range(3))
    write(subfolders[1])
    assert list(map(len, read(video, frames, video.parent / "all"))) == [2, 2, 2]


def test_a_late_first_frame_and_nan_are_read(video, frames, write):
    write(
        "json",
        numbers=range(3, 9),
        edit=lambda text: re.sub(r'(left_keypoints_2d":\[)[^,]+', r"\1-nan", text),
    )
    early, (left, _), _ = read(video, frames)
    assert early == []
    assert left.confidence[0] == 0 and left.confidence[1] > 0


def test_a_photo_has_one_file(data, frames, write, tmp_path):
    photo = Path(shutil.copy(data / "photos" / "onehand10k" / "9.jpg", tmp_path))
    next(write("json", numbers=[0]).iterdir()).rename(tmp_path / "json" / "9_keypoints.json")
    assert list(map(len, read(photo, frames[:1]))) == [2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"numbers": range(1, 10)}, "frames 1 to 9, and the video has 0 to 8"),
        ({"numbers": range(6)}, "frames 0 to 5"),
        ({"numbers": range(0, 9, 2)}, "000000000001_keypoints.json is missing"),
        ({"name": "other"}, "no OpenPose output"),
        ({"edit": lambda text: text[:100]}, "cannot be read"),
        ({"edit": lambda text: re.sub(r"(\d{2,})\.\d+", r"\g<1>0", text)}, "outside the 1280x720 frame"),
        (
            {"edit": lambda text: re.sub(r"(\d{2,})(\.\d+)?", r"0.\1", re.sub(r"(\.\d)\d+", r"\1", text))},
            "pixels",
        ),
    ],
)
def test_a_mismatch_is_named(video, frames, write, options, message):
    write("json", **options)
    with pytest.raises(PermanentError, match=message):
        read(video, frames)


def test_two_candidates_are_not_chosen_between(video, frames, write):
    write("json"), write("output")
    with pytest.raises(PermanentError, match="could both be"):
        read(video, frames)


def test_a_neighbours_output_is_not_borrowed(video, frames, write):
    shutil.copy(video, video.with_stem("other"))
    with pytest.raises(PermanentError, match="no OpenPose output"):
        read(video, frames, write("elsewhere", "other"))


def test_a_run_without_hands_is_named(data):
    with pytest.raises(PermanentError, match="without --hand"):
        read(data / "videos" / "dgs_du_wohn_wo.mp4", [], data / "openpose_json" / "body_only")
