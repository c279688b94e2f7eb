"""Real yt-dlp against a loopback server. YouTube itself is never contacted."""

import base64
import logging
import pickle
import time
import traceback
from dataclasses import replace
from email.utils import formatdate

import pytest
from tblib import pickling_support

from handmill.errors import (
    BotCheckError,
    NotYetError,
    PermanentError,
    RateLimitError,
    RefusedError,
    SourceError,
    UsageError,
    without_history,
)
from handmill.media import download as module
from handmill.media.download import DownloadOptions, Playlist, download, expand, is_youtube
from handmill.media.failures import classify
from handmill.media.probing import probe
from handmill.media.sources import link_source
from tests.loopback import serve
from tests.media.clips import encode, run_ffmpeg

OPTIONS = DownloadOptions(timeout_s=5)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "other").mkdir()
    encode(folder / "other" / "a.mp4", numbers=range(10))
    run_ffmpeg("-i", encode(folder / "a.mp4"), "-c copy -hls_time 1 -hls_list_size 0", folder / "a.m3u8")
    (folder / "live.m3u8").write_text((folder / "a.m3u8").read_text().replace("#EXT-X-ENDLIST", ""))
    (folder / "one.html").write_text('<html><title>One</title><video src="a.mp4"></video></html>')
    (folder / "two.html").write_text(
        '<html><video src="a.mp4"></video><video src="other/a.mp4"></video></html>'
    )
    (folder / "none.html").write_text("<html><title>Nothing</title></html>")
    return folder


@pytest.fixture
def server(site):
    with serve(site) as server:
        yield server


@pytest.fixture
def fetch(server, tmp_path):
    def fetch(name, options=OPTIONS, **more):
        return download(link_source(server.url(name)), tmp_path / "50%(id)s $HOME", options, **more)

    return fetch


def raised(call, *args, **kwargs):
    with pytest.raises(SourceError) as caught:
        call(*args, **kwargs)
    assert "\n" not in str(caught.value)
    return caught.type, str(caught.value).partition(" (")[0]


def write_feed(server, links):
    items = "".join(f'<item><title>t</title><enclosure url="{link}"/><guid>g</guid></item>' for link in links)
    (server.folder / "feed.xml").write_text(f'<?xml version="1.0"?><rss><channel>{items}</channel></rss>')


def test_a_finished_download_is_reused_and_a_spoilt_one_is_not(fetch, server, site, tmp_path):
    result = fetch("a.mp4")
    assert result.path.read_bytes() == (site / "a.mp4").read_bytes() and result.title == "a"
    assert result.path.parent == tmp_path / "50%(id)s $HOME"
    server.requests.clear()
    assert fetch("a.mp4") == result and not server.requests
    result.path.write_bytes(b"cut")
    assert fetch("a.mp4").path.read_bytes() == (site / "a.mp4").read_bytes()


@pytest.mark.parametrize("name", ["a.m3u8", "one.html"])
def test_streams_and_pages(fetch, name):
    assert len(probe(fetch(name).path).timestamps) == 120


@pytest.mark.parametrize(
    ("name", "faulty", "fault", "kind", "cause"),
    [
        ("a.mp4", "a.mp4", 404, PermanentError, "the link is dead"),
        ("a.mp4", "a.mp4", 403, RefusedError, "the site refuses access"),
        ("a.mp4", "a.mp4", 429, RateLimitError, "the site limits the rate of requests"),
        ("a.mp4", "a.mp4", 503, SourceError, "the server has a fault"),
        ("a.mp4", "a.mp4", "cut", SourceError, "the connection was cut"),
        ("a.mp4", "a.mp4", "stall", SourceError, "the server did not answer in time"),
        ("a.m3u8", "a2.ts", 404, SourceError, "a fragment of the stream is missing"),
        ("a.m3u8", "a2.ts", 429, RateLimitError, "the site limits the rate of requests"),
        ("a.m3u8", "a2.ts", "cut", SourceError, "the connection was cut"),
    ],
)
def test_a_fault_has_a_cause_and_spoils_no_later_try(fetch, server, name, faulty, fault, kind, cause):
    server.fail(faulty, fault)
    assert raised(fetch, name, DownloadOptions(timeout_s=0.2 if fault == "stall" else 5)) == (kind, cause)
    server.heal()
    assert len(probe(fetch(name).path).timestamps) == 120


