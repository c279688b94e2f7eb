import shutil
from functools import partial

import cv2
import duckdb
import numpy as np
import pytest

import handmill
from handmill.fitting.paper import fit_paper
from handmill.hand.camera import image_vertices, project
from handmill.hand.metrics import pa_mpjpe
from handmill.hand.model import load_model
from handmill.hand.skinning import pose_hand
from handmill.media.encoding import write_video
from handmill.media.probing import probe
from handmill.media.video import read_frames
from handmill.network.settings import PRESETS
from handmill.storage.dataset import Dataset
from handmill.storage.schema import PARAMETERS, to_numpy
from tests.flows.runs import samples, snapshot
from tests.loopback import serve

pytestmark = pytest.mark.usefixtures("prefect_url")


@pytest.fixture(scope="module")
def real(data, prefect_url, tmp_path_factory):
    """All the real clips, collected from a link list."""
    folder = tmp_path_factory.mktemp("real")
    names = sorted(path.relative_to(data / "videos") for path in (data / "videos").rglob("*.m*"))
    with serve(data / "videos") as server:
        (folder / "links.txt").write_text("\n".join(map(server.url, names)))
        summary = handmill.collect(folder / "links.txt", folder / "out")
    return summary, folder / "out"


def rows_of(table, name):
    return table.filter([name in uri for uri in table["source_uri"].to_pylist()])


def test_real_clips_give_shards_that_pyarrow_and_duckdb_read(real):
    summary, out = real
    assert summary.ok and [source.state for source in summary.sources] == ["done"] * 29
    assert summary.found == summary.kept + sum(summary.dropped.values())
    counts = duckdb.sql(
        f"select count(*), count(distinct sample_id) from '{out}/samples/*.parquet'"
    ).fetchall()[0]
    assert counts == (summary.kept, summary.kept) == (len(samples(out)),) * 2
    assert summary.kept > 200
    assert set(samples(out)["split"].to_pylist()) == {"train", "val", "test"}
    assert cv2.imread(str(out / "contact_sheet.jpg")).shape == (1024, 1536, 3)
    assert not [path for name in ("downloads", "parts", "tmp") for path in (out / name).rglob("*.*")]


def test_the_clip_without_hands_gives_no_row(real):
    assert len(rows_of(samples(real[1]), "no_hands")) == 0


def test_the_webcam_hand_is_right_and_its_mirror_image_is_left(real, data, tmp_path):
    sides = to_numpy(rows_of(samples(real[1]), "webcam"), "is_left")
    assert len(sides) > 70 and not sides.any()
    video = probe(data / "videos" / "webcam_one_hand_dex.mp4")
    frames = read_frames(video, range(0, len(video.timestamps), 6))
    write_video(tmp_path / "mirrored.mp4", (cv2.flip(frame.bgr, 1) for frame in frames), 5)
    handmill.collect(tmp_path / "mirrored.mp4", tmp_path / "out")
    sides = to_numpy(samples(tmp_path / "out"), "is_left")
    assert len(sides) > 70 and sides.all()


def test_stored_parameters_reproduce_joints_and_vertices_on_both_sides(real):
    table = samples(real[1])
    is_left, K = to_numpy(table, "is_left"), to_numpy(table, "K")
    assert 20 < is_left.sum() < len(table) - 20
    mesh = pose_hand(load_model(), *(to_numpy(table, name) for name in PARAMETERS), is_left)
    np.testing.assert_allclose(mesh.joints, to_numpy(table, "joints_3d"), atol=1e-5)
    np.testing.assert_allclose(project(mesh.joints, K), to_numpy(table, "joints_2d"), atol=0.01)
    np.testing.assert_allclose(image_vertices(mesh.vertices, K), to_numpy(table, "vertices"), atol=0.01)


