import json
import shutil
from itertools import pairwise
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from handmill.errors import BotCheckError, UsageError
from handmill.hand.camera import project
from handmill.media.probing import probe
from handmill.media.sources import content_digest, link_source
from handmill.media.video import read_frames
from handmill.reviewing.labels import label_vertices
from handmill.sharing import downloader
from handmill.sharing.comparison import Comparison
from handmill.sharing.export import export
from handmill.sharing.matching import pair_in_order
from handmill.sharing.options import Fetching
from handmill.sharing.restore import restore
from handmill.sharing.verify import verify
from handmill.stages import crops
from handmill.storage.dataset import Dataset
from handmill.storage.schema import to_numpy
from tests.loopback import serve
from tests.sharing.building import build, encode, samples_of

OFFLINE = Fetching(download=False)


@pytest.fixture(scope="module")
def published(data, tmp_path_factory):
    """Labels of every frame of a 720p, 30 fps video behind a link, which each test may serve differently."""
    root = tmp_path_factory.mktemp("published")
    fast_hands = ["-vf", "trim=start=2,setpts=N/30/TB", "-r", "30", "-frames:v", "36", "-crf", "16"]
    original = encode(data / "videos/wide_small_hands_juggle.mp4", root / "original.mp4", *fast_hands)
    (root / "site").mkdir()
    with serve(root / "site") as server:
        build(root / "dataset", links={server.url("clip.mp4"): original}, fps=30)
        export(root / "dataset", "labels", root / "labels")
        yield SimpleNamespace(root=root, original=original, server=server, online=root / "site/clip.mp4")


def by_id(folder):
    return {row["sample_id"]: row for row in samples_of(folder).to_pylist()}


def small_frames(path):
    """Whole frames as unit vectors, which say independently which frame of a copy is which."""
    video = probe(path)
    frames = read_frames(video, range(len(video.pts)))
    rows = np.array(
        [cv2.resize(each.bgr, (160, 90), interpolation=cv2.INTER_AREA).ravel() for each in frames], float
    )
    rows -= rows.mean(axis=1, keepdims=True)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def test_labels_follow_a_download_at_480p_and_25_fps(published, run, tmp_path):
    survivors = [index for index in range(36) if index % 6 != 3]
    drop = "select='not(eq(mod(n,6),3))',setpts=N/25/TB,scale=854:480"
    encode(published.original, published.online, "-vf", drop, "-r", "25")
    status, said = run("restore", published.root / "labels", "--out", tmp_path)

    before, after = by_id(published.root / "dataset"), by_id(tmp_path)
    lost = sorted({row["frame_index"] for row in before.values()} - set(survivors))
    assert status == 0 and lost and ", ".join(map(str, lost)) in said
    [listed] = (tmp_path / "lost_frames").iterdir()
    assert json.loads(listed.read_text())["published_frame_indices"] == lost
    assert after.keys() == {name for name, row in before.items() if row["frame_index"] in survivors}
    for name, row in after.items():
        old = before[name]
        assert (row["width"], row["height"], row["split"]) == (854, 480, old["split"])
        assert survivors[row["frame_index"]] == old["frame_index"]
        assert row["timestamp"] == pytest.approx(row["frame_index"] / 25)
        expected = (np.array(old["joints_2d"]) + 0.5) * (854 / 1280, 480 / 720) - 0.5
        np.testing.assert_allclose(row["joints_2d"], expected, atol=1e-3)
        pictures = [crops.decode(each["image"]["bytes"]).astype(float) for each in (row, old)]
        assert np.abs(np.subtract(*pictures)).mean() < 8

    dataset, samples = Dataset.open(tmp_path), samples_of(tmp_path)
    joints = project(to_numpy(samples, "joints_3d"), to_numpy(samples, "K"))
    np.testing.assert_allclose(joints, to_numpy(samples, "joints_2d"), atol=0.01)
    np.testing.assert_allclose(
        label_vertices(dataset.model, samples), to_numpy(samples, "vertices"), rtol=1e-5
    )
    assert not list(verify(dataset)) and not list(tmp_path.glob("downloads/*"))


@pytest.mark.parametrize(
    ("options", "least_share"),
    [
        (["-r", "25", "-s", "854x480"], 0.75),
        (["-r", "60", "-s", "640x360", "-vf", "eq=brightness=0.08"], 0.95),
    ],
)
def test_other_conversions_are_followed_in_a_copy_of_any_name(published, tmp_path, options, least_share):
    other = encode(published.original, tmp_path / "other.mp4", *options)
    restore(published.root / "labels", tmp_path / "out", [str(other)], OFFLINE)
    before, after = by_id(published.root / "dataset"), by_id(tmp_path / "out")
    assert len(after) >= least_share * len(before)
    origins = np.argmax(small_frames(other) @ small_frames(published.original).T, axis=1)
    assert all(origins[row["frame_index"]] == before[name]["frame_index"] for name, row in after.items())