def test_one_cut_is_resumed(fetch, server, site):
    server.fail("a.mp4", "cut", times=2)
    assert fetch("a.mp4").path.read_bytes() == (site / "a.mp4").read_bytes()


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("a.m3u8", DownloadOptions(max_hours=0.001), "it lasts 0.00111 hours, more than --max-hours allows"),
        ("a.m3u8", DownloadOptions(creative_commons_only=True), "the licence is not Creative Commons"),
        ("none.html", OPTIONS, "the link leads to no video"),
    ],
)
def test_refusals_come_before_the_download(fetch, server, name, options, cause):
    assert raised(fetch, name, options) == (RefusedError if name == "none.html" else PermanentError, cause)
    assert not server.requests["a0.ts"]


def test_a_live_stream_is_left_for_a_later_run(fetch, server):
    assert raised(fetch, "live.m3u8")[0] is NotYetError and not server.requests["a0.ts"]


def test_size_limit(fetch, monkeypatch):
    monkeypatch.setattr(module, "MAX_BYTES", 1000)
    with pytest.raises(PermanentError, match="over the limit"):
        fetch("a.mp4")


@pytest.mark.parametrize("name", ["a.mp4", "a.m3u8"])
@pytest.mark.parametrize("error", [OSError("stop"), KeyboardInterrupt()])
def test_the_progress_callback_can_cancel(fetch, tmp_path, name, error):
    def cancel_during_transfer():
        if list(tmp_path.glob("*/*.part")):
            raise error

    with pytest.raises(type(error)) as caught:
        fetch(name, on_progress=cancel_during_transfer)
    assert caught.value is error


def test_a_feed_is_a_playlist(fetch, server, monkeypatch):
    links = [server.url("a.mp4"), server.url("other/a.mp4")]
    write_feed(server, [*links, links[0], "file:///a.mp4"])
    with pytest.raises(Playlist) as caught:
        fetch("feed.xml")
    assert caught.value.sources == [link_source(link) for link in links]
    assert expand(link_source(server.url("feed.xml")), OPTIONS) == caught.value.sources
    assert set(server.requests) == {"feed.xml"}
    monkeypatch.setattr(module, "MAX_PLAYLIST_VIDEOS", 1)
    assert raised(fetch, "feed.xml") == (PermanentError, "the playlist is over the limit of 1 videos")


@pytest.mark.parametrize("links", [[], ["feed.xml"]], ids=["empty", "itself"])
def test_a_feed_without_videos_is_a_failure(fetch, server, links):
    write_feed(server, map(server.url, links))
    assert raised(fetch, "feed.xml") == (NotYetError, "the playlist has no videos")


def test_a_playlists_videos_are_in_its_group_and_split(server):
    playlist = replace(link_source(server.url("two.html")), group="Zoë", split="test")
    assert [(source.group, source.split) for source in expand(playlist, OPTIONS)] == [("Zoë", "test")] * 2


@pytest.mark.parametrize(
    ("faulty", "header", "wait_s"),
    [("a2.ts", "120", 120), ("a.m3u8", "a date", 600), ("a.m3u8", "soon", None)],
)
def test_a_rate_limit_carries_the_sites_wait(fetch, server, faulty, header, wait_s):
    server.retry_after = formatdate(time.time() + 600, usegmt=True) if header == "a date" else header
    server.fail(faulty, 429)
    with pytest.raises(RateLimitError) as caught:
        fetch("a.m3u8")
    error = without_history(caught.value)
    pickling_support.install(error)  # as Dask does
    error = pickle.loads(pickle.dumps(error))
    assert (error.cause, error.retry_after_s) == ("rate-limit", pytest.approx(wait_s, abs=60))


def test_a_page_of_videos_is_a_playlist(server):
    sources = expand(link_source(server.url("two.html")), OPTIONS)
    assert [source.uri for source in sources] == [server.url("a.mp4"), server.url("other/a.mp4")]


