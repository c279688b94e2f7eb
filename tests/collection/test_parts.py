"""Parts of videos, and folders of frames."""

import shutil

import cv2
import pytest

from handmill.errors import UsageError
from handmill.media.probing import probe
from handmill.media.video import read_frames
from handmill.sharing.export import export
from handmill.sharing.remove import remove
from handmill.sharing.restore import restore
from handmill.storage.dataset import Dataset
from tests.collecting import collect
from tests.collection.test_frames import QUICK, SEEN, stored, write_shots


@pytest.fixture
def video(tmp_path):
    SEEN.clear()
    return write_shots(tmp_path / "a.mp4", 30)


def listing(path, *rows):
    path.write_text("\n".join(rows))
    return [path]


def test_a_part_keeps_the_indices_of_the_whole_video_and_is_remembered(video, tmp_path):
    collect([video], out := tmp_path / "out", start="0:01", end=2, **QUICK)
    hands = stored(out, "hands")
    assert SEEN == hands["frame_index"] == [10, 12, 14, 16, 18]
    assert hands["timestamp"] == pytest.approx([1, 1.2, 1.4, 1.6, 1.8])
    assert collect([video, write_shots(tmp_path / "b.mp4", 30, seed=1)], out).frames == 5 + 15
    [change] = collect([video], out, end=1.5).changes
    assert (
        change.what == "detected again (fps 5, detector tests.collection.test_frames:Steady, 0:01 to 0:01.5)"
    )
    with pytest.raises(UsageError, match=r"would run from 0:02 to 0:01\.5"):
        collect([video], out, start=2)
    assert collect([video], out, reset="start,end").frames == 30


def test_the_parts_of_a_list_are_one_source_with_each_frame_once(video, tmp_path):
    rows = ["video,start,end", "a.mp4,2.5,", "a.mp4,0.2,0.6", "a.mp4,0:00.4,0:00.8"]
    [source] = collect(
        listing(tmp_path / "l.csv", *rows), out := tmp_path / "out", motion=True, **QUICK
    ).sources
    frames = stored(out, "frames")
    assert frames["frame_index"] == sorted(SEEN) == [*range(2, 8), *range(25, 30)]
    assert frames["shot"] == [0] * 6 + [1] * 5
    assert len(set(stored(out, "hands")["track_id"])) == 2 and source.found == 11
    assert not collect([tmp_path / "l.csv"], out).changes
    [source] = collect(listing(tmp_path / "m.csv", rows[0], "a.mp4,1,1.5", "a.mp4,2.8,2.9"), out).sources
    assert source.spans == [(0.2, 0.6), (0.4, 0.8), (1, 1.5), (2.8, 2.9)]


def test_a_part_past_the_end_fails_and_loses_nothing(video, tmp_path):
    collect([video], out := tmp_path / "out", **QUICK)
    summary = collect([video], out, start=60)
    assert summary.failed[0].cause == "it has no frame in 1:00 to the end: its last is at 0:02.9"
    assert summary.frames == 15


def test_another_part_under_another_link_is_kept_in_the_same_split(video, tmp_path):
    rows = listing(
        tmp_path / "l.csv", "url,start,end", "youtu.be/dQw4w9WgXcQ,0,1", "youtu.be/jNQXAC9IVRw,2,3"
    )
    downloads = dict.fromkeys(["dQw4w9WgXcQ", "jNQXAC9IVRw"], video)
    summary = collect(rows, tmp_path / "out", downloads, **QUICK)
    assert summary.frames == 10 and len({each.split for each in summary.sources}) == 1


def test_a_part_of_a_copy_joins_the_original(video, tmp_path):
    shutil.copy(video, tmp_path / "b.mp4")
    rows = ["video,start,end", "a.mp4,0,1", "b.mp4,0.6,2"]
    summary = collect(listing(tmp_path / "l.csv", *rows), out := tmp_path / "out", **QUICK)
    assert summary.frames == 10 and [each.state for each in summary.sources] == ["done", "duplicate"]
    assert not collect([tmp_path / "l.csv"], out).changes


@pytest.fixture
def folder(video, tmp_path):
    (folder := tmp_path / "take").mkdir()
    for frame in read_frames(probe(video), [*range(8), 9, 10, 11]):
        cv2.imwrite(folder / f"cam2_{5 * frame.index}.jpg", frame.bgr)
        cv2.imwrite(folder / f"depth_{frame.index}.png", frame.bgr[..., 0].astype("u2") * 200)
    return folder


def test_a_folder_of_frames_is_a_video_on_request_and_stays_one(folder, tmp_path):
    out = tmp_path / "out"
    assert len(collect([folder], out, **QUICK).sources) == 22
    [source] = collect([folder], out, folder_fps=10, motion=True).sources
    assert (source.kind, source.uri, source.fps, source.frames) == ("video", "take", 10, 11)
    assert stored(out, "frames")["timestamp"][-4:] == pytest.approx([0.7, 0.9, 1, 1.1])
    assert set(stored(out, "samples")["source_id"]) == {source.id}

    export(out, "labels", tmp_path / "labels")
    restore(tmp_path / "labels", tmp_path / "copy", copies=[str(folder)])
    assert stored(tmp_path / "copy", "samples")["image"] == stored(out, "samples")["image"]

    SEEN.clear()
    moved = folder.rename(tmp_path / "moved")
    assert [(each.id, each.uri) for each in collect([moved], out).sources] == [
        (source.id, "moved")
    ] and not SEEN
    assert collect([moved], out, folder_fps=20).sources[0].fps == 20
    remove(out, str(moved))
    assert [each.state for each in collect([moved], out).sources] == ["removed"]
    assert not any(each.kept for each in Dataset.open(out).ledger)


def test_a_folder_with_two_series_says_so(folder, tmp_path):
    for number in range(2):
        shutil.copy(folder / "cam2_0.jpg", folder / f"cam3_{number}.jpg")
    [failed] = collect([folder], tmp_path / "out", folder_fps=10, **QUICK).failed
    assert failed.cause == "it holds the frames cam2_#.jpg and cam3_#.jpg: give each series a folder"