@pytest.mark.parametrize(
    "change",
    [
        "hflip",
        "reverse",
        "crop=1276:720:4:0,pad=1280:720",
        "drawbox=t=fill:enable='gt(n,20)'",
        "crop=960:720",
    ],
)
def test_a_video_whose_content_changed_is_refused(published, run, tmp_path, change):
    encode(published.original, published.online, "-vf", f"{change},scale=iw/2:-2")
    status, said = run("restore", published.root / "labels", "--out", tmp_path)
    assert status == 1 and "the download is refused" in said
    assert not len(samples_of(tmp_path)) and not list(verify(Dataset.open(tmp_path)))


def test_a_file_with_the_right_digest_is_checked_all_the_same(published, tmp_path):
    changed = encode(published.original, tmp_path / "a.mp4", "-vf", "drawbox=t=fill:enable='gt(n,20)'")
    manifest = shutil.copytree(published.root / "labels", tmp_path / "labels") / "labels.json"
    manifest.write_text(
        manifest.read_text().replace(content_digest(published.original), content_digest(changed))
    )
    [report] = restore(manifest.parent, tmp_path / "out", [str(changed)], OFFLINE)
    labelled = {row["frame_index"] for row in by_id(published.root / "dataset").values()}
    restored = {row["frame_index"] for row in by_id(tmp_path / "out").values()}
    assert restored and max(restored) <= 20 and report.lost == sorted(labelled - restored)


def test_another_clip_of_the_same_room_is_refused(made, data, tmp_path):
    shutil.copy(data / "videos/asl/brother.mkv", tmp_path / "sister.mkv")
    reports = restore(made.labels, tmp_path / "out", [str(tmp_path / "sister.mkv")], OFFLINE)
    assert "sister.mkv is refused: its content differs" in str(reports[0].error)
    assert not len(samples_of(tmp_path / "out"))


def test_a_rerun_adds_what_failed_and_the_same_files_give_the_same_samples(made, tmp_path):
    first = restore(made.labels, tmp_path, [str(made.inputs)], OFFLINE)
    assert [bool(report.error) for report in first] == [False, False, False, True]
    [second] = restore(made.labels, tmp_path, [str(made.download)], OFFLINE)
    assert not second.error and not restore(made.labels, tmp_path, [], OFFLINE)
    assert samples_of(tmp_path).equals(samples_of(made.folder))
    assert not list(verify(Dataset.open(tmp_path)))


def test_a_passing_failure_is_tried_again(published, tmp_path, monkeypatch):
    monkeypatch.setattr(downloader, "time", SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: None))
    shutil.copy(published.original, published.online)
    published.server.fail("clip.mp4", 429, times=2)
    [report] = restore(published.root / "labels", tmp_path)
    assert not report.error and not report.lost


def test_youtube_is_paced_and_left_alone_after_a_bot_check(tmp_path, monkeypatch):
    now, asked = [1000.0], []
    clock = SimpleNamespace(monotonic=lambda: now[0], sleep=lambda seconds: now.insert(0, now[0] + seconds))

    def site(*_):
        asked.append(now[0])
        if len(asked) == 3:
            raise BotCheckError("proof of a person")
        return SimpleNamespace(path=tmp_path)

    monkeypatch.setattr(downloader, "time", clock)
    monkeypatch.setattr(downloader, "download", site)
    polite, sources = (
        downloader.Downloader(Fetching()),
        [link_source(f"youtu.be/abcdefghi{n}0") for n in range(5)],
    )
    assert [polite.download(source, tmp_path) for source in sources[:2]] == [tmp_path] * 2
    for source in sources[2:]:
        with pytest.raises(BotCheckError):
            polite.download(source, tmp_path)
    assert asked == [1000, 1012, 1024]


def test_unusable_labels_are_named(made, tmp_path):
    with pytest.raises(UsageError, match="not a labels-only copy"):
        restore(made.folder, tmp_path / "out")
    with pytest.raises(UsageError, match="no file or folder 'nowhere'"):
        restore(made.labels, tmp_path / "out", ["nowhere"])
    labels = shutil.copytree(made.labels, tmp_path / "labels")
    (labels / "samples/000000.parquet").write_bytes(b"cut")
    with pytest.raises(UsageError, match="missing or damaged"):
        restore(labels, tmp_path / "out")
    (labels / "labels.json").write_text((labels / "labels.json").read_text().replace('"id": "', '"id": "../'))
    with pytest.raises(UsageError, match=r"labels\.json is damaged"):
        restore(labels, tmp_path / "out")


@given(st.lists(st.sets(st.integers(0, 3)), max_size=400))
def test_frames_are_paired_in_order_and_no_sure_pair_is_missed(offsets):
    def comparisons(labelled, own):
        return [Comparison(labelled + offset, 0, 0.1, 0, 0, 0, 0) for offset in sorted(own)]

    pairs = pair_in_order({labelled: comparisons(labelled, own) for labelled, own in enumerate(offsets)})
    assert all(found - labelled in offsets[labelled] for labelled, found in pairs.items())
    assert all(a < b and c < d for (a, c), (b, d) in pairwise(pairs.items()))
    assert len(pairs) >= sum(0 in own for own in offsets)
    assert len(pair_in_order({labelled: comparisons(labelled, {0, 1, 2}) for labelled in range(300)})) == 300
