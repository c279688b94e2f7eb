"""Subtitles and chapters."""

import subprocess
from unittest import mock

import imageio_ffmpeg
import pytest

from handmill.collection import downloads
from handmill.media.download import DownloadOptions, download
from handmill.media.site_texts import site_texts
from handmill.media.sources import link_source
from handmill.media.texts import Text
from handmill.sharing.remove import remove
from tests.collecting import collect
from tests.collection.test_frames import QUICK, SEEN, stored, write_shots
from tests.loopback import serve

SRT = "\ufeff1\r\n00:00:00,100 --> 00:00:00,900\r\n<i>Grüße</i> if a < b\r\n<script>x</script>\r\n"
VTT = "WEBVTT\n\nNOTE no text\n\nfirst\n00:00.500 --> 00:01.000 align:start\n<v Ann>You &amp; &lt;me&gt;\n"
PAGE = """<video src="a.mp4"><track kind="subtitles" srclang="de" src="de.srt">
<track kind="subtitles" srclang="en" src="en.vtt"></video>"""
GERMAN = Text("subtitle", "de", 0.1, 0.9, "Grüße if a < b\n<script>x</script>")
ENGLISH = Text("subtitle", "en", 0.5, 1, "You & <me>")


def texts(out):
    table = stored(out, "texts")
    return [Text(*row) for row in zip(*(table[name] for name in Text._fields), strict=True)]


@pytest.fixture
def site(tmp_path):
    write_shots(tmp_path / "a.mp4", 10)
    for name, text in {"de.srt": SRT, "en.vtt": VTT, "page.html": PAGE}.items():
        (tmp_path / name).write_bytes(text.encode())
    with serve(tmp_path) as server:
        yield server


def test_files_beside_a_video_and_its_own_chapters_are_stored_and_removed_with_it(tmp_path):
    chapter = r"[CHAPTER]|TIMEBASE=1/10|START=2|END=8|title=One \= \#1".replace("|", "\n")
    (tmp_path / "meta").write_text(f";FFMETADATA1\n{chapter}\n")
    inputs = ["-i", write_shots(tmp_path / "plain.mp4", 10), "-i", tmp_path / "meta"]
    subprocess.run(
        [imageio_ffmpeg.get_ffmpeg_exe(), *inputs, "-c", "copy", video := tmp_path / "a.mkv"],
        check=True,
        capture_output=True,
    )
    (tmp_path / "a.de.srt").write_bytes(SRT.encode())
    (tmp_path / "ab.vtt").write_text(VTT)
    other = write_shots(tmp_path / "ab.mp4", 10, seed=1)
    collect([video, other], out := tmp_path / "out", motion=True, **QUICK)
    unnamed = ENGLISH._replace(language=None)
    assert texts(out) == [GERMAN, Text("chapter", None, 0.2, 0.8, "One = #1"), unnamed]

    SEEN.clear()
    (tmp_path / "a.en.vtt").write_text(VTT)
    assert [change.what for change in collect([video, other], out).changes] == ["subtitles read again"]
    assert ENGLISH in texts(out) and len(texts(out)) == 4 and not SEEN
    remove(out, str(video))
    assert texts(out) == [unnamed]


@pytest.mark.parametrize(
    ("data", "cause"), [(SRT[1:].encode("cp1252"), "not UTF-8"), (b"<html>", "left out")]
)
def test_a_file_that_cannot_be_read_costs_a_warning(tmp_path, caplog, data, cause):
    (tmp_path / "a.srt").write_bytes(data)
    assert collect([write_shots(tmp_path / "a.mp4", 3)], tmp_path / "out", motion=True, **QUICK).ok
    assert cause in caplog.text


@pytest.mark.parametrize("fault", [None, 404, 429])
def test_a_site_gives_its_subtitles_and_their_failure_spares_the_video(site, tmp_path, fault):
    site.fail("de.srt", fault)
    for _ in range(2):
        video = download(link_source(site.url("page.html")), tmp_path / "d", DownloadOptions(with_texts=True))
        assert video.path.is_file() and video.texts == ([ENGLISH] if fault else [ENGLISH, GERMAN])
    assert site.requests["en.vtt"] == 1


def test_a_kept_video_gets_its_texts_once_and_keeps_them_when_the_link_dies(site, tmp_path):
    def run(**settings):
        fetch = lambda job: downloads.fetch(job, mock.Mock(pace_s=0))  # noqa: E731
        assert collect([site.url("page.html")], tmp_path / "out", fetch=fetch, **settings).ok

    run(keep_videos=True, **QUICK)
    assert not site.requests["en.vtt"]
    run(motion=True)
    site.fail("page.html", 404)
    run(fps=5)
    assert texts(tmp_path / "out") == [GERMAN, ENGLISH]


def test_of_automatic_captions_only_the_spoken_language_is_taken_and_each_line_once(tmp_path):
    cues = ["00.000 --> 00:02.000\n \nhello<00:00:01.000><c> you</c>", "02.000 --> 00:02.010\nhello you\n "]
    data = "\n\n00:".join(["WEBVTT", *cues, "02.010 --> 00:04.000\nhello you\nthere"])
    info = {
        "automatic_captions": {name: [{"ext": "vtt", "data": data}] for name in ("de", "en-orig", "en")},
        "subtitles": {"live_chat": [{"ext": "json"}]},
        "chapters": [{"start_time": 0, "end_time": 4, "title": "Intro"}],
    }
    found = site_texts(mock.MagicMock(), info, tmp_path)
    assert [(each.language, each.text) for each in found] == [
        (None, "Intro"),
        ("en", "hello you"),
        ("en", "there"),
    ]