def test_credentials_reach_the_server_and_nothing_else(server, tmp_path, caplog, capfd):
    caplog.set_level(logging.DEBUG, "handmill")
    cookies = tmp_path / "cookies.txt"
    cookies.write_bytes(original := b"\xef\xbb\xbf#HttpOnly_127.0.0.1\tFALSE\t/\tFALSE\t0\tsid\tSECRET3\r\n")
    options = DownloadOptions(cookies=cookies)
    login = server.url().replace("//", "//me:SECRET1@")
    result = download(
        link_source(f"{login}a.mp4;jsessionid=SECRET4.node?token=SECRET2"), tmp_path / "a", options
    )
    assert server.headers["a.mp4"]["Cookie"] == "sid=SECRET3"
    assert server.headers["a.mp4"]["Authorization"] == "Basic " + base64.b64encode(b"me:SECRET1").decode()
    with pytest.raises(PermanentError) as caught:
        download(link_source(f"{login}none.html?token=SECRET2"), tmp_path / "b", options)
    receipt = (tmp_path / "a" / "download.json").read_text()
    shown = [
        result,
        receipt,
        caplog.text,
        capfd.readouterr(),
        traceback.format_exception(caught.value, limit=0),
    ]
    assert "SECRET" not in str(shown) and cookies.read_bytes() == original


def test_a_bad_cookie_file_is_named_but_not_quoted(fetch, tmp_path):
    (tmp_path / "cookies.txt").write_text("# mine\nsid=SECRET\n")
    with pytest.raises(UsageError, match="line 2") as caught:
        fetch("a.mp4", DownloadOptions(cookies=tmp_path / "cookies.txt"))
    assert "SECRET" not in str(caught.value)


def test_the_proxy_is_used_and_its_password_hidden(fetch, site):
    with serve(site) as proxy:
        options = DownloadOptions(proxy=proxy.url().replace("//", "//me:SECRET@"))
        proxy.fail("a.mp4", 407)
        with pytest.raises(SourceError, match="the proxy cannot be used") as caught:
            fetch("a.mp4", options)
    assert "SECRET" not in str(caught.value) + repr(options)


@pytest.mark.parametrize(
    ("message", "kind", "cause"),
    [
        ("Video unavailable. This content isn't available, try again later.", RateLimitError, "limits"),
        (
            "Sign in to confirm you\u2019re not a bot. Use --cookies for the authentication.",
            BotCheckError,
            "proof",
        ),
        ("Private video. Sign in if you've been granted access to this video", PermanentError, "is private"),
        ("Sign in to confirm your age. This video may be inappropriate", PermanentError, "cookies"),
        ("Video unavailable. This video has been removed by the uploader", PermanentError, "was removed"),
        ("The uploader has not made this video available in your country", PermanentError, "is blocked"),
        ("This live event will begin in 3 hours.", NotYetError, "live streams"),
        ("Video unavailable", RefusedError, "is unavailable"),
        ("This video is DRM protected", RefusedError, "DRM"),
        ("Please sign in. Use --cookies for the authentication.", RefusedError, "wants a login"),
        ("Unable to download API page: HTTP Error 403: Forbidden", RefusedError, "refuses access"),
        ("Unable to download API page: HTTP Error 404: Not Found", RefusedError, "is unavailable"),
        ("The channel is not currently live", NotYetError, "not live"),
        ("unable to write data: [Errno 28] No space left on device", SourceError, "disk is full"),
        ("Requested format is not available", SourceError, "out of date"),
        ("Something new at https://a.example/removed", SourceError, "download failed"),
    ],
)
def test_youtube_messages(message, kind, cause):
    error = classify(f"ERROR: [youtube] removed-DRM: {message}", is_transferring=False)
    assert type(error) is kind and cause in str(error).partition(" (")[0]


def test_is_youtube():
    assert is_youtube(link_source("youtu.be/dQw4w9WgXcQ")) and is_youtube(link_source("youtube.com/@a"))
    assert not is_youtube(link_source("https://www.youtube.com.example.org/a"))