def test_the_demo_fit_matches_the_rendered_truth(clip, tmp_path):
    write_video(tmp_path / "demo.mp4", clip.frames, clip.fps)
    handmill.collect(tmp_path / "demo.mp4", tmp_path / "out")
    table = samples(tmp_path / "out")
    frames = to_numpy(table, "frame_index")
    assert len(table) >= 18 and not to_numpy(table, "is_left").any()
    np.testing.assert_allclose(to_numpy(table, "timestamp"), frames / clip.fps, atol=1e-3)
    error_px = np.linalg.norm(to_numpy(table, "joints_2d") - clip.joints_2d[frames], axis=-1).mean(axis=1)
    assert (error_px / to_numpy(table, "size_px")).mean() < 0.05
    assert pa_mpjpe(to_numpy(table, "joints_3d"), clip.joints_3d[frames]).mean() < 0.009


def test_a_rerun_does_nothing_and_a_longer_list_does_only_what_is_new(site, tmp_path):
    links = [site.url("a.mp4"), site.url("b.mp4")]
    first = handmill.collect(links, tmp_path)
    before, requests = snapshot(tmp_path), site.requests.copy()
    assert handmill.collect(links, tmp_path).kept == first.kept > 0
    assert (snapshot(tmp_path), site.requests) == (before, requests)

    assert handmill.collect([site.url("c.mp4"), *links], tmp_path).kept == len(samples(tmp_path)) > first.kept
    assert before.items() <= snapshot(tmp_path).items()
    assert (site.requests - requests).keys() == {"c.mp4"}


def test_rows_do_not_depend_on_the_sources_that_share_their_batch(clips, tmp_path):
    handmill.collect([clips / "a.mp4", clips / "left.mp4"], tmp_path / "together")
    for name in ("a.mp4", "left.mp4"):
        handmill.collect(clips / name, tmp_path / "apart")
    assert samples(tmp_path / "together").equals(samples(tmp_path / "apart"))


def test_new_thresholds_and_caps_reuse_the_fits(site, tmp_path):
    link = site.url("a.mp4")
    handmill.collect(link, tmp_path)
    whole, requests, hands = samples(tmp_path), site.requests.copy(), tmp_path / "hands" / "000000.parquet"
    fitted_at = hands.stat().st_mtime_ns
    for selection in ("coverage", "random"):
        capped = handmill.collect(link, tmp_path, max_per_video=3, selection=selection)
        assert len(samples(tmp_path)) == 3 and capped.dropped["over_cap"] == len(whole) - 3
    strict = handmill.collect(link, tmp_path, min_size_px=5000, reset="max-per-video")
    assert strict.dropped == {"too_small": strict.found} and samples(tmp_path).schema == whole.schema
    handmill.collect(link, tmp_path, reset="all")
    assert samples(tmp_path).equals(whole)
    assert (site.requests, hands.stat().st_mtime_ns) == (requests, fitted_at)


def test_a_new_rate_replaces_the_rows_of_the_listed_source_only(clips, tmp_path):
    handmill.collect([clips / "a.mp4", clips / "b.mp4"], tmp_path)
    before = samples(tmp_path)
    summary = handmill.collect(clips / "a.mp4", tmp_path, fps=15)
    after = samples(tmp_path)
    [source], [change] = summary.sources, summary.changes
    assert source.frames == 24 and len(rows_of(after, "a.mp4")) == source.kept == change.after
    assert source.kept > change.before == len(rows_of(before, "a.mp4")) and summary.kept == len(after)
    assert rows_of(after, "b.mp4").equals(rows_of(before, "b.mp4"))
    assert set(rows_of(after, "a.mp4")["split"].to_pylist()) == {"train"}


def test_the_same_video_under_another_name_or_size_is_noticed(clip, clips, tmp_path):
    shutil.copy(clips / "a.mp4", tmp_path / "copy.mp4")
    write_video(tmp_path / "small.mp4", (cv2.resize(bgr, (480, 360)) for bgr in clip.frames[:24]), clip.fps)
    inputs = [clips / "a.mp4", tmp_path / "copy.mp4", tmp_path / "small.mp4", clips / "left.mp4"]
    original, copy, small, mirrored = handmill.collect(inputs, tmp_path / "out").sources
    assert (copy.duplicate_of, small.duplicate_of, mirrored.state) == (original.id, original.id, "done")
    assert set(samples(tmp_path / "out")["source_id"].to_pylist()) == {original.id, mirrored.id}


