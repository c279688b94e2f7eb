"""What a source is: moved, copied, edited, grouped, withheld and allowed again."""

import shutil

import cv2
import numpy as np
import pytest

from handmill.errors import UsageError
from handmill.local_paths import recall
from handmill.media.encoding import write_video
from handmill.media.sources import link_source
from handmill.sharing.remove import remove
from handmill.storage.dataset import Dataset
from handmill.storage.schema import to_numpy
from tests.collecting import collect
from tests.flows.runs import samples, snapshot
from tests.sharing.building import files_holding


@pytest.fixture
def inputs(clips, tmp_path):
    (folder := tmp_path / "private-name" / "clips").mkdir(parents=True)
    shutil.copy(clips / "a.mp4", folder)
    return folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def photos(clip, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for index in (0, 20, 40):
        cv2.imwrite(str(folder / f"{index:02d}.png"), clip.frames[index])
    return folder


def column(out, name):
    return set(samples(out)[name].to_pylist())


def splits(out):
    return {
        row["source_uri"]: row["split"] for row in samples(out).select(["source_uri", "split"]).to_pylist()
    }


def test_a_dataset_holds_only_the_path_below_the_input(inputs, out):
    (inputs / "day").mkdir()
    (inputs / "a.mp4").rename(inputs / "day/a.mp4")
    (inputs / "broken.mp4").write_bytes(bytes(1000))
    assert len(collect([inputs], out).failed) == 1
    assert column(out, "source_uri") == {"day/a.mp4"} and not files_holding(out, "private-name", "pytest")


def test_a_moved_file_keeps_its_rows_and_takes_its_new_name_and_new_settings(inputs, out):
    [before] = collect([inputs], out).sources
    moved = (inputs / "a.mp4").rename(inputs.parent / "renamed.mp4")
    summary = collect([moved], out)
    assert [change.what for change in summary.changes] == ["now named renamed.mp4"]
    assert column(out, "source_uri") == {"renamed.mp4"} and column(out, "source_id") == {before.id}
    assert not files_holding(out / "hands", "a.mp4") and not files_holding(out / "outcomes", "a.mp4")
    written = snapshot(out)
    assert collect([moved], out).kept == before.kept and snapshot(out) == written
    [after] = collect([moved], out, fps=15).sources
    assert (after.id, after.frames, recall(after.path_key)) == (before.id, 24, moved)


def test_new_settings_for_a_copy_reach_its_original(inputs, out):
    [before] = collect([inputs], out).sources
    summary = collect([shutil.copy(inputs / "a.mp4", inputs / "copy.mp4")], out, fps=15)
    assert [(each.state, each.frames) for each in summary.sources] == [("done", 24), ("duplicate", 24)]
    assert column(out, "source_id") == {before.id} and column(out, "source_uri") == {"a.mp4"}


@pytest.mark.parametrize("fresh", ["http://127.0.0.1/old/a.mp4?token=2", "http://127.0.0.1/new/a.mp4"])
def test_a_link_with_a_fresh_token_is_the_same_source(clips, out, fresh):
    links = ["http://127.0.0.1/old/a.mp4?token=1", fresh]
    downloads = {link_source(link).id: clips / "a.mp4" for link in links}
    [before] = collect(links[:1], out, downloads).sources
    assert collect([fresh], out, downloads, fps=15).frames == 24
    assert column(out, "source_id") == {before.id} and column(out, "source_uri") == {link_source(fresh).name}


def test_a_file_trimmed_in_place_replaces_its_rows_which_can_come_back(clip, inputs, out):
    [whole] = collect([inputs], out).sources
    rows = samples(out)
    (inputs / "a.mp4").write_bytes(bytes(1000))
    assert not collect([inputs], out).ok and samples(out).equals(rows), "a spoilt file replaces nothing"
    write_video(inputs / "a.mp4", clip.frames[6:24], clip.fps)
    summary = collect([inputs], out)
    [trimmed], [change] = summary.sources, summary.changes
    assert column(out, "source_id") == {trimmed.id} and column(out, "split") == {whole.split}
    assert (change.before, change.after) == (whole.kept, 0) and summary.kept == trimmed.kept
    assert collect([inputs], out, keep_replaced=True).kept == whole.kept + trimmed.kept
    assert not collect([inputs], out).changes


def test_a_trimmed_file_has_the_settings_and_split_of_its_original_which_may_stay(clip, clips, inputs, out):
    collect([inputs], out, fps=15)
    collect([clips / "left.mp4"], out, fps=1)
    (inputs / "a.mp4").rename(inputs / "whole.mp4")
    write_video(inputs / "a.mp4", clip.frames[:19], clip.fps)
    assert [(each.state, each.frames) for each in collect([inputs], out).sources] == [
        ("done", 19),
        ("done", 24),
    ]
    assert splits(out) == {"whole.mp4": "train", "a.mp4": "train", "left.mp4": "val"}


def test_a_split_for_a_duplicate_moves_its_footage(clip, inputs, out, tmp_path):
    collect([inputs], out)
    write_video(
        small := tmp_path / "small.mp4", (cv2.resize(bgr, (480, 360)) for bgr in clip.frames[:24]), clip.fps
    )
    assert collect([small], out, split="test").sources[0].state == "duplicate"
    assert splits(out) == {"a.mp4": "test"}


def test_an_edit_between_the_blocks_that_an_id_samples_is_noticed(clip, tmp_path, out):
    frame = cv2.resize(clip.frames[0], None, fx=3, fy=3)
    cv2.imwrite(str(photo := tmp_path / "large.bmp"), frame)
    [before] = collect([photo], out).sources
    frame[-20, :10] = 255 - frame[-20, :10]
    cv2.imwrite(str(photo), frame)
    [after] = collect([photo], out).sources
    assert after.id == before.id and after.sha256 != before.sha256


def test_videos_that_differ_only_in_their_hands_both_stay_in_one_split(data, out):
    summary = collect([data / "faults" / f"inset_{name}.mp4" for name in "ab"], out, min_confidence=0)
    assert [source.state for source in summary.sources] == ["done", "done"]
    assert len({source.split_group for source in summary.sources}) == 1


def test_a_videos_geometry_does_not_depend_on_its_resolution(data, tmp_path):
    distances = []
    for name in ("plain", "half_size"):
        collect([data / "faults" / f"{name}.mp4"], tmp_path / name, min_sharpness=0)
        distances.append(np.median(to_numpy(samples(tmp_path / name), "joints_3d")[:, 0, 2]))
    assert distances[1] == pytest.approx(distances[0], rel=0.1)


def test_a_folders_photos_are_one_group_even_after_it_has_moved(clip, clips, photos, out):
    collect([clips / "a.mp4", photos], out)
    cv2.imwrite(str((moved := photos.rename(photos.with_name("moved"))) / "60.png"), clip.frames[60])
    collect([moved], out)
    assert splits(out) == {"a.mp4": "train"} | dict.fromkeys(("00.png", "20.png", "40.png", "60.png"), "val")


def test_groups_and_splits_can_be_set_at_any_time(clips, photos, out, tmp_path):
    collect([photos], out, group_by="source")
    assert list(splits(out).values()) == ["train", "val", "test"]
    hands = (out / "hands/000000.parquet").stat().st_mtime_ns
    collect([photos / "20.png", photos / "40.png"], out, group="signer 1")
    assert list(splits(out).values()) == ["train", "val", "val"]
    (listed := tmp_path / "list.csv").write_text(f"path,group,split\n{clips / 'a.mp4'},signer 1,test\n")
    assert [change.what for change in collect([listed], out).changes] == ["moved from val to test"] * 2
    collect([photos / "00.png"], out, split="val")
    collect([photos, clips / "a.mp4"], out, fps=2)
    assert splits(out) == {"00.png": "val", "20.png": "test", "40.png": "test", "a.mp4": "test"}
    assert (out / "hands/000000.parquet").stat().st_mtime_ns == hands


def test_creative_commons_on_a_rerun_withholds_the_other_links_until_it_is_lifted(clips, out):
    links = [f"http://127.0.0.1/{name}.mp4" for name in "ac"]
    downloads = {link_source(link).id: clips / link[-5:] for link in links}
    free = collect(links[:1], out, downloads, {"licence": "Creative Commons Attribution"}).kept
    collect(links, out, downloads)
    rows, summary = samples(out), collect(links, out, creative_commons=True)
    assert [source.state for source in summary.sources] == ["done", "excluded"] and summary.changes
    assert summary.kept == len(samples(out)) == collect(links, out).kept == free < len(rows)
    collect(links, out, creative_commons=False)
    assert samples(out).equals(rows)


def test_a_removed_source_is_skipped_with_its_reason_and_can_be_allowed_again(inputs, out):
    [before] = collect([inputs], out).sources
    remove(out, before.id)
    shutil.copy(inputs / "a.mp4", inputs / "copy.mp4")
    summary = collect([inputs], out)
    assert all("--allow-removed" in source.cause for source in summary.sources) and len(summary.sources) == 2
    assert not list(Dataset.open(out).ledger)
    assert collect([inputs], out, allow_removed=True).kept == collect([inputs], out).kept == before.kept


def test_labels_do_not_mix_into_predictions(inputs, out):
    collect([inputs], out)
    with Dataset.edit(out) as dataset:
        dataset.ledger.save(dataset.ledger.batches[0].model_copy(update={"origin": "predict"}))
    with pytest.raises(UsageError, match="holds predictions"):
        collect([inputs], out)
