"""No export passes off black frames, missing ones or half of its files as a finished one."""

import json
import shutil
from unittest.mock import Mock

import pytest

from handmill.errors import UsageError
from handmill.sharing import footage
from handmill.sharing.export import IncompleteExportError, export
from handmill.sharing.options import Fetching
from handmill.sharing.restore import restore
from handmill.storage.dataset import Dataset
from tests.collecting import collect, killed_after
from tests.motion.scenes import MOTION
from tests.sharing.building import contents_of, encode
from tests.sharing.moving import numbered

FORMS = ["youtube3dhands", "video", "lerobot"]


@pytest.fixture(scope="module")
def partly(tmp_path_factory):
    """A dataset of two videos, one of which has been moved."""
    root = tmp_path_factory.mktemp("partly")
    videos = [numbered(root / "stays.mp4", 6), numbered(root / "gone.mp4", 30)]
    collect(videos, root / "dataset", **MOTION)
    return root / "dataset", videos[1].rename(root / "moved.mp4")


@pytest.mark.parametrize("form", FORMS)
def test_a_missing_video_is_named_and_the_status_is_1(partly, run, form, tmp_path):
    status, said = run("export", partly[0], "--format", form, "--out", tmp_path)
    assert status == 1 and "gone-" in said and "--videos" in said and "stays" not in said
    assert ("left out" if form == "lerobot" else "black") in said and "Exported" not in said
    if form == "lerobot":
        assert json.loads((tmp_path / "meta/info.json").read_text())["total_frames"] == 6


@pytest.mark.parametrize("form", FORMS)
def test_a_video_that_fails_midway_raises_in_python(partly, form, tmp_path, monkeypatch):
    """The digest only samples a long video's bytes, so it can miss damage."""
    dataset, video = partly
    content = bytearray(video.read_bytes())
    content[-600:] = bytes(600)
    (damaged := tmp_path / "gone.mp4").write_bytes(content)
    [digest] = (source.digest for source in Dataset.open(dataset).ledger if source.uri == "gone.mp4")
    real = footage.content_digest
    monkeypatch.setattr(footage, "content_digest", lambda path: digest if path == damaged else real(path))
    with pytest.raises(IncompleteExportError, match="gone-") as raised:
        export(dataset, form, tmp_path / "out", damaged)
    [report] = raised.value.reports
    assert report.lost if form == "youtube3dhands" else "damaged" in str(report.error)
    assert len(contents_of(tmp_path / "out")) > 1


def test_a_copy_that_ends_early_is_not_frozen_on_its_last_frame(partly, tmp_path):
    short = encode(partly[1], tmp_path / "gone.mp4", "-frames:v", "26", "-crf", "5")
    for form in ("video", "lerobot"):
        with pytest.raises(IncompleteExportError, match="ends early"):
            export(partly[0], form, tmp_path / form, short)


def test_without_any_video_no_episodes_are_written(partly, tmp_path):
    export(partly[0], "labels", labels := tmp_path / "labels")
    with pytest.raises(UsageError, match="--videos"):
        export(labels, "lerobot", tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())


def test_sequences_without_samples_take_only_the_very_same_file(partly, tmp_path):
    dataset = shutil.copytree(partly[0], tmp_path / "dataset")
    collect([stays := partly[1].with_name("stays.mp4")], dataset, min_size_px=1000)
    export(dataset, "labels", tmp_path / "labels")
    restore(tmp_path / "labels", tmp_path / "back", [], Fetching(download=False))
    other = encode(stays, tmp_path / "stays.mp4")
    for form in ("video", "lerobot"):
        export(tmp_path / "back", form, tmp_path / form, [stays, partly[1]])
        with pytest.raises(IncompleteExportError, match="no sample to check"):
            export(tmp_path / "back", form, tmp_path / f"{form}-other", [other, partly[1]])


@pytest.mark.parametrize(
    ("form", "options", "message"),
    [
        ("glb", {}, "no format 'glb'"),
        ("coco", {"downlaod": False}, "did you mean 'download'"),
        ("pose", {}, "--motion"),
        ("coco", {"videos": "nowhere"}, "no file or folder"),
    ],
)
def test_an_unusable_call_says_why(made, form, options, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        export(made.folder, form, tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_a_labels_only_copy_has_no_crops_to_give(made, tmp_path):
    with pytest.raises(UsageError, match="handmill restore"):
        export(made.labels, "webdataset", tmp_path)


@pytest.mark.parametrize("form", ["webdataset", "hamer", "lerobot", "pose", "gltf"])
def test_an_interrupted_export_leaves_nothing(moving, form, tmp_path):
    with killed_after(2) as stopped:
        export(moving.folder, form, tmp_path)
    assert stopped and not list(tmp_path.iterdir())


def test_a_full_disk_between_episodes_leaves_nothing(moving, tmp_path, monkeypatch):
    monkeypatch.setattr("handmill.sharing.formats.lerobot.dataset.write_tables", Mock(side_effect=OSError))
    with pytest.raises(OSError):
        export(moving.folder, "lerobot", tmp_path)
    assert not list(tmp_path.iterdir())