def test_a_folder_of_photos_with_a_bad_one_and_the_dataset_inside_it(clip, tmp_path):
    for index in (0, 30):
        cv2.imwrite(str(tmp_path / f"{index}.png"), clip.frames[index])
    (tmp_path / "broken.jpg").write_bytes(b"\xff\xd8 not a picture")
    for _ in range(2):
        summary = handmill.collect(tmp_path, tmp_path / "out")
        assert [source.state for source in summary.sources] == ["done", "done", "failed"]
        assert samples(tmp_path / "out")["frame_index"].to_pylist() == [0, 0]


def test_a_feed_is_expanded_in_every_run(clips, tmp_path):
    shutil.copytree(clips, folder := tmp_path / "site")
    with serve(folder) as server:
        for names in ("a", "ab"):
            items = "".join(f'<item><enclosure url="{server.url(name)}.mp4"/></item>' for name in names)
            (folder / "feed.rss").write_text(f'<?xml version="1.0"?><rss><channel>{items}</channel></rss>')
            summary = handmill.collect(server.url("feed.rss"), tmp_path / "out")
            assert [source.state for source in summary.sources] == ["done"] * len(names)


def test_downloads_are_kept_on_request_and_own_files_always(site, clips, tmp_path):
    shutil.copy(clips / "b.mp4", own := tmp_path / "b.mp4")
    handmill.collect([site.url("a.mp4"), own], tmp_path / "out", keep_videos=True)
    [kept] = (tmp_path / "out" / "kept_videos").iterdir()
    assert kept.read_bytes() == (clips / "a.mp4").read_bytes() and own.read_bytes()


def test_a_dataset_refuses_a_second_hand_model(data, clips, tmp_path):
    stand_in = data / "mano_layout" / "stand_in_right.pkl"
    assert handmill.collect(clips / "a.mp4", tmp_path, model=stand_in).kept
    assert Dataset.open(tmp_path).info.model.name == "MANO"
    assert handmill.collect(clips / "b.mp4", tmp_path).sources[0].kept, "it remembers its model"
    handmill.collect(clips / "a.mp4", other := tmp_path / "open-hand")
    before = snapshot(other)
    with pytest.raises(handmill.UsageError, match="cannot mix"):
        handmill.collect(clips / "b.mp4", other, model=stand_in)
    assert snapshot(other) == before


def test_another_solver_refits_the_stored_detections(site, tmp_path, monkeypatch):
    monkeypatch.setattr("handmill.fitting.paper.fit_paper", partial(fit_paper, steps=(150, 250)))
    handmill.collect(site.url("a.mp4"), tmp_path, fps=1)
    fast, requests = samples(tmp_path), site.requests.copy()
    handmill.collect(site.url("a.mp4"), tmp_path, fps=1, solver="paper", max_implausibility=1e6)
    paper = samples(tmp_path)
    assert site.requests == requests and paper["keypoints"].equals(fast["keypoints"])
    assert 1e-4 < pa_mpjpe(to_numpy(paper, "joints_3d"), to_numpy(fast, "joints_3d")).mean() < 0.02


def test_a_collection_can_end_in_training_which_a_rerun_does_not_repeat(clips, tmp_path, monkeypatch):
    brief = PRESETS["small"].model_copy(update={"max_steps": 2, "batch_size": 4, "pretrained": False})
    monkeypatch.setitem(PRESETS, "small", brief)
    run = handmill.collect(clips / "a.mp4", tmp_path / "out", train="small").run
    written = {path: path.stat().st_mtime_ns for path in run.glob("*.safetensors")}
    assert written and run.parent == tmp_path / "out-runs"
    assert handmill.collect(clips / "a.mp4", tmp_path / "out", train="small").run == run
    assert written == {path: path.stat().st_mtime_ns for path in written}
