import os
import shutil
import subprocess
import sys
import time

import imageio_ffmpeg
import pytest

import handmill
from handmill.collection import backoff, downloads
from handmill.media import process
from handmill.storage.dataset import Dataset
from tests import loopback
from tests.flows.runs import samples, snapshot

pytestmark = pytest.mark.usefixtures("prefect_url")


@pytest.fixture(autouse=True)
def one_retry(monkeypatch):
    monkeypatch.setattr(backoff, "RETRIES", 1)


def states(summary):
    return [source.state for source in summary.sources]


def assert_mended_by_a_rerun(inputs, out):
    """Nothing lost and nothing doubled."""
    assert handmill.collect(inputs, out).ok
    handmill.collect(inputs, undisturbed := out.with_name("undisturbed"))
    assert samples(out).drop(["split"]).equals(samples(undisturbed).drop(["split"]))


def test_dead_links_and_unreadable_files_are_recorded_and_not_retried(site, clips, tmp_path):
    (cut := tmp_path / "cut.mp4").write_bytes((clips / "long.mp4").read_bytes()[:60_000])
    inputs = [site.url("gone.mp4"), cut, site.url("a.mp4")]
    summary = handmill.collect(inputs, out := tmp_path / "out")
    assert states(summary) == ["failed", "failed", "done"] and not summary.ok
    assert "404" in summary.sources[0].cause and "truncated" in summary.sources[1].cause
    assert len(samples(out)) == summary.sources[2].kept > 0
    requests = site.requests.copy()
    assert states(handmill.collect(inputs, out)) == states(summary) and site.requests == requests
    handmill.collect(inputs, out, retry_failed=True)
    assert (site.requests - requests).keys() == {"gone.mp4"}


@pytest.mark.parametrize(
    ("fault", "cause"), [(429, "limits the rate"), ("cut", "connection was cut"), ("stall", "in time")]
)
def test_a_passing_failure_has_its_cause_and_is_retried_by_the_next_run(site, tmp_path, fault, cause):
    links = [site.url("a.mp4"), site.url("b.mp4")]
    site.fail("a.mp4", fault)
    summary = handmill.collect(links, tmp_path / "out", timeout_s=0.5)
    assert states(summary) == ["failed", "done"] and cause in summary.sources[0].cause
    site.heal()
    assert_mended_by_a_rerun(links, tmp_path / "out")


def test_a_brief_rate_limit_is_waited_out(site, tmp_path):
    site.fail("a.mp4", 429, times=1)
    assert handmill.collect(site.url("a.mp4"), tmp_path, pace_s=0.1).ok


def test_downloads_from_one_site_keep_their_pace(site, tmp_path, monkeypatch):
    starts, download = [], downloads.download
    monkeypatch.setattr(
        downloads, "download", lambda *a, **k: starts.append(time.monotonic()) or download(*a, **k)
    )
    handmill.collect([site.url(f"{name}.mp4") for name in "abc"], tmp_path, pace_s=1.5)
    assert len(starts) == 3 and starts[2] - starts[0] > 2


def test_a_bot_check_postpones_the_rest_of_the_site(site, clips, tmp_path, monkeypatch):
    monkeypatch.setitem(loopback._Handler.responses, 418, ("Sign in to confirm you are not a bot", ""))
    names = [f"{number}.mp4" for number in range(200)]
    for name in names:
        site.fail(name, 418)
    summary = handmill.collect([*map(site.url, names), clips / "a.mp4"], tmp_path)
    assert states(summary) == ["postponed"] * 200 + ["done"]
    assert "proof of a person" in summary.sources[-2].cause
    assert len(site.requests) <= os.cpu_count() + 2


def test_a_missing_hls_fragment_gives_no_rows_until_it_is_back(clips, tmp_path):
    segments = ["-g", "8", "-hls_time", "0.5", "-hls_playlist_type", "vod", tmp_path / "v.m3u8"]
    subprocess.run(
        [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-i", clips / "a.mp4", *segments], check=True
    )
    with loopback.serve(tmp_path) as server:
        server.fail("v1.ts", 404)
        summary = handmill.collect(server.url("v.m3u8"), tmp_path / "out")
        assert "fragment" in summary.sources[0].cause and len(samples(tmp_path / "out")) == 0
        server.heal()
        assert_mended_by_a_rerun(server.url("v.m3u8"), tmp_path / "out")


def test_a_hung_ffmpeg_is_stopped(clips, tmp_path):
    (hung := tmp_path / "ffmpeg").write_text(f"#!{sys.executable}\nimport time\ntime.sleep(600)\n")
    hung.chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IMAGEIO_FFMPEG_EXE", str(hung))
        patch.setattr(process, "STALL_S", 0.5)
        assert "ffmpeg hung" in handmill.collect(clips / "a.mp4", tmp_path / "out").sources[0].cause
    assert_mended_by_a_rerun(clips / "a.mp4", tmp_path / "out")


@pytest.mark.parametrize("kilobytes", [90, 200, 330])
def test_a_full_disk_stops_the_run_and_spoils_nothing(clips, tmp_path, kilobytes):
    def mount(options):
        return subprocess.run(
            ["mount", "-t", "tmpfs", "-o", options, "small", out], capture_output=True
        ).returncode

    (out := tmp_path / "out").mkdir()
    if not shutil.which("mount") or mount(f"size={kilobytes}k"):
        pytest.skip("mounting a small disk needs root")
    try:
        inputs = [clips / "a.mp4", clips / "b.mp4"]
        with pytest.raises(OSError, match="No space left"):
            handmill.collect(inputs, out)
        assert not mount("remount,size=50m")
        assert_mended_by_a_rerun(inputs, out)
    finally:
        subprocess.run(["umount", out], check=True)


def test_a_second_run_on_one_dataset_is_refused(clips, tmp_path):
    with Dataset.create_or_edit(tmp_path), pytest.raises(handmill.UsageError, match="another run is writing"):
        handmill.collect(clips / "a.mp4", tmp_path)
    assert handmill.collect(clips / "a.mp4", tmp_path).ok


def test_a_site_that_refuses_the_whole_session_costs_no_link_for_good(site, tmp_path):
    names = ["a.mp4", "b.mp4", "c.mp4", "left.mp4", *(f"{number}.mp4" for number in range(20))]
    for name in names:
        site.fail(name, 403)
    summary = handmill.collect(list(map(site.url, names)), tmp_path)
    assert states(summary)[-1] == "postponed" and not any(source.permanent for source in summary.sources)
    site.heal()
    assert states(handmill.collect(list(map(site.url, names[:4])), tmp_path)) == ["done"] * 4


def test_videos_can_be_kept_later_and_serve_once_their_links_are_dead(site, tmp_path):
    handmill.collect(link := site.url("a.mp4"), tmp_path)
    before = snapshot(tmp_path)
    assert handmill.collect(link, tmp_path, keep_videos=True).ok and snapshot(tmp_path) == before
    site.fail("a.mp4", 404)
    [source] = handmill.collect(link, tmp_path, fps=15).sources
    assert (source.state, source.frames, source.title) == ("done", 24, "a")


def test_feeds_that_list_only_each_other_fail(tmp_path):
    with loopback.serve(tmp_path) as server:
        for name, other in ("ab", "ba"):
            item = f'<item><enclosure url="{server.url(other)}.rss"/></item>'
            (tmp_path / f"{name}.rss").write_text(
                f'<?xml version="1.0"?><rss><channel>{item}</channel></rss>'
            )
        assert states(handmill.collect(server.url("a.rss"), tmp_path / "out")) == ["failed"]
